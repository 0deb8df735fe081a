//! Runs kopt in the background, and watches its processes and its journal from outside.

use std::fs;
use std::io::{Read, Seek};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::common::{Ran, Sandbox};

pub(crate) const RUN: &str = "results/run-001";
const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Killed when dropped, so that a failed test leaves nothing running.
pub(crate) struct Running {
    child: Child,
    streams: [fs::File; 2],
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let streams = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command.stdout(streams[0].try_clone().unwrap()).stderr(streams[1].try_clone().unwrap());
        Self { child: command.stdin(Stdio::null()).spawn().unwrap(), streams }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// The code is -1 unless it had ended already.
    pub(crate) fn kill(mut self) -> Ran {
        self.child.kill().unwrap();
        self.finish()
    }

    #[track_caller]
    pub(crate) fn finish(mut self) -> Ran {
        wait_until("kopt ends", || self.has_ended());
        let [stdout, stderr] = self.streams.each_mut().map(|file| {
            let mut text = String::new();
            file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
            text
        });
        Ran { code: self.child.wait().unwrap().code().unwrap_or(-1), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub(crate) fn finish(command: &mut Command) -> Ran {
    Running::start(command).finish()
}

/// The `scale` workload on matrices small enough that compiling is all that takes time.
pub(crate) fn small_workload() -> Sandbox {
    let sandbox = Sandbox::with_workload();
    sandbox.edit("w/input_cases.json", r#""rows": 128, "cols": 512"#, r#""rows": 32, "cols": 64"#);
    sandbox.edit("w/input_cases.json", r#""max": 256"#, r#""max": 32"#);
    sandbox.edit("w/input_cases.json", r#""max": 512"#, r#""max": 64"#);
    sandbox
}

/// The whole lines of the run's journal, which may be growing or not yet there.
pub(crate) fn journal(sandbox: &Sandbox) -> Vec<Value> {
    let bytes = fs::read(sandbox.path(RUN).join("journal.jsonl")).unwrap_or_default();
    let whole = bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
    whole.map(|line| serde_json::from_slice(line).unwrap()).collect()
}

pub(crate) fn events(sandbox: &Sandbox, kind: &str) -> Vec<Value> {
    journal(sandbox).iter().filter_map(|event| event.get(kind).cloned()).collect()
}

#[cfg(target_os = "linux")]
#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) id: u32,
    /// `supervisor`, `runner` or `compiler`; else the program's name.
    pub(crate) role: String,
}

/// Whatever kopt starts works in the sandbox or below it, which tells it from every other process.
#[cfg(target_os = "linux")]
pub(crate) fn processes(sandbox: &Sandbox) -> Vec<Process> {
    let root = sandbox.path("").canonicalize().unwrap();
    let ours = |entry: fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        fs::read_link(entry.path().join("cwd")).ok().filter(|folder| folder.starts_with(&root))?;
        let line = fs::read_to_string(entry.path().join("cmdline")).ok()?;
        let role = match line.split_terminator('\0').collect::<Vec<_>>()[..] {
            [_, "worker"] => "supervisor",
            [_, "worker", "--role", role] => role,
            [program, ..] => program.rsplit('/').next()?,
            [] => return None,
        };
        Some(Process { id, role: role.into() })
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(ours).collect()
}
