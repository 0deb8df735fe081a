//! kopt keeps a timed winner, and whatever a user put or changed in a run.
#![cfg(unix)]

use std::path::PathBuf;

use serde_json::json;

use crate::common::server::{Server, fenced};
use crate::common::{self, RIGHT, Sandbox, files_under, scale_kernel};
use crate::watch::{self, RUN, small_workload};

const START: &str = "--workload w --device cpu --provider none";

fn contents(sandbox: &Sandbox, folder: &str) -> Vec<(PathBuf, Vec<u8>)> {
    let read = |file: PathBuf| (file.clone(), std::fs::read(file).unwrap());
    files_under(&sandbox.path(folder)).into_iter().map(read).collect()
}

fn in_run(name: &str) -> String {
    format!("{RUN}/{name}")
}

#[test]
fn a_winner_that_a_gpu_timed_outlasts_the_emulator_and_a_card_that_cannot_measure_it() {
    let sandbox = Sandbox::new();
    sandbox.copy("tests/fixtures/gemm-format-1".as_ref(), "run");
    let before = contents(&sandbox, "run");
    sandbox.kopt("resume run --device cpu").exits(2).says("timed on NVIDIA H200").says("kopt --from run");
    let mut command = sandbox.command("resume run");
    let ran = watch::finish(command.env("CUDA_VISIBLE_DEVICES", "")).exits(2).says("resume it on a GPU");
    assert!(!ran.stderr.contains("use --device cpu"), "{}", ran.stderr);

    // The link makes the emulator pass for a card.
    let link =
        format!(r#"'{}' worker | sed -u 's/"emulated":true/"emulated":false/'"#, common::binary().display());
    sandbox.write("link.sh", link);
    let ran = sandbox
        .kopt("resume run --device cpu --worker-command 'sh link.sh'")
        .says("measuring the winner again");
    assert_ne!(ran.code, 0);
    assert!(before == contents(&sandbox, "run"));
}

#[test]
fn an_edit_of_the_winner_is_judged_and_kept_and_never_left_out_in_silence() {
    let (sandbox, best) = (small_workload(), in_run("best.cu"));
    sandbox.kopt(START).exits(0);
    let (first, wrong) = (sandbox.read(&best), scale_kernel("y[i] = x[i];"));
    sandbox.write(&best, first.replace('\n', "\r\n"));
    sandbox.kopt(&format!("export {RUN} --to cpp --out same")).exits(0);

    sandbox.write(&best, &wrong);
    sandbox.kopt(&format!("export {RUN} --to cpp")).exits(2).says("was edited");
    sandbox.kopt(&format!("report {RUN}")).exits(0);
    assert_eq!(sandbox.read(&best), wrong);
    sandbox.kopt(&format!("resume {RUN}")).exits(0).says("lacks your edit of best.cu");
    assert_eq!(
        ["best.cu", "kept/1-best.cu", "candidate-0u.cu"].map(|name| sandbox.read(&in_run(name))),
        [&*first, &wrong, &wrong]
    );
    sandbox.kopt(&format!("export {RUN} --to cpp")).exits(0).says("lacks your edit of best.cu");

    let faster = scale_kernel(&format!("{RIGHT} // by hand"));
    sandbox.write(&best, &faster);
    let copy = sandbox.kopt(&format!("--from {RUN} --json")).exits(0).json();
    assert_eq!(json!([copy["best_origin"], copy["attempt_count"]]), json!(["user", 3]));
    assert!(sandbox.read("results/run-002/best.cu").contains("by hand"));
    let summary = sandbox.kopt(&format!("resume {RUN} --json")).exits(0).json();
    assert_eq!(
        json!([summary["best_candidate"], summary["best_iteration"], summary["warnings"]]),
        json!([2, 0, []])
    );
    sandbox.kopt(&format!("export {RUN} --to cpp")).exits(0);
    assert!(sandbox.read(&in_run("export/cpp/scale.cu")).contains("by hand"));
    assert_eq!(sandbox.kopt(&format!("resume {RUN} --json")).exits(0).json()["attempt_count"], 3);
}

#[test]
fn a_batch_judges_an_edit_in_a_finished_run() {
    let (sandbox, batch) = (small_workload(), "batch w --device cpu --provider none");
    sandbox.kopt(batch).exits(0);
    sandbox.write("results/batch/w/run-001/best.cu", scale_kernel(RIGHT));
    sandbox.kopt(batch).exits(0);
    assert_eq!(sandbox.json("results/batch/w/run-001/summary.json")["best_candidate"], 1);
}

#[test]
fn no_file_that_a_user_changed_or_added_is_lost() {
    let sandbox = small_workload();
    sandbox.kopt(START).exits(0);
    sandbox.kopt(START).exits(0);
    sandbox.kopt("report results").exits(0);
    let derived = [
        "summary.json",
        "history.json",
        "config.json",
        "device.json",
        "candidate-0.cu",
        "best-case-0.json",
        "report.html",
        "heatmap.svg",
        "heatmap.png",
    ];
    let added = ["sweep.csv", "parameters.svg", "candidate-1.cu", "notes.txt"];
    let names = || derived.into_iter().chain(added);
    names().for_each(|name| sandbox.write(&in_run(name), format!("my {name}")));
    sandbox.edit("results/index.html", "</html>", "my index</html>");

    sandbox.write("reply.md", fenced("Coalesce", &scale_kernel(RIGHT)));
    let line = format!("resume {RUN} --model-command 'cat reply.md' --max-iterations 1");
    sandbox.kopt(&line).exits(0).says("kept/1-history.json");
    sandbox.kopt("report results").exits(0).says("kept/1-index.html");
    let now = contents(&sandbox, "results");
    for name in names().chain(["index"]) {
        let is_there =
            |(_, bytes): &(_, Vec<u8>)| String::from_utf8_lossy(bytes).contains(&format!("my {name}"));
        assert!(now.iter().any(is_there), "{name} is gone");
    }
    assert_eq!(sandbox.json(&in_run("summary.json"))["best_candidate"], 1);
    assert_eq!(sandbox.read(&in_run("candidate-0.cu")), "my candidate-0.cu");

    sandbox.write("page.html", "mine");
    sandbox.kopt("report results --out page.html").exits(2).says("kopt did not write it");
    assert_eq!(sandbox.read("page.html"), "mine");
}

#[test]
fn a_run_that_nobody_touched_keeps_nothing_aside() {
    let sandbox = small_workload();
    sandbox.write("reply.md", fenced("Coalesce", &scale_kernel(RIGHT)));
    sandbox.kopt(START).exits(0);
    std::fs::rename(sandbox.path(RUN), sandbox.path("moved")).unwrap();
    sandbox.kopt("report moved").exits(0);
    sandbox.kopt("resume moved --model-command 'cat reply.md' --max-iterations 2").exits(0);
    assert!(!sandbox.path("moved/kept").exists());
}

#[test]
fn no_variable_changes_a_source() {
    let (sandbox, kernel) = (small_workload(), scale_kernel(&format!("{RIGHT} // 0x9E3779B97F4A7C15")));
    let server = Server::replying(vec![fenced("Coalesce", &kernel)]);
    sandbox.write(".env", "PROJECT_KEY=__global__\nSEED_TOKEN=0x9E3779B97F4A7C15\nDIR_KEY=results/run\n");
    let line = format!("--workload w --device cpu --max-iterations 1 --base-url {} --json", server.url);
    let summary = watch::finish(sandbox.command(&line).env("OPENAI_API_KEY", "threadIdx")).exits(0).json();
    assert_eq!(sandbox.read(&in_run("best.cu")), kernel);
    assert!(std::fs::exists(summary["kernel_source_path"].as_str().unwrap()).unwrap());
    assert!(!server.prompts()[0].contains("[redacted]"));

    // A real key can neither be taken out nor be sent.
    let key = "hf_QmZxTbWvLkRnPsYdGcHa";
    sandbox.edit("w/reference.cu", "__global__", &format!("/* {key} */ __global__"));
    let ran =
        watch::finish(sandbox.command(START).env("HF_TOKEN", key)).exits(2).says("the value of HF_TOKEN");
    assert!(!ran.stderr.contains(key) && !sandbox.path("results/run-002").exists());
}

#[test]
fn an_older_copy_of_the_header_is_no_edit_until_it_is_changed() {
    let sandbox = Sandbox::new();
    sandbox.copy("results/row-norm-h200".as_ref(), "run");
    sandbox.kopt("export run --to cpp").exits(0);
    sandbox.edit("run/best.cu", "namespace kopt {", "namespace kopt { // mine");
    sandbox.kopt("export run --to cpp").exits(2).says("was edited");
}
