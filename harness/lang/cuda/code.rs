//! Tells a file's kernels from its comments and its host code.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::spec::{Plan, blank_comments};

static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"//[^\n]*|(?s:/\*.*?\*/)"));
static HOST_CALL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"<<<|\bcuda(?:Malloc|Launch)\w*\s*\(|\bint\s+main\s*\("));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}

pub(super) fn has_kernel(source: &str) -> bool {
    blank_comments(source).contains("__global__")
}

pub(super) fn without_comments(source: &str) -> String {
    COMMENT.replace_all(source, "").into()
}

/// The plan launches the kernels, so a `main` or a launcher has no use, and NVRTC would refuse it.
pub(super) fn without_host_code(source: &str) -> String {
    let code = blank_comments(source);
    let lines: Vec<(&str, &str)> = source.split_inclusive('\n').zip(code.split_inclusive('\n')).collect();
    let (mut kept, mut start, mut depth, mut in_directive) = (String::new(), 0, 0usize, false);
    for (at, (_, line)) in lines.iter().enumerate() {
        let line = line.trim();
        let is_directive = in_directive || line.starts_with('#');
        in_directive = is_directive && line.ends_with('\\');
        if !is_directive {
            depth = (depth + line.matches('{').count()).saturating_sub(line.matches('}').count());
        }
        let is_over = depth == 0 && (is_directive || line.is_empty() || line.ends_with([';', '}']));
        if is_over || at + 1 == lines.len() {
            let (text, item): (String, String) = lines[start..=at].iter().copied().unzip();
            let is_function =
                item.split_once('{').is_some_and(|(head, _)| head.contains('(') && !head.contains('#'));
            let is_device =
                item.contains("__global__") || item.contains("__device__") || Plan::has_launch(&text);
            if !(is_function && HOST_CALL.is_match(&item)) || is_device || is_directive {
                kept += &text;
            }
            start = at + 1;
        }
    }
    kept
}
