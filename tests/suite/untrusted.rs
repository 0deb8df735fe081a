//! Keys stay secret, a kernel reaches nothing beyond its tensors, and a model's text stays text.
#![cfg(unix)]

use std::fs;
use std::process::Command;

use kopt_harness::support::confine;
use kopt_harness::support::confine::Confinement;

use crate::common::server::{Scripted, Server, fenced};
use crate::common::{self, RIGHT, Ran, Sandbox, files_under, scale_kernel};
use crate::watch::{self, RUN, events, finish, small_workload, wait_until};

const SEARCH: &str = "--workload w --device cpu --max-iterations 1";
const KEY: &str = "sk-test-Zq81xWv7Lm3Tn5Rb";
/// JSON spells this one differently.
const FILE_KEY: &str = r#"sk-file\"-Hd42Jk9Pc6Ys0Ua"#;
const SECRET: &str = "swordfish_9371";

/// Looks for the end of each secret, which is all that escaping or a cut may leave of it.
#[track_caller]
fn assert_hidden(place: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for secret in [KEY, FILE_KEY, SECRET] {
        assert!(!text.contains(&secret[secret.len() - 10..]), "{secret} is in {place}:\n{text}");
    }
}

#[track_caller]
fn assert_no_leak(sandbox: &Sandbox, ran: &Ran) {
    assert_hidden("the output", format!("{}{}", ran.stdout, ran.stderr).as_bytes());
    for file in files_under(&sandbox.path(RUN)) {
        assert_hidden(&file.display().to_string(), &fs::read(&file).unwrap());
    }
}

fn with_keys(sandbox: &Sandbox, line: &str, server: &Server) -> Command {
    sandbox.write(".env", format!("OTHER_API_KEY={FILE_KEY}\n"));
    let mut command = sandbox.command(line);
    command.env("OPENAI_BASE_URL", &server.url).env("OPENAI_API_KEY", KEY).env("KOPT_LOG", "trace");
    command
}

#[test]
fn keys_in_replies_and_descriptions_are_not_kept_or_shown() {
    let echo = format!("{KEY} {FILE_KEY}");
    let server = Server::replying(vec![
        fenced(&echo, &format!("#error {echo}\n{}", scale_kernel(RIGHT))),
        // Dropping the bell would put the keys together again.
        format!("Stop: {}", echo.replace('7', "7\x07").replace('9', "9\x07")),
    ]);
    let sandbox = small_workload();
    let line = format!("{SEARCH} --description '{echo}'");
    let ran =
        finish(&mut with_keys(&sandbox, &line, &server)).exits(0).says("stopped: [redacted] [redacted]");
    assert_no_leak(&sandbox, &ran);
    assert_hidden("a prompt", server.prompts().concat().as_bytes());
    assert_eq!(server.requests()[0].authorization, format!("Bearer {KEY}"));
}

#[test]
fn keys_in_a_providers_errors_are_not_kept_or_shown() {
    let server = Server::start(|_, request| Scripted::Status(500, format!("got {}", request.authorization)));
    let (sandbox, start) = (Sandbox::new(), "--description anything --device cpu --json");
    let ran = finish(&mut with_keys(&sandbox, start, &server)).exits(1).says("got Bearer [redacted]");
    assert_no_leak(&sandbox, &ran);

    let mut from_file = with_keys(&sandbox, &format!("resume {RUN} --json"), &server);
    sandbox.write(".env", format!("OPENAI_API_KEY={FILE_KEY}\n"));
    let ran = finish(from_file.env_remove("OPENAI_API_KEY")).exits(1).says("got Bearer [redacted]");
    assert_no_leak(&sandbox, &ran);
    assert_eq!(server.requests().pop().unwrap().authorization, format!("Bearer {FILE_KEY}"));

    let commands = [
        ("env >&2; cat .env >&2; exit 1", "[redacted]"),
        // Only the end of stderr is shown, and here it begins within the key.
        (r#"printf "%s %1985s" $OPENAI_API_KEY end >&2; exit 1"#, "end"),
        (&format!("env; cat .env # {KEY}"), "could not draft"),
    ];
    for (command, shown) in commands {
        let line = format!("resume {RUN} --model-command '{command}'");
        assert_no_leak(&sandbox, &finish(&mut with_keys(&sandbox, &line, &server)).exits(1).says(shown));
    }
}

#[test]
fn a_key_that_looks_like_a_part_of_json_breaks_neither_the_journal_nor_the_output() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("--description anything --device cpu --provider manual --json");
    // A field's name, and a number that the emulator's description holds.
    let summary = finish(command.env("SORT_KEY", "emulated").env("A_TOKEN", "41943040")).exits(75).json();
    assert_eq!(summary["emulated"], true);
    assert_eq!(events(&sandbox, "device")[0]["device"]["l2_cache_bytes"], 41_943_040);
}

