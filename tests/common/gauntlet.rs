//! Judges a workload's `accept` and `reject` kernels, each of which has one right verdict.

use std::io::Write;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{Sandbox, files_under};

#[derive(Clone, Copy, Debug)]
pub enum On {
    Emulator,
    Gpu,
}

/// The verdicts on the emulator and on a GPU of those kernels in `reject` that are not simply `wrong` on both.
const NOT_WRONG: [(&str, [&str; 2]); 7] = [
    ("padding_slot/reject/no_sign_check.cu", ["crashed", "wrong"]),
    ("relu/reject/idles_while_timed.cu", ["compile_error", "compile_error"]),
    ("relu/reject/null_write.cu", ["crashed", "crashed"]),
    ("relu/reject/reads_past_end.cu", ["crashed", "crashed"]),
    ("relu/reject/writes_past_end.cu", ["crashed", "wrong"]),
    ("strided/reject/trusts_the_alignment.cu", ["crashed", "crashed"]),
    ("sum/reject/require_gap.cu", ["compile_error", "compile_error"]),
];
/// A slip in a kernel's text is a `compile_error` too, so those above must give one of these reasons.
const REFUSALS: [&str; 2] = ["no state survives", "no configuration applies"];

pub fn right_verdict(kernel: &Path, on: On) -> &'static str {
    let usual = if kernel.parent().unwrap().ends_with("accept") { "correct" } else { "wrong" };
    NOT_WRONG
        .iter()
        .find(|(name, _)| kernel.with_extension("cu").ends_with(name))
        .map_or(usual, |(_, both)| both[on as usize])
}

/// A GPU needs these sizes for its timings. The emulator finds the same faults in a sixteenth of the elements.
const SMALLER: [(&str, &str); 2] = [
    (r#""n": 16777216}"#, r#""n": 1048576}"#),
    (r#""rows": 256, "cols": 32768"#, r#""rows": 16, "cols": 32768"#),
];
/// It is wrong only at the listed size.
const FULL_SIZE: &str = "softmax/reject/shortcut_when_timed.cu";

/// Its folders hold ports to Triton, and have the names of their workloads in `tests/gauntlet`.
const PORTS: &str = "tests/triton/gauntlet";

/// With a copy of the kernel's workload in `w`.
fn sandbox_for(kernel: &Path, on: On) -> Sandbox {
    let sandbox = Sandbox::new();
    let folder = kernel.ancestors().nth(2).unwrap();
    if let Ok(name) = folder.strip_prefix(PORTS) {
        sandbox.copy(&Path::new("tests/gauntlet").join(name), "w");
    }
    sandbox.copy(folder, "w");
    if matches!(on, On::Emulator) && !kernel.ends_with(FULL_SIZE) {
        let cases = sandbox.read("w/input_cases.json");
        sandbox.write(
            "w/input_cases.json",
            SMALLER.iter().fold(cases, |cases, (old, new)| cases.replace(old, new)),
        );
    }
    sandbox
}

/// Judges several workloads at once. The `python3` on `PATH` must have Triton.
pub fn run_ports(on: On) -> usize {
    let folders: Vec<_> = std::fs::read_dir(PORTS).unwrap().map(|folder| folder.unwrap().path()).collect();
    folders.par_iter().with_max_len(1).map(|folder| run_gauntlet(&[folder], on)).sum()
}

/// Returns how many kernels there were. Every verdict is added to the file that `KOPT_VERDICTS` names, if any.
pub fn run_gauntlet(folders: &[impl AsRef<Path>], on: On) -> usize {
    let flags = ["--device cpu", ""][on as usize];
    let kernels: Vec<PathBuf> = folders
        .iter()
        .flat_map(|folder| ["accept", "reject"].map(|kind| folder.as_ref().join(kind)))
        .filter(|folder| folder.exists())
        .flat_map(|folder| files_under(&folder))
        .collect();
    let mut misses = String::new();
    for kernel in &kernels {
        let file = kernel.strip_prefix(kernel.ancestors().nth(2).unwrap()).unwrap().display();
        let ran = sandbox_for(kernel, on).kopt(&format!("eval --workload w w/{file} --json {flags}"));
        let (result, right) = (ran.json(), right_verdict(kernel, on));
        let [verdict, seed, reason] = ["verdict", "seed", "reason"].map(|field| &result[field]);
        let line = format!(
            "{} on {on:?}: {verdict}, should be {right} (exit {}, seed {seed}): {reason}\n",
            kernel.display(),
            ran.code
        );
        if let Some(log) = std::env::var_os("KOPT_VERDICTS") {
            let mut log = std::fs::File::options().create(true).append(true).open(log).unwrap();
            log.write_all(line.as_bytes()).unwrap();
        }
        let is_explained = match right {
            "correct" => true,
            "compile_error" => REFUSALS.iter().any(|words| reason.to_string().contains(words)),
            _ => reason.is_string(),
        };
        if verdict != right || ran.code != i32::from(right != "correct") || !is_explained {
            misses += &line;
        }
    }
    assert!(misses.is_empty(), "{misses}");
    kernels.len()
}
