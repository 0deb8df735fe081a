//! What a block of code is: a whole kernel, a part of one, or a copy of another.

use std::sync::LazyLock;

use kopt_harness::lang::Language;
use kopt_harness::spec::Plan;
use regex_lite::Regex;

use super::pattern;

static LEFT_OUT: LazyLock<Regex> = LazyLock::new(|| {
    let words =
        r"(?:the )?(?:rest|remaining|remainder|existing|unchanged|same as (?:before|above)|as before)\b";
    let rest = r"(?:the )?rest (?:of the \w+ )?(?:is |stays |remains )?(?:unchanged|as before|omitted)";
    pattern(&format!(
        r"(?im)^\s*(?:\.\.\.|…)\s*$|\{{\s*\.\.\.\s*\}}\s*$|^\s*(?://|/\*|#)\s*(?:(?:\.\.\.|…)\s*\(?{words}|{rest})"
    ))
});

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
    pub(super) fn of(source: &str, language: &Language) -> Self {
        let plan = Plan::lines_of(source);
        Self {
            code: unspaced(&(language.without_comments)(source)),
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
pub(super) fn includes(source: &str, part: &str, language: &Language) -> bool {
    let source = Gist::of(source, language);
    let added =
        || part.lines().filter(|line| !line.starts_with("+++")).filter_map(|line| line.strip_prefix('+'));
    match added().next() {
        Some(_) => added().all(|line| Gist::of(line, language).is_within(&source)),
        None => Gist::of(part, language).is_within(&source),
    }
}

/// It may lack its launch line.
pub(super) fn defines_kernel(source: &str, language: &Language) -> bool {
    let lines: Vec<&str> = source.lines().map(str::trim).collect();
    // Among other comments, dots are part of a drawing or a list.
    let is_gap = |three: &[&str]| {
        matches!(three[1], "// ..." | "/* ... */" | "# ...")
            && !three[0].starts_with(language.comment)
            && !three[2].starts_with(language.comment)
    };
    source.contains(language.kernel_mark)
        && source.contains(language.body_mark)
        && !LEFT_OUT.is_match(source)
        && !lines.windows(3).any(is_gap)
}

pub(super) fn is_kernel_file(source: &str, language: &Language) -> bool {
    defines_kernel(source, language) && Plan::has_launch(source)
}
