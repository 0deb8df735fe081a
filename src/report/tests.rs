//! A stored run gives the history and the summary that it gave when it was made.

use std::path::Path;

use serde_json::{Value, json};

use super::{Files, Status};
use crate::journal::{Run, Termination};

/// Fields may have been added since. Paths depend on where the run lies, and a diagnosis on today's rules.
fn assert_holds(now: &Value, then: &Value, place: &str) {
    let varies = |name: &str| name.ends_with("_path") || ["run_dir", "run_id", "diagnosis"].contains(&name);
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            for (name, value) in then.iter().filter(|(name, _)| !varies(name)) {
                let place = format!("{place}/{name}");
                assert_holds(now.get(name).expect(&place), value, &place);
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_holds(now, then, place));
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

fn read(file: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
}

fn records(run: &Path) -> Value {
    json!({"history.json": read(run.join("history.json")), "summary.json": read(run.join("summary.json"))})
}

fn rebuilt(run: &Path, ended: Termination) -> Value {
    let copy = tempfile::tempdir().unwrap();
    std::fs::create_dir(copy.path().join("blobs")).unwrap();
    let blobs =
        run.join("blobs").read_dir().unwrap().map(|blob| Path::new("blobs").join(blob.unwrap().file_name()));
    for file in blobs.chain(["journal.jsonl".into()]) {
        std::fs::copy(run.join(&file), copy.path().join(file)).unwrap();
    }
    Files::finish(&Run::read(copy.path(), Default::default()).unwrap(), &Status::Complete(ended)).1.unwrap();
    let mut records = records(copy.path());
    // Every stored winner is from before the newest checks, and that is said first.
    let first = records["summary.json"]["warnings"].as_array_mut().unwrap().remove(0);
    assert!(first.as_str().unwrap().contains("judged before kopt had these checks"), "{first}");
    records
}

#[test]
fn gpu_runs_keep_their_figures() {
    for (name, ended) in [
        ("tests/fixtures/gemm-format-1", Termination::AgentStop),
        ("results/row-norm-h200", Termination::IterationLimit),
    ] {
        let run = Path::new(name);
        assert_holds(&rebuilt(run, ended), &records(run), name);
    }
}

#[test]
fn a_run_of_each_format_keeps_its_figures() {
    for (name, ended) in
        [("run-format-1", Termination::AgentStop), ("run-format-2", Termination::IterationLimit)]
    {
        let then = read(format!("tests/fixtures/derived/{name}.json"));
        assert_holds(&rebuilt(&Path::new("tests/fixtures").join(name), ended), &then, name);
    }
}
