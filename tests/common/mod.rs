//! Runs the real binary in a scratch folder, with no keys and no way to reach a real provider.
#![allow(dead_code, unreachable_pub, reason = "each test binary uses a part of this")]

pub mod gauntlet;
pub mod server;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

/// A test binary that is copied to a GPU machine is told where kopt went by `KOPT_BIN`.
pub fn binary() -> PathBuf {
    std::env::var_os("KOPT_BIN")
        .map_or(env!("CARGO_BIN_EXE_kopt").into(), |path| std::path::absolute(path).unwrap())
}

/// Tests start in the package's root.
pub fn repo(path: &str) -> String {
    std::path::absolute(path).unwrap().display().to_string()
}

pub struct Sandbox(tempfile::TempDir);

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text) || self.stdout.contains(text),
            "no {text:?} in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("not JSON:\n{}\n{}", self.stdout, self.stderr))
    }
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::Builder::new().prefix("kopt-test-").tempdir().unwrap());
        std::fs::create_dir(sandbox.path("tmp")).unwrap();
        sandbox
    }

    /// With a small `scale` workload in `w/`: y = a * x on a matrix.
    pub fn with_workload() -> Self {
        let sandbox = Self::new();
        sandbox.copy(Path::new("tests/fixtures/scale"), "w");
        sandbox
    }

    /// With a copy of one of the gauntlet's workloads in `w/`.
    pub fn with_gauntlet(name: &str) -> Self {
        let sandbox = Self::new();
        sandbox.copy(&Path::new("tests/gauntlet").join(name), "w");
        sandbox
    }

    /// With a workload in `w/` that has these parts.
    pub fn with_parts(signature: &str, cases: &Value, reference: &str) -> Self {
        let workload = serde_json::json!({
            "description": "As the reference does.", "signature": signature,
            "reference": "reference.cu", "input_cases": "input_cases.json",
        });
        let sandbox = Self::new();
        sandbox.write("w/config.json", serde_json::json!({"workload": workload}).to_string());
        sandbox.write("w/input_cases.json", cases.to_string());
        sandbox.write("w/reference.cu", reference);
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let text = self.read(name);
        assert!(text.contains(old), "no {old:?} in {name}");
        self.write(name, text.replace(old, new));
    }

    pub fn copy(&self, from: &Path, to: &str) {
        for file in files_under(from) {
            self.write(
                &format!("{to}/{}", file.strip_prefix(from).unwrap().display()),
                std::fs::read(&file).unwrap(),
            );
        }
    }

    /// `line` is split as a shell would split it.
    pub fn command(&self, line: &str) -> Command {
        let needed = [
            "PATH",
            "HOME",
            "CXX",
            "LD_LIBRARY_PATH",
            "CUDA_HOME",
            "CUDA_VISIBLE_DEVICES",
            "KOPT_CUDA_HOME",
            "KOPT_CACHE_DIR",
        ];
        let mut command = Command::new(binary());
        command
            .args(shlex::split(line).unwrap())
            .current_dir(self.path(""))
            .env_clear()
            .env("TMPDIR", self.path("tmp"))
            .env("KOPT_DATA_DIR", self.path("data"));
        command.envs(needed.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command
    }

    pub fn kopt(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    /// The JSON of `kopt eval` on this source, against the workload in `w/`, under seed 1 unless the flags give one.
    pub fn eval(&self, source: &str, flags: &str) -> Value {
        self.write("k.cu", source);
        // Which probe finds a fault first depends on the seed.
        let seed = if flags.contains("--seed") { "" } else { "--seed 1" };
        let ran = self.kopt(&format!("eval --workload w k.cu --json {flags} {seed}"));
        let json = ran.json();
        ran.exits(i32::from(json["verdict"] != "correct"));
        json
    }
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<PathBuf> =
        entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// Each kernel in `examples/`, with its workload's name.
pub fn built_in_kernels() -> Vec<(String, PathBuf)> {
    let files = files_under(repo("examples").as_ref());
    let name = |file: &Path| file.iter().nth_back(2).unwrap().to_str().unwrap().to_owned();
    let kernels = files.into_iter().filter(|file| file.parent().unwrap().ends_with("kernels"));
    let named: Vec<_> = kernels.map(|file| (name(&file), file)).collect();
    assert!(!named.is_empty());
    named
}

/// A coalesced kernel for the `scale` workload, with `body` run for each element `i`.
pub fn scale_kernel(body: &str) -> String {
    format!(
        "// kopt: launch scale<<<ceil_div(rows * cols, 128), 128>>>(x, y, a, rows, cols)\n\
         __global__ void scale(const float* x, float* y, float a, int rows, int cols) {{\n    \
             const int i = blockIdx.x * 128 + threadIdx.x;\n    \
             if (i >= rows * cols) return;\n    \
             {body}\n\
         }}\n"
    )
}

/// The same in Triton, with `body` run for each block of `at`.
pub fn triton_scale(body: &str) -> String {
    format!(
        "# kopt: launch scale<<<ceil_div(rows * cols, 4096)>>>(x, y, a, rows * cols)\n\
         import triton\nimport triton.language as tl\n\n\
         @triton.jit\ndef scale(x, y, a, n):\n    \
             at = tl.program_id(0) * 4096 + tl.arange(0, 4096)\n    \
             {body}\n"
    )
}

pub const RIGHT_IN_TRITON: &str = "tl.store(y + at, a * tl.load(x + at, at < n), at < n)";

/// An evaluation without how long its checks took, which no seed repeats.
pub fn timeless(mut evaluation: Value) -> Value {
    evaluation.as_object_mut().unwrap().retain(|field, _| !field.ends_with("_seconds"));
    evaluation
}

pub const RIGHT: &str = "y[i] = a * x[i];";

#[track_caller]
pub fn assert_verdict(result: &Value, verdict: &str, hint: &str) {
    assert_eq!(result["verdict"], verdict, "{}", result["reason"]);
    assert!(
        result["reason"].as_str().unwrap_or_default().contains(hint),
        "no {hint:?} in {}",
        result["reason"]
    );
}

/// `text` with each first string replaced by the second.
#[track_caller]
pub fn edited(text: &str, edits: &[(&str, &str)]) -> String {
    edits.iter().fold(text.into(), |text: String, (old, new)| {
        assert!(text.contains(old), "no {old:?} in {text}");
        text.replace(old, new)
    })
}