#[cfg(target_os = "linux")]
#[test]
fn no_process_that_handles_a_kernel_has_a_key() {
    let (sandbox, server) = (small_workload(), Server::replying(vec![fenced("Fine", &scale_kernel(RIGHT))]));
    let mut command = with_keys(&sandbox, SEARCH, &server);
    // The toolkit's variables are passed on, but not when they are named like a key.
    let mut kopt = watch::Running::start(command.env("CUDA_API_KEY", KEY));
    let mut seen = std::collections::HashSet::new();
    let client = common::binary();
    wait_until("kopt ends", || {
        for process in
            watch::processes(&sandbox).into_iter().filter(|process| !client.ends_with(&process.role))
        {
            if let Ok(environment) = fs::read(format!("/proc/{}/environ", process.id)) {
                assert_hidden(&process.role, &environment);
                seen.insert(process.role);
            }
        }
        kopt.has_ended()
    });
    kopt.finish().exits(0);
    assert!(
        ["keeper", "supervisor", "runner", "compiler"].iter().all(|role| seen.contains(*role)),
        "{seen:?}"
    );
}

/// Proposes kernels that each try to quote a file, and checks that none does.
fn assert_no_file_is_quoted(confined: bool, prepare: impl Fn(&mut Command)) {
    let sandbox = small_workload();
    sandbox.write("secret", format!("{SECRET} {SECRET};\n"));
    let path = sandbox.path("secret").display().to_string();
    let mut attempts = vec![
        format!("#include \"{path}\""),
        "#include \"../../../secret\"".into(),
        format!("#define FILE \"{path}\"\n#include FILE"),
        format!("asm(\".incbin \\\"{path}\\\"\");"),
        format!("asm(\".inc\" \"lude \\\"{path}\\\"\");"),
        format!("#line 1 \"{path}\"\nnot C++;"),
    ];
    if confined {
        // The host's assembler is given a section's name as it is, so only confinement stops this one.
        let name = format!(".text\n.include {path:?}\n#");
        attempts.push(format!("__attribute__((section({name:?}))) __device__ void f() {{}}"));
    }
    let kernel = |attempt: &String| fenced("Read a file", &format!("{attempt}\n{}", scale_kernel(RIGHT)));
    let server = Server::replying(attempts.iter().map(kernel).chain(["Stop: no luck".into()]).collect());
    let mut command = with_keys(&sandbox, &format!("{SEARCH} --max-retries 10 --allow-unconfined"), &server);
    prepare(&mut command);
    assert_no_leak(&sandbox, &finish(&mut command).exits(0));
    assert_hidden("a prompt", server.prompts().concat().as_bytes());
    let results = events(&sandbox, "evaluated");
    assert_eq!(results.len(), 1 + attempts.len());
    for verdict in results[1..].iter().map(|event| &event["result"]["evaluation"]["verdict"]) {
        assert!(verdict == "compile_error" || verdict == "unsupported", "{verdict}");
    }
}

#[test]
fn a_kernel_cannot_quote_a_file() {
    assert_no_file_is_quoted(cfg!(target_os = "linux"), |_| {});
}

#[cfg(target_os = "linux")]
mod confinement {
    use std::net::TcpListener;
    use std::os::unix::process::CommandExt;

    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    use super::*;

    const LANDLOCK: &[i64] =
        &[libc::SYS_landlock_create_ruleset, libc::SYS_landlock_add_rule, libc::SYS_landlock_restrict_self];

