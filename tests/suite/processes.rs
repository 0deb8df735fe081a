//! No process outlives kopt, and none but the model's command gets a key. Shell scripts stand in for programs.
#![cfg(target_os = "linux")]

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::common::{self, RIGHT, Sandbox, scale_kernel};
use crate::watch::{Running, finish, processes, small_workload, wait_until};

/// Each way in which a program leaves its parent, its group or its session. A sleep that lasts leaves a file.
const SPAWNER: &str = r#"
nap='sleep 25 && touch "$0/outlived"'
sh -c "$nap" "$1" | cat &
timeout 28 sh -c "$nap" "$1" &
setsid sh -c "$nap" "$1" &
nohup sh -c "$nap" "$1" > /dev/null 2>&1 &
(setsid sh -c "($nap) &" "$1" &)
bash -c "set -m; ($nap) & wait" "$1" &
setsid bash --norc -ic "($nap) & wait" "$1" 2> /dev/null &
(trap '' HUP INT TERM; sh -c "$nap" "$1") &
wait
"#;
const SLEEPS: usize = 8;
const SEARCH: &str = "--workload w --device cpu --max-iterations 1";

/// A script in `bin/`, from where even a confined compiler may run it. `HERE` is the sandbox.
fn install(sandbox: &Sandbox, name: &str, script: &str) {
    let script = script.replace("HERE", sandbox.path("").to_str().unwrap());
    sandbox.write(
        "script",
        format!("#!/bin/sh\n{}\n", script.replace("KOPT", common::binary().to_str().unwrap())),
    );
    let paths = [sandbox.path("script"), sandbox.path("bin").join(name)];
    finish(Command::new("install").arg("-D").args(paths)).exits(0);
}

fn command(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = sandbox.command(line);
    let path = format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap());
    command.env("PATH", path).env_remove("CXX").process_group(0);
    command
}

fn wait_for_sleeps(sandbox: &Sandbox, count: usize) {
    wait_until("all sleep", || {
        processes(sandbox).iter().filter(|found| found.role == "sleep").count() == count
    });
}

fn kill(id: i32) {
    // SAFETY: a signal touches no memory of ours.
    unsafe { libc::kill(id, libc::SIGKILL) };
}

#[track_caller]
fn assert_all_were_ended(sandbox: &Sandbox) {
    wait_until("every process is gone", || processes(sandbox).is_empty());
    assert!(!sandbox.path("outlived").exists(), "a process ran to its end");
}

/// Kills kopt alone, and then its whole group, while the program of this name is at work.
fn nothing_outlives(program: &str, line: &str) {
    for sign in [1, -1] {
        let sandbox = small_workload();
        sandbox.write("op.py", "import torch\n");
        sandbox.write("spawner", SPAWNER);
        install(&sandbox, program, "exec sh HERE/spawner HERE");
        let kopt = Running::start(&mut command(&sandbox, line));
        wait_for_sleeps(&sandbox, SLEEPS);
        kill(sign * kopt.id().cast_signed());
        assert_all_were_ended(&sandbox);
    }
}

#[test]
fn a_model_command_ends_with_kopt() {
    nothing_outlives("model", &format!("{SEARCH} --model-command model"));
}

#[test]
fn a_worker_command_ends_with_kopt() {
    nothing_outlives("link", &format!("{SEARCH} --provider none --worker-command link"));
}

#[test]
fn python_ends_with_kopt() {
    nothing_outlives("python3", "profile op.py");
}

#[test]
fn a_compiler_ends_with_kopt() {
    nothing_outlives("g++", "eval --workload w w/initial.cu --device cpu");
}

#[test]
fn sbatch_ends_with_kopt() {
    nothing_outlives("sbatch", "batch w --slurm --provider none --device cpu");
}

