//! What the search does around a model: findings, moves, edits, questions, rivals, limits and memory.
//! Every reply is scripted.

use std::sync::{Arc, Barrier};

use crate::common::server::{Scripted, Server, fenced};
use crate::common::{self, RIGHT, Ran, Sandbox, scale_kernel};
use serde_json::{Value, json};

fn search(sandbox: &Sandbox, server: &Server, flags: &str) -> Ran {
    sandbox.kopt(&format!("--workload w --device cpu --base-url {} --json {flags}", server.url))
}

fn history(sandbox: &Sandbox, field: &str) -> Value {
    sandbox
        .json("results/run-001/history.json")
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry[field].clone())
        .collect()
}

fn winner() -> String {
    fenced("Coalesce", &scale_kernel(RIGHT))
}

fn suggestion(prompt: &str) -> &str {
    prompt.split_once("A suggested move: ").unwrap().1.split('.').next().unwrap()
}

#[track_caller]
fn assert_has(prompt: &str, texts: &[&str]) {
    texts.iter().for_each(|text| assert!(prompt.contains(text), "no {text:?} in:\n{prompt}"));
}

#[test]
fn eval_finds_uncoalesced_accesses_and_bank_conflicts_only_where_they_are() {
    let sandbox = Sandbox::with_workload();
    let staged = |stride| {
        scale_kernel(&format!(
            "__shared__ volatile float s[128 * 33]; s[threadIdx.x * {stride}] = x[i]; y[i] = a * s[threadIdx.x * {stride}];"
        ))
    };
    for (source, rules) in
        [(sandbox.read("w/initial.cu"), "uncoalesced"), (staged(32), "bank_conflicts"), (staged(33), "")]
    {
        let findings = sandbox.eval(&source, "--device cpu")["diagnosis"]["findings"].clone();
        assert_eq!(
            findings
                .as_array()
                .unwrap()
                .iter()
                .map(|finding| finding["rule"].as_str().unwrap())
                .collect::<String>(),
            rules
        );
    }
    sandbox
        .kopt("eval --workload w w/initial.cu --device cpu")
        .exits(0)
        .says("- Global accesses touch 8.0 times");
}

#[test]
fn findings_pick_the_move_and_its_guide_and_rewards_are_written_out() {
    let sandbox = Sandbox::with_workload();
    let server = Server::replying(vec![winner(), format!("Move: Unroll\n{}", winner()), "Stop: done".into()]);
    search(&sandbox, &server, "--hint 'mind the tails'").exits(0).says("The search ended: the model stopped");
    let prompts = server.prompts();
    assert_has(
        &prompts[0],
        &["Finding in case 1: Global accesses touch", "### Coalescing", "The user's hint: mind the tails"],
    );
    assert_eq!(
        prompts.iter().map(|prompt| suggestion(prompt)).collect::<Vec<_>>(),
        ["coalesce", "coalesce", "vectorize"]
    );
    assert_eq!(history(&sandbox, "move"), json!([null, "coalesce", "unroll"]));
    assert!(!sandbox.path("data/experience.jsonl").exists(), "an emulated run is no experience");

    let lines = sandbox.kopt("report --trajectories results/run-001").exits(0).stdout;
    let steps: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let told: Value = steps.iter().map(|step| json!([step["outcome"], step["reward"]])).collect();
    assert_eq!(told, json!([["proposed", 1.0], ["proposed", 0.0], ["stopped", null]]));
    assert_eq!((&steps[0]["prompt"], &steps[0]["reply"]), (&json!(prompts[0]), &json!(winner())));

    sandbox.kopt("resume results/run-001 --provider manual --hint 'try again'").exits(75);
    assert_has(&sandbox.read("results/run-001/pending/004-iteration-4.prompt.md"), &["hint: try again"]);
}

#[test]
fn experience_steers_a_new_run_unless_it_is_turned_off() {
    let sandbox = Sandbox::with_workload();
    sandbox.write("w/initial.cu", scale_kernel(RIGHT));
    sandbox.copy("tests/fixtures/experience-format-1".as_ref(), "data");
    let server = Server::start(|_, _| Scripted::Text("Stop: done".into()));
    for flags in ["--all-lessons", "", "--no-memory"] {
        search(&sandbox, &server, flags).exits(0);
    }
    let told = |prompt: &String| (suggestion(prompt).to_owned(), prompt.matches("A scripted lesson").count());
    assert_eq!(
        server.prompts().iter().map(told).collect::<Vec<_>>(),
        [("pipeline".into(), 1), ("pipeline".into(), 0), ("vectorize".into(), 0)]
    );
}

