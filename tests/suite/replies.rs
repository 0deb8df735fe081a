//! What a run makes of replies that are roundabout, unusable or no replies at all. Every reply is scripted.

use serde_json::json;

use crate::common::server::{Scripted, Server, fenced};
use crate::common::{RIGHT, Ran, Sandbox, files_under, scale_kernel};
use crate::watch::{RUN, events, finish, small_workload};

const SEARCH: &str = "--workload w --device cpu --json";

fn search(sandbox: &Sandbox, server: &Server, flags: &str) -> Ran {
    sandbox.kopt(&format!("{SEARCH} --base-url {} {flags}", server.url))
}

fn winner() -> String {
    fenced("Coalesce", &scale_kernel(RIGHT))
}

#[test]
fn a_doubt_gets_a_repair_and_a_quoted_kernel_is_not_judged() {
    let sandbox = small_workload();
    let (old, draft) = (sandbox.read("w/initial.cu"), fenced("A draft", &scale_kernel("y[i] = 0;")));
    let launcher = "void run(float* x) {\n    scale<<<1, 128>>>(x, x, 2, 1, 1);\n}\n";
    let new = fenced("Coalesce", &(scale_kernel(RIGHT) + launcher));
    let server = Server::replying(vec![
        draft.clone() + &winner(),
        format!("<thinking>{draft}</thinking>{new}\nIt takes the place of\n```cuda\n{old}```\n"),
    ]);
    assert_eq!(search(&sandbox, &server, "--max-iterations 1").exits(0).json()["attempt_count"], 2);
    assert!(server.prompts()[1].contains("could not be used: the reply has 2 different kernels"));
    assert_eq!(sandbox.read(&format!("{RUN}/candidate-1.cu")), scale_kernel(RIGHT));
}

#[test]
fn drafts_are_read_as_proposals_are() {
    let sandbox = small_workload();
    let signature = "void scale(const float* x, float* y, float a, int rows, int cols)";
    let example = "extern \"C\" __global__ void scale(const float* x, float* y, float a, int n)";
    let wrong = fenced("", &scale_kernel("y[i] = x[i];"));
    let server = Server::replying(vec![
        format!("```\n{signature}\n```\nIt differs from your\n```\n{example}\n```"),
        format!("{}<think>{wrong}", winner()),
        format!("{wrong}Actually, ignore that.\n{}", winner()),
    ]);
    let parts = "--description 'y = a * x' --input-cases w/input_cases.json --device cpu --draft-only";
    sandbox.kopt(&format!("{parts} --base-url {}", server.url)).exits(0);
    for file in ["reference.cu", "initial.cu"] {
        assert_eq!(sandbox.read(&format!("{RUN}/{file}")), scale_kernel(RIGHT));
    }
}

#[test]
#[cfg(unix)]
fn a_command_that_reaches_no_model_stops_the_run_and_spends_nothing() {
    let sandbox = small_workload();
    let scripts = [
        ("echo \"You've hit your limit · resets 4pm\"", "resets 4pm"),
        ("echo 'Not logged in'; exit 1", "Not logged in"),
        ("echo 'no route to the model' >&2", "no route to the model"),
    ];
    let mut line = format!("{SEARCH} --max-iterations 1 --max-retries 0 --model-command 'sh model.sh'");
    for (script, shown) in scripts {
        sandbox.write("model.sh", script);
        let summary = sandbox.kopt(&line).exits(1).json();
        assert!(
            summary["status"] == "failed" && summary["error"].as_str().unwrap().contains(shown),
            "{summary}"
        );
        line = format!("resume {RUN} --json");
    }
    sandbox.write("reply.md", winner());
    sandbox.write("model.sh", "cat reply.md");
    assert_eq!(sandbox.kopt(&line).exits(0).json()["best_iteration"], 1);
    assert_eq!(events(&sandbox, "asked").len(), 1);
}

#[test]
fn a_search_with_no_usable_reply_fails_and_gets_its_iterations_back() {
    let sandbox = small_workload();
    let server = Server::start(|number, _| {
        Scripted::Text(if number < 5 { format!("Musing {number}. ").repeat(300) } else { winner() })
    });
    let summary =
        search(&sandbox, &server, "--max-iterations 2 --max-retries 0").exits(1).says("Musing 1").json();
    assert_eq!(summary["status"], "failed");
    sandbox.kopt(&format!("resume {RUN} --max-iterations 9")).exits(1).says("Musing 4");
    let summary = sandbox.kopt(&format!("resume {RUN} --max-iterations 1 --json")).exits(0).json();
    assert_eq!((&summary["best_iteration"], server.requests().len()), (&json!(1), 6));
}

#[test]
fn a_notice_in_unknown_words_does_not_use_up_the_rest_of_a_search() {
    for iterations in [2, 3] {
        let sandbox = small_workload();
        let server = Server::start(|number, _| {
            Scripted::Text(if matches!(number, 1..=3) {
                format!("Kontingent leer ({number})")
            } else {
                winner()
            })
        });
        search(&sandbox, &server, &format!("--max-iterations {iterations}"))
            .exits(1)
            .says("from iteration 2 on")
            .says("Kontingent leer (3)");
        assert_eq!(server.requests().len(), 4);
        sandbox.kopt(&format!("resume {RUN} --max-iterations 2")).exits(0);
        assert!(server.requests().len() > 4, "the iteration is had again");
    }
}

#[test]
fn a_source_is_judged_as_it_came_or_not_at_all() {
    const KEY: &str = "sk-made-up-1234567890";
    let server = Server::start(|_, request| {
        let is_repair = request.prompt().contains("holds the value of A_TOKEN");
        Scripted::Text(if is_repair {
            winner()
        } else {
            fenced("", &scale_kernel(&format!("{RIGHT} // {KEY}")))
        })
    });
    let sandbox = small_workload();
    let mut command =
        sandbox.command(&format!("{SEARCH} --base-url {} --max-iterations 1 --parallel 2", server.url));
    finish(command.env("A_TOKEN", KEY).env("OPENAI_API_KEY", "threadIdx").env("SORT_KEY", "blockIdx"))
        .exits(0);
    assert_eq!((events(&sandbox, "refused").len(), events(&sandbox, "proposed").len()), (2, 3));
    assert_eq!(sandbox.read(&format!("{RUN}/candidate-1.cu")), scale_kernel(RIGHT));
    for file in files_under(&sandbox.path(RUN)) {
        assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(KEY), "{file:?}");
    }
}

#[test]
fn what_a_person_wrote_in_pending_stays_unless_the_journal_has_it() {
    let sandbox = small_workload();
    let [prompt, reply] = ["prompt", "reply"].map(|kind| format!("{RUN}/pending/001-iteration-1.{kind}.md"));
    let resume = || sandbox.kopt(&format!("resume {RUN}"));
    sandbox.kopt(&format!("{SEARCH} --provider manual --max-iterations 1")).exits(75);
    let pasted = sandbox.read(&prompt) + &winner();
    sandbox.write(&prompt, &pasted);
    resume().exits(75).says("was edited");
    sandbox.write(&reply, winner());
    resume().exits(0);
    assert!(!sandbox.path(&reply).exists());
    sandbox.write(&reply, "A second thought");
    resume().exits(0);
    assert_eq!([sandbox.read(&prompt), sandbox.read(&reply)], [pasted, "A second thought".into()]);
}
