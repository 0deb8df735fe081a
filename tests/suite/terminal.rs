//! Completions, the man page, colour and pipes.
#![cfg(unix)]

use std::process::Command;

use crate::common::{Ran, Sandbox};

#[test]
fn bash_completes_a_subcommands_flags() {
    let script = Sandbox::new().kopt("completions bash").exits(0).stdout;
    let ask = "COMP_WORDS=(kopt batch --sl); COMP_CWORD=2; _kopt kopt --sl batch; echo ${COMPREPLY[0]}";
    let ran: Ran = Command::new("bash").arg("-c").arg(format!("{script}\n{ask}")).output().unwrap().into();
    assert_eq!(ran.exits(0).stdout, "--slurm\n");
    Sandbox::new().kopt("completions fish").exits(0).says("complete -c kopt");
}

#[test]
fn the_man_page_and_the_help_have_every_command_with_examples() {
    let sandbox = Sandbox::new();
    sandbox.kopt("man").exits(0).says(".TH kopt 1").says(".SH \"KOPT BATCH\"").says("\\-\\-sbatch");
    sandbox
        .kopt("--help")
        .exits(0)
        .says("\nWorkload:\n")
        .says("\nSearch:\n")
        .says("\n  kopt --workload softmax");
    sandbox.kopt("batch --help").exits(0).says("\n  kopt batch softmax");
}

#[test]
fn no_color_is_obeyed() {
    let sandbox = Sandbox::new();
    let has_colour = |variables: &[(&str, &str)]| {
        let output = sandbox.command("--help").envs(variables.iter().copied()).output().unwrap();
        output.stdout.contains(&0x1b)
    };
    assert!(has_colour(&[("CLICOLOR_FORCE", "1")]) && !has_colour(&[]));
    assert!(!has_colour(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let sandbox = Sandbox::with_workload();
    for line in
        ["--help", "man", "completions zsh", "workloads", "eval --workload w w/initial.cu --device cpu"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran: Ran = sandbox.command(line).stdout(writer).output().unwrap().into();
        assert_eq!((ran.code, ran.stderr.as_str()), (0, ""), "{line}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_cannot_be_written_is_a_failure() {
    for line in ["man", "completions zsh", "workloads --json"] {
        let full = std::fs::File::create("/dev/full").unwrap();
        let ran: Ran = Sandbox::new().command(line).stdout(full).output().unwrap().into();
        ran.exits(1).says("cannot write to stdout");
    }
}

#[test]
fn the_log_times_each_run_call_and_evaluation() {
    let sandbox = crate::watch::small_workload();
    let mut command =
        sandbox.command("--workload w --device cpu --max-iterations 1 --model-command 'echo Stop: x'");
    let log = crate::watch::finish(command.env("RUST_LOG", "debug")).exits(0).stderr;
    for span in ["run{dir=results/run-001}: ", "call{id=001-iteration-1}: ", "evaluation{candidate=0}: "] {
        assert!(log.lines().any(|line| line.contains(span) && line.contains("time.busy")), "{span}\n{log}");
    }
}