#[test]
fn a_lesson_is_shown_only_within_its_own_project() {
    let (sandbox, server) =
        (Sandbox::with_workload(), Server::start(|_, _| Scripted::Text("Stop: done".into())));
    sandbox.write("w/initial.cu", scale_kernel(RIGHT));
    sandbox.copy("tests/fixtures/experience-format-2".as_ref(), "data");
    ["ours", "theirs"].iter().for_each(|project| sandbox.write(&format!("{project}/.git"), ""));
    let project = sandbox.path("ours").canonicalize().unwrap().display().to_string();
    sandbox.edit(
        "data/experience.jsonl",
        &"f".repeat(64),
        &kopt_harness::support::blob::hash(project.as_bytes()),
    );
    for results in ["ours/deep/results", "theirs", "results"] {
        search(&sandbox, &server, &format!("--results-dir {results}")).exits(0);
    }
    let told: Vec<_> = server.prompts().iter().map(|prompt| prompt.contains("A scripted lesson")).collect();
    assert_eq!(told, [true, false, false]);
}

#[test]
fn edits_change_the_kernel_that_was_shown() {
    let sandbox = Sandbox::with_workload();
    let edit = |old: &str| {
        format!("Change: Mend it\n<<<<<<< SEARCH\n{old}\n=======\n    {RIGHT}\n>>>>>>> REPLACE\n")
    };
    let server = Server::replying(vec![
        fenced("A typo", &scale_kernel("y[i] = z;")),
        edit("y[i] = w;"),
        edit("y[i] = z;"),
    ]);
    search(&sandbox, &server, "--max-iterations 1").exits(0);
    assert_has(&server.prompts()[2], &["edit 1: the file has no such lines", "## Repair candidate 1"]);
    assert_eq!(sandbox.read("results/run-001/best.cu"), scale_kernel(RIGHT));
}

#[test]
fn two_questions_are_answered_and_a_third_costs_a_repair() {
    let sandbox = Sandbox::with_workload();
    let replies = [
        "Ask: guide reductions",
        "**Ask:** `profile case 0`",
        "Ask: device",
        &winner(),
        "Ask: device",
        "Ask: the time",
        "Stop: done",
    ];
    let server = Server::replying(replies.map(String::from).into());
    search(&sandbox, &server, "").exits(0);
    let prompts = server.prompts();
    assert_has(
        &prompts[3],
        &["### Reductions and scans", "case 0`\":\n\nGlobal accesses touch", "no questions left"],
    );
    assert_has(&prompts[6], &["\"multiprocessor_count\":108", "you can ask for `device`"]);
    assert!(!prompts[4].contains("### Reductions"));
    assert_eq!(history(&sandbox, "attempt"), json!([0, 1]));
}

#[test]
fn proposers_run_at_once_with_their_own_moves_and_repairs() {
    let (sandbox, together) = (Sandbox::with_workload(), Arc::new(Barrier::new(3)));
    let server = Server::start(move |number, request| {
        let prompt = request.prompt();
        if number < 3 {
            together.wait();
        }
        Scripted::Text(match () {
            () if prompt.contains("## Repair") => fenced("Mended", &scale_kernel(RIGHT)),
            () if number < 3 && suggestion(&prompt) == "coalesce" => winner(),
            () if number < 3 && suggestion(&prompt) == "vectorize" => fenced("A typo", &scale_kernel("z;")),
            () => "Stop: done".into(),
        })
    });
    assert_eq!(search(&sandbox, &server, "--parallel 3").exits(0).json()["termination"], "agent_stop");
    let prompts = server.prompts();
    assert_eq!(prompts.len(), 7, "one stop does not end the search, and three do");
    prompts[4..].iter().for_each(|prompt| {
        assert_has(
            prompt,
            &["Candidate 1, \"Coalesce\"", "Candidate 1b, \"A typo\"", "Candidate 1b.1, \"Mended\""],
        )
    });
    let second: std::collections::HashSet<_> = prompts[4..].iter().map(|prompt| suggestion(prompt)).collect();
    assert_eq!(
        (second.len(), prompts.iter().filter(|prompt| prompt.contains("## A runner-up")).count()),
        (3, 1)
    );
    assert_has(&sandbox.read("results/run-001/candidate-1b-attempt-0.cu"), &["z;"]);
    assert_eq!(sandbox.read("results/run-001/candidate-1b.cu"), scale_kernel(RIGHT));
}