#[test]
fn neither_a_signal_to_the_commands_group_nor_one_to_everything_called_kopt_lets_a_process_go() {
    let sandbox = small_workload();
    sandbox.write("spawner", SPAWNER);
    install(&sandbox, "model", "trap '' USR1; kill -USR1 0; exec sh spawner .");
    let _kopt = Running::start(&mut command(&sandbox, &format!("{SEARCH} --model-command 'exec model'")));
    wait_for_sleeps(&sandbox, SLEEPS);
    let is_named = |id: &u32| {
        let read = |file| std::fs::read_to_string(format!("/proc/{id}/{file}")).unwrap_or_default();
        read("comm").contains("kopt") || read("cmdline").contains("kopt")
    };
    let named: Vec<u32> = processes(&sandbox).iter().map(|found| found.id).filter(is_named).collect();
    named.iter().for_each(|id| kill(id.cast_signed()));
    assert_all_were_ended(&sandbox);
}

#[test]
fn a_queued_job_behind_a_wrapper_gets_sigterm_first() {
    let sandbox = small_workload();
    install(
        &sandbox,
        "srun",
        "trap 'touch cancelled; exit' TERM; sleep 25 & wait $! && touch outlived; wait",
    );
    install(&sandbox, "link", "trap : TERM; srun; true");
    let kopt =
        Running::start(&mut command(&sandbox, &format!("{SEARCH} --provider none --worker-command link")));
    wait_for_sleeps(&sandbox, 1);
    kopt.kill();
    assert_all_were_ended(&sandbox);
    assert!(sandbox.path("cancelled").exists());
}

#[test]
fn a_worker_command_can_prompt_on_the_terminal() {
    let sandbox = small_workload();
    install(&sandbox, "link", "read -r word < /dev/tty; echo $word > typed; exec KOPT worker");
    install(&sandbox, "session", &format!("exec KOPT {SEARCH} --provider none --worker-command bin/link"));
    let mut terminal = Command::new("sh");
    terminal.args(["-c", "echo sesame | script -qec bin/session /dev/null"]).current_dir(sandbox.path(""));
    terminal
        .env_clear()
        .envs(sandbox.command("").get_envs().filter_map(|(name, value)| Some((name, value?))));
    finish(&mut terminal).exits(0);
    assert_eq!(sandbox.read("typed"), "sesame\n");
}

#[test]
fn a_daemon_serves_later_calls_and_ends_with_kopt() {
    let sandbox = small_workload();
    sandbox.write("reply", common::server::fenced("scripted", &scale_kernel(RIGHT)));
    let script = r#"
        if [ -e daemon ]; then sleep 2; kill -0 $(cat daemon) && touch served
        else setsid sh -c 'echo $$ > daemon; sleep 28 && touch outlived' > /dev/null 2>&1 &
        fi
        # The reply comes from a process that the command does not wait for.
        (sleep 0.1; cat reply) &"#;
    install(&sandbox, "model", script);
    let line = "--workload w --device cpu --max-iterations 2 --max-retries 0 --model-command model";
    finish(&mut command(&sandbox, line)).exits(0).says("scripted");
    assert!(sandbox.path("served").exists());
    assert_all_were_ended(&sandbox);
}

#[test]
fn no_tool_gets_a_key_or_a_servers_address() {
    let lines = [
        ("python3", "profile op.py"),
        ("g++", "doctor"),
        ("link", "eval --workload w w/initial.cu --device cpu --worker-command link"),
        ("squeue", "batch w --slurm --provider none --device cpu"),
    ];
    for (program, line) in lines {
        let sandbox = small_workload();
        sandbox.write("op.py", "import torch\n");
        sandbox.write("results/batch/slurm/job", "7");
        install(&sandbox, "sbatch", "exit 1");
        install(&sandbox, program, "env >> HERE/seen; exit 1");
        let keys = [("CHAT_API_KEY", "sk-at-home"), ("CHAT_BASE_URL", "http://me:sk-at-home@127.0.0.1:1")];
        finish(command(&sandbox, line).envs(keys));
        let seen = sandbox.read("seen");
        assert!(seen.contains("PATH=") && !seen.contains("sk-at-home"), "{program}");
    }
}