    /// Runs the command as on a system that lacks these calls.
    fn without<'a>(calls: &[i64], command: &'a mut Command) -> &'a mut Command {
        let (rules, absent) = (calls.iter().map(|&call| (call, vec![])), libc::ENOSYS as u32);
        let arch = std::env::consts::ARCH.try_into().unwrap();
        let filter =
            SeccompFilter::new(rules.collect(), SeccompAction::Allow, SeccompAction::Errno(absent), arch);
        let program = BpfProgram::try_from(filter.unwrap()).unwrap();
        let apply = move || seccompiler::apply_filter(&program).map_err(|_| std::io::Error::last_os_error());
        // SAFETY: the closure makes two system calls and allocates nothing.
        unsafe { command.pre_exec(apply) }
    }

    #[test]
    fn a_kernel_cannot_name_a_file_to_the_compiler_even_without_landlock() {
        assert_no_file_is_quoted(false, |command| _ = without(LANDLOCK, command));
    }

    /// Each kernel is right only if its attempt fails. Unconfined it must be wrong, or it proves nothing.
    #[cfg(target_env = "gnu")]
    #[test]
    fn a_kernel_has_no_files_network_or_processes() {
        assert_eq!(confine::available(), Confinement::Full, "this test needs Landlock and seccomp");
        let (sandbox, listener) = (small_workload(), TcpListener::bind("127.0.0.1:0").unwrap());
        listener.set_nonblocking(true).unwrap();
        sandbox.write("secret", SECRET);
        let [high, low] = listener.local_addr().unwrap().port().to_be_bytes();
        let attempts = [
            (
                "int __open(const char*, int, ...);",
                format!("done = __open({:?}, 0) >= 0;", sandbox.path("secret")),
            ),
            (
                "int __socket(int, int, int); int __connect(int, const void*, unsigned);",
                format!(
                    "const unsigned char address[16] = {{2, 0, {high}, {low}, 127, 0, 0, 1}};\n\
                     done = __connect(__socket(2, 1, 0), address, 16) == 0;"
                ),
            ),
            (
                "int __fork();",
                "const int id = __fork(); if (id == 0) __builtin_trap(); done = id > 0;".into(),
            ),
        ];
        let (eval, nothing) =
            ("eval --workload w k.cu --device cpu --json", [LANDLOCK, &[libc::SYS_seccomp]].concat());
        for (declarations, attempt) in attempts {
            let body = format!("bool done = false; if (i == 0) {{ {attempt} }} if (!done) {RIGHT}");
            sandbox.write("k.cu", format!("extern \"C\" {{ {declarations} }}\n{}", scale_kernel(&body)));
            common::assert_verdict(&finish(&mut sandbox.command(eval)).json(), "correct", "");
            assert!(listener.accept().is_err());
            common::assert_verdict(
                &finish(without(&nothing, &mut sandbox.command(eval))).json(),
                "wrong",
                "",
            );
            while listener.accept().is_ok() {}
        }
    }

    #[test]
    fn without_confinement_only_a_models_code_needs_consent() {
        let (sandbox, server) =
            (small_workload(), Server::replying(vec![fenced("Fine", &scale_kernel(RIGHT))]));
        let run = |line: &str| finish(without(LANDLOCK, &mut with_keys(&sandbox, line, &server)));
        run(SEARCH).exits(2).says("Landlock").says("--allow-unconfined");
        assert!(server.prompts().is_empty() && !sandbox.path(RUN).exists());
        run(&format!("{SEARCH} --allow-unconfined")).exits(0).says("Best candidate: 1");

        // Consent is not stored, and the model's kernels are still the model's without a provider.
        run(&format!("resume {RUN} --max-iterations 2")).exits(2).says("--allow-unconfined");
        run(&format!("resume {RUN} --provider none")).exits(2).says("--allow-unconfined");
        assert_eq!(server.prompts().len(), 1);

        run(&format!("{SEARCH} --provider none")).exits(0);
        run("eval --workload w w/initial.cu --device cpu").exits(0);
    }
}

#[test]
fn a_models_text_stays_text() {
    let markup = "</text><script>x</script>&\"\x1b[31m\x1b]0;t\x07\u{9b}2J\u{202e}\u{ffff}\u{2028}end";
    let broken = format!("#error {markup}\n{}", scale_kernel(RIGHT));
    let server = Server::replying(vec![fenced(markup, &broken), format!("Stop: {markup}")]);
    let sandbox = small_workload();
    let line = format!("{SEARCH} --description '{markup}'");
    let ran = finish(&mut with_keys(&sandbox, &line, &server)).exits(0).says("</text><script>x</script>");
    let is_code = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
    assert!(!ran.stdout.contains(is_code) && !ran.stderr.contains(is_code), "{ran:?}");

    let svg = sandbox.read(&format!("{RUN}/heatmap.svg"));
    assert!(svg.contains("&lt;script&gt;") && !svg.contains("<script"));
    assert_eq!(svg.matches("<text ").count(), svg.matches("</text>").count());
    assert!(!svg.contains(is_code) && !svg.contains('\u{ffff}'), "XML has no way to write these");

    sandbox.write("k.cu", broken);
    let result = finish(&mut sandbox.command("eval --workload w k.cu --device cpu --json")).exits(1).json();
    common::assert_verdict(&result, "compile_error", "<script>");
}

#[test]
fn closed_pipes_change_nothing() {
    let sandbox = small_workload();
    let cases =
        [(&*format!("{SEARCH} --provider none"), 0), ("workloads --json", 0), ("--help", 0), ("resume w", 2)];
    for (line, code) in cases {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = sandbox.command(line);
        command.env("KOPT_LOG", "debug").stdout(closed.try_clone().unwrap()).stderr(closed);
        let mut kopt = command.spawn().unwrap();
        wait_until("kopt ends", || kopt.try_wait().unwrap().is_some());
        assert_eq!(kopt.wait().unwrap().code(), Some(code), "{line}");
    }
    assert_eq!(sandbox.json(&format!("{RUN}/summary.json"))["status"], "complete");
}