#[test]
fn one_proposers_outage_costs_no_other_reply() {
    let sandbox = Sandbox::with_workload();
    let server = Server::start(|number, request| match suggestion(&request.prompt()) {
        "coalesce" => {
            std::thread::sleep(std::time::Duration::from_millis(500));
            Scripted::Text(winner())
        }
        _ if number < 2 => Scripted::Status(401, "no".into()),
        _ => Scripted::Text("Stop: done".into()),
    });
    search(&sandbox, &server, "--parallel 2 --max-iterations 1").exits(1);
    sandbox.kopt("resume results/run-001").exits(0).says("Best candidate: 1");
    assert_eq!(server.prompts().len(), 3);
    assert!(
        !common::files_under(&sandbox.path("results"))
            .iter()
            .any(|file| file.to_string_lossy().contains("arrived"))
    );
}

#[test]
fn a_person_gets_all_of_a_rounds_prompts_together() {
    let sandbox = Sandbox::with_workload();
    let waiting =
        sandbox.kopt("--workload w --device cpu --provider manual --parallel 2 --json").exits(75).json();
    assert_eq!(waiting["pending_prompts"].as_array().unwrap().len(), 2);
    sandbox.write("results/run-001/pending/002-iteration-1b.reply.md", winner());
    let waiting = sandbox.kopt("resume results/run-001 --json").exits(75).json();
    assert_eq!(
        (waiting["pending_prompts"].as_array().unwrap().len(), &waiting["best_iteration"]),
        (1, &json!(1))
    );
}

#[test]
fn each_limit_stops_the_search_and_is_named() {
    // A reply is 100 tokens in and 10 out.
    let cases = [
        ("--max-tokens 200", "token_limit", 2),
        ("--max-cost 0.003 --price 10,20", "cost_limit", 3),
        ("--target-speedup 2", "target_speedup", 1),
        ("--max-minutes 0.000001", "time_limit", 0),
    ];
    for (flags, termination, calls) in cases {
        let (sandbox, server) = (Sandbox::with_workload(), Server::start(|_, _| Scripted::Text(winner())));
        let ran = search(&sandbox, &server, flags).exits(0).says(flags.split(' ').next().unwrap());
        assert_eq!((&ran.json()["termination"], server.prompts().len()), (&json!(termination), calls));
        if calls == 3 {
            assert!((ran.json()["usage"]["cost_usd"].as_f64().unwrap() - 0.0036).abs() < 1e-12);
            ran.says("so far 330 tokens, $0.0036");
        } else if calls > 0 {
            assert!(ran.says("cost unknown").json()["usage"]["cost_usd"].is_null());
        }
    }
    let (sandbox, server) = (Sandbox::with_workload(), Server::replying(Vec::new()));
    search(&sandbox, &server, "--max-cost 1").exits(2).says("add --price");
    search(&sandbox, &server, "--max-tokens 9 --provider manual").exits(2).says("does not count tokens");
    search(&sandbox, &server, "--price 3").exits(2).says("2 to 4 numbers");
    search(&sandbox, &server, "--parallel 0").exits(2).says("from 1 to 8");
}

#[test]
fn research_is_used_only_if_it_cites_nvidia() {
    let briefs: [(fn() -> Scripted, bool); 3] = [
        (|| Scripted::Cited("A scripted brief.".into(), "https://docs.nvidia.com/cuda"), true),
        (|| Scripted::Cited("A scripted brief.".into(), "https://notnvidia.com/cuda"), false),
        (|| Scripted::Status(400, "no such tool".into()), false),
    ];
    for (brief, used) in briefs {
        let sandbox = Sandbox::with_workload();
        let server = Server::start(
            move |number, _| if number == 0 { brief() } else { Scripted::Text("Stop: done".into()) },
        );
        let ran = search(&sandbox, &server, "--nvidia-research").exits(0);
        let requests = server.requests();
        assert_eq!(requests[0].body["tools"][0]["filters"]["allowed_domains"], json!(["nvidia.com"]));
        let signs = [
            requests[1].prompt().contains("A scripted brief.\n\nSources:\n- https://docs.nvidia.com/cuda"),
            sandbox.path("results/run-001/research.md").exists(),
            !ran.stderr.contains("falls back on kopt's own guide"),
        ];
        assert_eq!(signs, [used; 3]);
    }
    Sandbox::with_workload()
        .kopt("--workload w --device cpu --provider manual --nvidia-research")
        .exits(75)
        .says("has no web search")
        .says("001-iteration-1");
}

