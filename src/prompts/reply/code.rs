//! What a block of code is: a whole kernel, a part of one, or a copy of another.

use std::sync::LazyLock;

use kopt_harness::spec::{Plan, blank_comments};
use regex_lite::Regex;

use super::pattern;

static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"//[^\n]*|(?s:/\*.*?\*/)"));
static LEFT_OUT: LazyLock<Regex> = LazyLock::new(|| {
    let words =
        r"(?:the )?(?:rest|remaining|remainder|existing|unchanged|same as (?:before|above)|as before)\b";
    let rest = r"(?:the )?rest (?:of the \w+ )?(?:is |stays |remains )?(?:unchanged|as before|omitted)";
    pattern(&format!(
        r"(?im)^\s*(?:\.\.\.|…)\s*$|\{{\s*\.\.\.\s*\}}\s*$|^\s*(?://|/\*)\s*(?:(?:\.\.\.|…)\s*\(?{words}|{rest})"
    ))
});
static HOST_CALL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"<<<|\bcuda(?:Malloc|Launch)\w*\s*\(|\bint\s+main\s*\("));

/// Code without its comments, its spaces and the tuner's picks.
#[derive(PartialEq)]
pub(super) struct Gist {
    code: String,
    plan: Vec<String>,
}

fn unspaced(text: &str) -> String {
    text.split_whitespace().collect()
}

impl Gist {
    pub(super) fn of(source: &str) -> Self {
        let plan = Plan::lines_of(source);
        Self {
            code: unspaced(&COMMENT.replace_all(source, "")),
            plan: plan.lines().filter(|line| !line.starts_with("// kopt: pick")).map(unspaced).collect(),
        }
    }

    pub(super) fn is_within(&self, other: &Self) -> bool {
        other.code.contains(&self.code) && self.plan.iter().all(|line| other.plan.contains(line))
    }
}

pub(super) fn is_copy(one: &str, other: &str) -> bool {
    unspaced(one) == unspaced(other)
}

/// Whether `source` has all that a snippet holds, or that a diff adds.
pub(super) fn includes(source: &str, part: &str) -> bool {
    let source = Gist::of(source);
    let added =
        || part.lines().filter(|line| !line.starts_with("+++")).filter_map(|line| line.strip_prefix('+'));
    match added().next() {
        Some(_) => added().all(|line| Gist::of(line).is_within(&source)),
        None => Gist::of(part).is_within(&source),
    }
}

/// It may lack its launch line.
pub(super) fn defines_kernel(source: &str) -> bool {
    let lines: Vec<&str> = source.lines().map(str::trim).collect();
    // Among other comments, dots are part of a drawing or a list.
    let is_gap = |three: &[&str]| {
        matches!(three[1], "// ..." | "/* ... */")
            && !three[0].starts_with("//")
            && !three[2].starts_with("//")
    };
    source.contains("__global__")
        && source.contains('{')
        && !LEFT_OUT.is_match(source)
        && !lines.windows(3).any(is_gap)
}

pub(super) fn is_kernel_file(source: &str) -> bool {
    defines_kernel(source) && Plan::has_launch(source)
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
