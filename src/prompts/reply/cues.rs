//! What a reply's prose says about the code around it. Where no cue settles a doubt, the model is asked again.

use std::sync::LazyLock;

use kopt_harness::lang::LANGUAGES;
use regex_lite::Regex;

use super::pattern;

/// The start of a sentence or a clause, with any Markdown.
const START: &str = r"(?im)(?:^|[.!?;:,—–]\s*|\s-\s)[\s*_#(]*";
const CODE: &str = "(?:kernel|version|code|file|implementation|draft|attempt|block|answer|one)";

static RETRACTS: LazyLock<Regex> = LazyLock::new(|| {
    let verb = r"(?:(?:actually|wait|no|so|please|just)\s+)*(?:ignore|disregard|scratch|scrap|forget|discard|never ?mind|do not use|don['’]t use)";
    let which = r"(?:(?:all of |all )?(?:that|those|these|this|the|my)\s+)(?:(?:above|previous|earlier|last|whole|full)\s+)?";
    let alone = r"(?:all of |all )?(?:that|those|the above|everything above)\s*(?:[.,;:!—–)*-]|and\b|$)|this\s*[.,;!—–]";
    pattern(&format!(
        r"{START}{verb}\s+(?:{which}(?:edits?|{CODE})\b(?: above)?\s*(?:[.,;:!—–)*-]|and\b|$)|{alone})"
    ))
});
static SUPERSEDES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"(?i)\b(?:(?:corrected|revised|final|fixed) (?:(?:whole|full|complete) )?{CODE}|start(?:ing)? over|let me (?:redo|rewrite|fix|correct)|use this(?: one)? instead)\b"
    ))
});
static RESTATES: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"(?i)\b(?:whole|full|complete|entire|resulting) {CODE}\b")));
static DOUBTS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"{START}(?:(?:wait|no|instead|or)[,:.!]|(?:oops|actually|hmm|sorry|on second thought|alternatively|correction|option \w)\b)"
    ))
});
static DISOWNS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(r"{START}that(?:(?:['’]s| is| was) wrong| (?:won['’]t|will not) work)"))
});
static BARE_LABEL: LazyLock<Regex> = LazyLock::new(|| {
    let extensions = Vec::from_iter(LANGUAGES.iter().map(|language| language.extension)).join("|");
    pattern(&format!(r"(?i)^[\s*_#/`=-]*(?:(?:edit|step) #?\d+|\w+\.(?:{extensions})|and)?[\s*_`:.]*$"))
});
static AMENDS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"{START}(?:(?:then|now|also|and|but) )?(?:replace|change|swap|fix|add|insert)\b|should (?:be|read):"
    ))
});
static ASIDE: LazyLock<Regex> = LazyLock::new(|| {
    let old = format!(
        r"(?:(?:here|this|below) (?:is|was) |here['’]s )?(?:the |my |your )?(?:old|original|previous|current|existing|baseline|naive|reference)(?: {CODE})?(?: (?:is|was|looks like this|looked like this))?"
    );
    pattern(&format!(
        r"{START}(?:(?:{old}|before|example)(?: \([^)\n]*\))?|(?:for (?:reference|comparison|example|illustration)|as an example)\b[^.\n]*)[\s*_:.)]*\z"
    ))
});

/// The words that take back earlier code, such as "ignore that edit", in lower case.
pub(super) fn retraction(prose: &str) -> Option<String> {
    RETRACTS.find(prose).map(|words| words.as_str().to_lowercase())
}

/// "Here is the corrected kernel"
pub(super) fn supersedes(lead: &str) -> bool {
    SUPERSEDES.is_match(last_line(lead))
}

/// "Here is the whole file"
pub(super) fn restates(lead: &str) -> bool {
    RESTATES.is_match(last_line(lead))
}

/// "That is wrong"
pub(super) fn disowns(prose: &str) -> bool {
    DISOWNS.is_match(prose)
}

/// "Edit 2:", "kernel.cu", or no words at all
pub(super) fn is_bare_label(line: &str) -> bool {
    BARE_LABEL.is_match(line)
}

/// "Replace the loop with", or "Wait, that is wrong"
pub(super) fn amends(lead: &str) -> bool {
    DOUBTS.is_match(lead) || disowns(lead) || SUPERSEDES.is_match(lead) || AMENDS.is_match(last_line(lead))
}

/// "The old kernel was", or "For comparison"
pub(super) fn is_aside(lead: &str) -> bool {
    ASIDE.is_match(last_line(lead))
}

fn last_line(prose: &str) -> &str {
    prose.trim_end().lines().last().unwrap_or_default()
}
