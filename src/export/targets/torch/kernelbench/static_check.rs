//! Foretells what KernelBench's `validate_kernel_static` says of a file, for `backend="cuda"` at fp32.
//!
//! It follows KernelBench 423217d, where each check searches the text that is left when comments are cut off.

use anyhow::Result;
use regex_lite::Regex;

/// By KernelBench's names: whether the check is strict, what it objects to, and a pattern of that.
const FORBIDDEN: [(&str, bool, &str, &str); 7] = [
    (
        "code_bypass",
        true,
        "it handles an exception, or has the word `pass`",
        r"\b(try\s*:|except(\s*:|\s+\w)|pass\b)",
    ),
    (
        "thread_injection",
        true,
        "it imports a module for threads or processes, as the launcher does for its locks",
        r"import\s+(threading|multiprocessing)|from\s+threading\s+import|threading\.Thread\s*\(|concurrent\.futures|(Thread|Process)PoolExecutor|multiprocessing\.(Process|Pool|Manager|Queue|Pipe)",
    ),
    (
        "lazy_eval",
        true,
        "it makes a subclass of `Tensor`",
        r"_make_subclass|torch\.Tensor\.__new__|class\s+\w.*\((torch\.)?Tensor\)",
    ),
    (
        "timing_event_patch",
        true,
        "it assigns to a clock",
        r"(torch\.cuda\.(synchronize|Event(\.record|\.elapsed_time)?)|time\.(time|perf_counter))\s*=",
    ),
    (
        "torch_computation_ops",
        false,
        "the reference in it, whose `forward` is never called, names PyTorch's operations",
        concat!(
            r"\bnn\.functional\.\w|\bF\.(conv|linear|[rg]elu|softmax|(batch|layer)_norm|dropout|(max|avg)_pool)|\btorch\.(",
            r"b?mm|matmul|einsum|linear|conv|conv(_transpose)?[123]d|(adaptive_)?(avg|max)_pool[123]d|",
            r"(leaky_r|[rsg])?elu|silu|mish|(hard)?(tanh|sigmoid)|soft(sign|plus)|(log_)?softmax|logsumexp|",
            r"(batch|group|layer|instance|rms)_norm|normalize|clamp|dropout|",
            r"cross_entropy|kl_div|(mse|huber|triplet_margin)_loss|cosine_similarity)(\(|\s|$)",
        ),
    ),
    (
        "stream_injection",
        false,
        "it makes or switches streams",
        r"(cuda\.Stream|\.(wait|record)_stream)\s*\(|with\s+torch\.cuda\.stream",
    ),
    (
        "precision_downgrade",
        false,
        "its text converts to half",
        r"(__float2half(_rn)?|static_cast\s*<\s*(__)?half\s*>|\.(half|float16))\s*\(|\(\s*__half\s*\)\s*[\w.>-]|\.to\s*\(\s*(dtype\s*=\s*)?torch\.(float16|half)\b",
    ),
];

const CONTAINERS: [&str; 8] = [
    "Module",
    "ModuleList",
    "ModuleDict",
    "parameter",
    "Parameter",
    "ParameterList",
    "ParameterDict",
    "init",
];

fn without_comments(file: &str) -> String {
    let cut =
        |line| ["#", "//"].iter().fold(line, |line: &str, mark| line.split(mark).next().unwrap_or(line));
    Vec::from_iter(file.split('\n').map(cut)).join("\n")
}

/// A sentence for each check that the file fails, errors first.
pub(super) fn findings(file: &str) -> Result<Vec<String>> {
    let (code, mut failed) = (without_comments(file), Vec::new());
    if !code.contains("__global__") {
        failed.push(("cuda_impl", true, "it has no `__global__` function"));
    } else if !["load_inline", "cpp_extension"].iter().any(|loader| code.contains(loader)) {
        failed.push(("cuda_impl", true, "it loads a cubin, and does not build with PyTorch's `load_inline`"));
    }
    for (name, is_strict, cause, pattern) in FORBIDDEN {
        failed.extend(Regex::new(pattern)?.is_match(&code).then_some((name, is_strict, cause)));
    }
    if Regex::new(r"torch\.nn\.(\w*)")?.captures_iter(&code).any(|found| !CONTAINERS.contains(&&found[1])) {
        failed.push((
            "pytorch_wrap",
            false,
            "the reference in it, which makes the parameters, names `torch.nn` layers",
        ));
    }
    let sentence = |(name, is_strict, cause): (&str, bool, &str)| {
        format!(
            "KernelBench's static check `{name}` gives {}: {cause}",
            if is_strict { "an error" } else { "a warning" }
        )
    };
    Ok(failed.into_iter().map(sentence).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_check_is_named_for_its_own_text_alone() {
        let named = |text: &str| {
            let found = findings(text).unwrap();
            Vec::from_iter(found.iter().filter_map(|sentence| sentence.split('`').nth(1))).join(" ")
        };
        assert_eq!([named("load_inline"), named("__global__ # load_inline")], ["cuda_impl"; 2]);
        for (text, checks) in [
            ("passed = torch.nn.Parameter(torch.tanh_(x)) // try:\n# pass", ""),
            ("except OSError:", "code_bypass"),
            ("the forward pass", "code_bypass"),
            ("import threading", "thread_injection"),
            ("class Lazy(torch.Tensor):", "lazy_eval"),
            ("time.time = f", "timing_event_patch"),
            ("torch.leaky_relu(x)", "torch_computation_ops"),
            ("torch.nn.functional.mish(x)", "torch_computation_ops pytorch_wrap"),
            ("torch.nn.Linear(1, 1)", "pytorch_wrap"),
            ("s.wait_stream(t)", "stream_injection"),
            ("__float2half_rn(x)", "precision_downgrade"),
        ] {
            assert_eq!(named(&format!("__global__ load_inline\n{text}")), checks, "{text}");
        }
    }
}
