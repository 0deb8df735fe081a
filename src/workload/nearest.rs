//! Finds the built-in workload that a model can learn most from.

use std::collections::HashSet;

use super::formats::builtin::{Builtin, builtins};

/// The built-in workload that is most like this one, by the cosine of their words. Rare words weigh more.
pub(crate) fn nearest(description: &str, signature: &str) -> Option<Builtin> {
    let known: Vec<_> =
        builtins().map(|builtin| stems(&builtin.description(), &builtin.signature())).collect();
    let weight = |stem: &String| {
        let users = known.iter().filter(|stems| stems.contains(stem)).count();
        ((1 + known.len()) as f64 / users as f64).ln().powi(2)
    };
    let wanted = stems(description, signature);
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
fn stems(description: &str, signature: &str) -> HashSet<String> {
    let stem = |word: &str| match word {
        "matmul" | "sgemm" | "hgemm" | "dgemm" | "product" | "multiplication" | "multiply" => "gemm".into(),
        "float32" | "fp32" | "single" => "float".into(),
        "bfloat16" | "bf16" | "half" | "fp16" | "float16" => "16".into(),
        "a" | "an" | "and" | "are" | "as" | "in" | "is" | "its" | "of" | "over" | "the" | "to" | "with" => {
            "void".into()
        }
        _ => word.chars().take(5).collect(),
    };
    format!("{description} {signature}")
        .to_lowercase()
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(stem)
        .collect()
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
}
