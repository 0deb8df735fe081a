//! The workloads in `examples/`, which are embedded in the binary.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use kopt_harness::spec::{DeviceInfo, Plan, Problem};
use serde_json::Value;

static EXAMPLES: Dir = include_dir!("$CARGO_MANIFEST_DIR/examples");

pub(crate) struct Builtin(&'static Dir<'static>);

pub(crate) fn builtins() -> impl Iterator<Item = Builtin> {
    EXAMPLES.dirs().filter(|folder| folder.contains(folder.path().join("config.json"))).map(Builtin)
}

/// Whether the kernel's plan can be launched on this device, in every case.
pub(crate) fn suits(source: &str, problem: &Problem, device: &DeviceInfo) -> bool {
    let resolves = |plan: Plan| {
        let resolve = |case| plan.resolve(&problem.instance(case)?.scalars, device);
        problem.cases.iter().map(resolve).all(|resolved| resolved.is_ok())
    };
    Plan::parse(source, &problem.signature).is_ok_and(resolves)
}

/// The built-in workload that is most like this one, by the cosine of their words. Rare words weigh more.
pub(crate) fn nearest(description: &str, signature: &str) -> Option<Builtin> {
    let known: Vec<_> = builtins().map(|builtin| builtin.stems()).collect();
    let weight = |stem: &String| {
        let users = known.iter().filter(|stems| stems.contains(stem)).count();
        ((1 + known.len()) as f64 / users as f64).ln().powi(2)
    };
    let wanted = stems(&format!("{description} {signature}"));
    let likeness = |own: &HashSet<String>| {
        // In a fixed order, so that rounding cannot change a prompt.
        let sum = |mut stems: Vec<&String>| {
            stems.sort();
            stems.into_iter().map(weight).sum::<f64>()
        };
        // Most workloads have 16-bit data, yet it decides between two of one kind.
        let fit = if own.contains("16") == wanted.contains("16") { 1.0 } else { 0.6 };
        fit * sum(own.intersection(&wanted).collect()) / sum(own.iter().collect()).sqrt()
    };
    let scored = builtins().zip(known.iter().map(likeness));
    scored.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(builtin, _)| builtin)
}

/// The start of each word, with the commonest synonyms made one.
fn stems(text: &str) -> HashSet<String> {
    let stem = |word: &str| match word {
        "matmul" | "sgemm" | "hgemm" | "dgemm" | "product" | "multiplication" | "multiply" => "gemm".into(),
        "float32" | "fp32" | "single" => "float".into(),
        "bfloat16" | "bf16" | "half" | "fp16" | "float16" => "16".into(),
        "a" | "an" | "and" | "are" | "as" | "in" | "is" | "its" | "of" | "over" | "the" | "to" | "with" => {
            "void".into()
        }
        _ => word.chars().take(5).collect(),
    };
    text.to_lowercase()
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(stem)
        .collect()
}

impl Builtin {
    pub(crate) fn name(&self) -> &'static str {
        self.0.path().to_str().unwrap_or_default()
    }

    fn json(&self, file: &str) -> Option<Value> {
        serde_json::from_slice(self.0.get_file(self.0.path().join(file))?.contents()).ok()
    }

    fn setting(&self, name: &str) -> String {
        let config = self.json("config.json").unwrap_or_default();
        config["workload"][name].as_str().unwrap_or_default().into()
    }

    pub(crate) fn description(&self) -> String {
        self.setting("description")
    }

    fn stems(&self) -> HashSet<String> {
        stems(&format!("{} {}", self.description(), self.setting("signature")))
    }

    /// In the order of their file names, which puts those for newer cards last.
    pub(crate) fn kernels(&self) -> Vec<String> {
        let mut files: Vec<_> =
            self.0.get_dir(self.0.path().join("kernels")).into_iter().flat_map(Dir::files).collect();
        files.sort_by_key(|file| file.path());
        files
            .into_iter()
            .filter_map(|file| file.contents_utf8())
            .map(|source| source.replace("\r\n", "\n"))
            .collect()
    }

    pub(crate) fn best_kernel_for(&self, device: &DeviceInfo) -> Option<String> {
        let mut problem = self.json("input_cases.json")?;
        problem["signature"] = self.setting("signature").into();
        let problem = serde_json::from_value(problem).ok()?;
        self.kernels().into_iter().rfind(|source| suits(source, &problem, device))
    }

    /// Writes the workload's own files into `folder`, to be loaded like any other.
    pub(super) fn unpack(&self, folder: &Path) -> Result<()> {
        let write = |file: &include_dir::File| {
            std::fs::write(folder.join(file.path().file_name().unwrap_or_default()), file.contents())
        };
        self.0
            .files()
            .try_for_each(write)
            .context("cannot unpack the built-in workload into a temporary folder; check TMPDIR")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_workload_is_the_one_to_learn_from() {
        let cases = [
            (
                "Single-precision GEMM with rectangular matrices",
                "void f(float* A, float* B, float* C, int M, int N, int K)",
                "sgemm",
            ),
            (
                "Batched matmul in fp16",
                "void f(__half* A, __half* B, __half* C, int M, int N, int K)",
                "gemm-bf16",
            ),
            ("Log-softmax of each row", "void f(float* x, float* y, int rows, int cols)", "softmax"),
            (
                "Sliding-window attention",
                "void f(__half* q, __half* k, __half* v, __half* out, int seq)",
                "attention",
            ),
            (
                "Group normalization with mean and variance",
                "void f(float* x, float* y, float eps)",
                "layernorm",
            ),
            (
                "Gaussian blur of an image, a 5 x 5 convolution",
                "void f(float* in, float* out, int h, int w)",
                "preprocess",
            ),
            ("The maximum of a vector, by reduction", "void f(float* x, float* out, int n)", "reduce"),
        ];
        for (description, signature, name) in cases {
            assert_eq!(nearest(description, signature).unwrap().name(), name, "{description}");
        }
    }

    #[test]
    fn every_card_from_ampere_on_gets_a_kernel_and_only_hopper_gets_wgmma() {
        for (major, minor, kib) in
            [(8, 0, 163), (8, 6, 99), (8, 9, 99), (9, 0, 227), (10, 0, 227), (12, 0, 99)]
        {
            let mut device = DeviceInfo::emulator();
            (device.compute_capability.major, device.compute_capability.minor) = (major, minor);
            (device.emulated, device.max_shared_memory_per_block_optin_bytes) = (false, kib << 10);
            let kernels = builtins().map(|builtin| builtin.best_kernel_for(&device).unwrap());
            assert_eq!(
                kernels.filter(|source| source.contains("wgmma")).count(),
                if major == 9 { 3 } else { 0 }
            );
        }
    }
}