#[test]
fn a_key_never_goes_to_the_server_of_an_earlier_provider() {
    let sandbox = Sandbox::with_workload();
    let [old, new] = [(); 2].map(|()| Server::start(|_, _| Scripted::Status(401, "no".into())));
    sandbox.write(
        ".env",
        format!(
            "ANTHROPIC_API_KEY=sk-ant-0123456789\nANTHROPIC_BASE_URL={0}\nOPENAI_BASE_URL={0}\n",
            new.url
        ),
    );
    search(&sandbox, &old, "--provider chat --model mine").exits(1);
    for (provider, code) in [("manual", 75), ("chat", 1), ("manual", 75), ("anthropic", 2)] {
        sandbox.kopt(&format!("resume results/run-001 --provider {provider}")).exits(code);
    }
    sandbox.kopt(&format!("resume results/run-001 --provider anthropic --base-url {}", new.url)).exits(1);
    let seen = |server: &Server| -> Value {
        server
            .requests()
            .iter()
            .map(|request| json!([request.authorization, request.body["model"]]))
            .collect()
    };
    assert_eq!(seen(&old), json!([["", "mine"], ["", "mine"]]));
    assert_eq!(seen(&new), json!([["Bearer sk-ant-0123456789", "claude-sonnet-5-6"]]));
}

#[test]
fn a_spent_budget_repeats_no_failed_call_and_can_be_removed() {
    let sandbox = Sandbox::with_workload();
    let server = Server::start(|number, _| {
        if number == 1 { Scripted::Status(401, "no".into()) } else { Scripted::Text(winner()) }
    });
    sandbox.kopt("--workload w --device cpu --provider manual --max-iterations 3").exits(75);
    sandbox.write("results/run-001/pending/001-iteration-1.reply.md", winner());
    sandbox.kopt("resume results/run-001").exits(75);
    for (limit, code, calls) in [(1000, 1, 2), (100, 0, 2), (0, 0, 3)] {
        sandbox
            .kopt(&format!("resume results/run-001 --base-url {} --max-tokens {limit}", server.url))
            .exits(code);
        assert_eq!(server.requests().len(), calls, "at {limit}");
    }
}

#[test]
fn the_search_stops_only_when_every_proposer_ends_on_a_stop() {
    for (other, termination) in [("Nonsense", "iteration_limit"), ("Stop: me too", "agent_stop")] {
        let server = Server::start(move |number, request| {
            let prompt = request.prompt();
            Scripted::Text(match () {
                () if prompt.contains("## Repair") => "Stop: no".into(),
                () if suggestion(&prompt) == "coalesce" => fenced("A typo", &scale_kernel("z;")),
                // Too long to be taken for a notice.
                () => format!("{other} {number}\n").repeat(300),
            })
        });
        let summary =
            search(&Sandbox::with_workload(), &server, "--parallel 2 --max-iterations 2").exits(0).json();
        assert_eq!(summary["termination"], termination);
    }
}

#[test]
fn a_whole_file_saves_a_reply_whose_edit_fails_and_a_bad_key_does_not_cost_the_research() {
    let sandbox = Sandbox::with_workload();
    let server = Server::start(|number, _| match number {
        0 => Scripted::Status(401, "no".into()),
        1 => Scripted::Cited("A scripted brief.".into(), "https://nvidia.com"),
        _ => Scripted::Text(format!("<<<<<<< SEARCH\nnothing\n=======\n>>>>>>> REPLACE\n{}", winner())),
    });
    search(&sandbox, &server, "--nvidia-research --max-iterations 1 --max-retries 0").exits(1);
    sandbox.kopt("resume results/run-001").exits(0).says("Best candidate: 1");
    assert_has(&server.prompts()[2], &["A scripted brief."]);
}
