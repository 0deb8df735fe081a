//! Cuts a reply into lines of prose, blocks of code and edits.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use kopt_harness::lang::{CUDA, LANGUAGES, Language};
use kopt_harness::spec::{Plan, blank_comments, words};
use regex_lite::Regex;

use super::{edits, pattern};

/// The tags of blocks that a reply may have beside its kernels.
const OTHER_TAGS: [&str; 4] = ["json", "diff", "python", "bash"];

const CUT_OFF: &str =
    "a code block is never closed, so the reply seems cut off; send it whole, and shorter if need be";

static FIRST_LINE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^\s*(?:\{|//|/\*|#\s*(?:include|define|if|pragma)|__\w+__|(?:extern|template|using|typedef|const|constexpr|static|inline|struct|enum|namespace|void)\b)",
    )
});
static LAST_LINE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s*(?://|#\s*endif|\})|(?:[;}]|\*/)\s*$"));

#[derive(Debug)]
pub(super) enum Piece {
    Prose(String),
    Code(String),
    /// A diff, or a block that breaks off where another starts.
    Scrap(String),
    /// The lines after its first marker.
    Edit(Vec<String>),
}

#[derive(Default)]
struct Block<'a> {
    fence: &'a str,
    language: String,
    lines: Vec<&'a str>,
    has_edits: bool,
}

impl Block<'_> {
    /// A block in a list is indented as a whole, which Python would refuse.
    fn text(&self) -> String {
        let text: String = self.lines.iter().flat_map(|line| [line, "\n"]).collect();
        let depths = self.lines.iter().filter_map(|line| line.find(|c: char| c != ' '));
        let depth = depths.min().unwrap_or(0);
        let flush: String =
            self.lines.iter().flat_map(|line| [line.get(depth..).unwrap_or(""), "\n"]).collect();
        if Language::of(&flush) == &CUDA { text } else { flush }
    }

    fn is_diff(&self) -> bool {
        let has = |start| self.lines.iter().any(|line| line.starts_with(start));
        matches!(&*self.language, "diff" | "patch") || has("@@ ") || (has("+") && has("-"))
    }

    /// Whether its fence was a slip, with no code after it.
    fn is_stray(&self) -> bool {
        let is_code = |line: &&str| line.contains("kopt:") || line.trim_end().ends_with([';', '{', '}']);
        self.has_edits || !(is_tag(&self.language) || self.lines.iter().any(is_code))
    }

    fn end(self, is_closed: bool, pieces: &mut Vec<Piece>) {
        if self.has_edits || (!is_closed && self.is_stray()) {
            pieces.extend(self.lines.iter().map(|line| Piece::Prose((*line).into())));
        } else if !is_closed || self.is_diff() {
            pieces.push(Piece::Scrap(self.text()));
        } else if !self.text().trim().is_empty() {
            pieces.push(Piece::Code(self.text()));
        }
    }
}

fn is_tag(word: &str) -> bool {
    LANGUAGES.iter().flat_map(|language| language.fences).chain(&OTHER_TAGS).any(|tag| *tag == word)
}

/// The line's first fence, between the text before and after it.
fn fence_in(line: &str) -> Option<(&str, &str, &str)> {
    let tildes = line.find("~~~").filter(|at| line[..*at].trim().is_empty());
    let (before, rest) = line.split_at(tildes.or(line.find("```"))?);
    let after = rest.trim_start_matches(if tildes.is_some() { '~' } else { '`' });
    Some((before, &rest[..rest.len() - after.len()], after.trim()))
}

/// The block that a line opens, if it opens one.
fn opening<'a>(before: &str, fence: &'a str, after: &'a str) -> Option<Block<'a>> {
    let rest = after.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '+');
    let language = after[..after.len() - rest.len()].to_lowercase();
    let ends_prose = rest.is_empty() && !before.trim_start().starts_with('>');
    let code = Some(rest.trim_start()).filter(|rest| rest.starts_with("//") || rest.starts_with('#'));
    (!after.contains('`') && (before.trim().is_empty() || ends_prose)).then(|| Block {
        fence,
        language,
        lines: code.into_iter().collect(),
        has_edits: false,
    })
}

pub(super) fn split(text: &str) -> Result<Vec<Piece>> {
    let (mut pieces, mut open, mut lines) = (Vec::new(), None::<Block>, text.lines().peekable());
    while let Some(line) = lines.next() {
        if edits::starts(line) {
            if let Some(block) = &mut open {
                block.has_edits = true;
                pieces.extend(block.lines.drain(..).map(|line| Piece::Prose(line.into())));
            }
            let mut edit = Vec::<String>::new();
            while !edit.last().is_some_and(|line| edits::ends(line))
                && let Some(line) = lines.next_if(|line| !edits::starts(line) && !line.starts_with("```"))
            {
                edit.push(line.into());
            }
            pieces.push(Piece::Edit(edit));
            continue;
        }
        let fence = fence_in(line);
        if let Some(mut block) = open.take() {
            let ends_code = |code: &str| {
                let code = code.trim_start();
                code.starts_with('}')
                    || code.contains("kopt:")
                    || !(code.contains("//") || code.starts_with(['*', '/']))
            };
            match fence.filter(|(_, fence, _)| fence.starts_with(block.fence)) {
                Some((before, fence, after)) if is_tag(after) && ends_code(before) => {
                    block.lines.push(before);
                    block.end(false, &mut pieces);
                    open = opening("", fence, after);
                }
                Some((before, _, after))
                    if before.trim().is_empty() || (after.is_empty() && ends_code(before)) =>
                {
                    block.lines.extend(Some(before).filter(|code| !code.trim().is_empty()));
                    block.end(true, &mut pieces);
                    pieces.push(Piece::Prose(after.into()));
                }
                _ => {
                    block.lines.push(line);
                    open = Some(block);
                }
            }
        } else if let Some((before, fence, after)) = fence
            && let Some(block) = opening(before, fence, after)
        {
            pieces.push(Piece::Prose(before.into()));
            // A block of Markdown wraps the reply itself.
            open = Some(block).filter(|block| !matches!(&*block.language, "markdown" | "md"));
        } else {
            pieces.push(Piece::Prose(line.into()));
        }
    }
    if let Some(mut block) = open {
        let is_fence = |line: &&str| line.trim().len() > 1 && line.trim().chars().all(|c| "`~'".contains(c));
        let end = block.lines.iter().position(is_fence).unwrap_or_else(|| before_prose(&block.lines));
        if !block.has_edits && is_complete(&block.lines[..end].join("\n")) {
            let after = block.lines.split_off(end);
            block.end(true, &mut pieces);
            // Code after it would be a part of the reply that is cut off, or that is not read.
            ensure!(!after.iter().any(|line| line.contains(['{', '}'])), CUT_OFF);
            pieces.extend(after.into_iter().map(|line| Piece::Prose(line.into())));
            return Ok(pieces);
        }
        ensure!(block.is_stray(), CUT_OFF);
        block.end(false, &mut pieces);
    }
    Ok(with_bare_code(pieces))
}

/// Where the sentences start that follow the last line of code. Code that breaks off is no sentence.
fn before_prose(lines: &[&str]) -> usize {
    let is_code = |line: &&str| {
        let is_open = line.trim_end().ends_with(['(', '=', '\\', '<', '>'])
            || line.matches('(').count() > line.matches(')').count();
        is_open || line.contains('{') || FIRST_LINE.is_match(line) || LAST_LINE.is_match(line)
    };
    lines.iter().rposition(is_code).map_or(lines.len(), |last| last + 1)
}

/// Whether code that no fence closes is whole all the same: it ends with its last brace, and has all that it launches.
fn is_complete(source: &str) -> bool {
    let (code, plan) = (blank_comments(source), Plan::lines_of(source));
    let mut launched = plan
        .lines()
        .filter(|line| line.contains("<<<"))
        .filter_map(|line| words(line.split('<').next()?).last());
    Plan::has_launch(source)
        && source.trim_end().lines().count() == code.trim_end().lines().count()
        && ["}", "};", "#endif"].iter().any(|end| code.trim_end().ends_with(end))
        && code.matches('{').count() == code.matches('}').count()
        && launched.all(|kernel| words(&code).any(|word| word == kernel))
}

/// In a reply with no blocks, the code runs from the first line that looks like code to the last.
fn with_bare_code(mut pieces: Vec<Piece>) -> Vec<Piece> {
    let lines: Option<Vec<&str>> = pieces
        .iter()
        .map(|piece| if let Piece::Prose(line) = piece { Some(&**line) } else { None })
        .collect();
    let lines = lines.unwrap_or_default();
    let Some(first) = lines.iter().position(|line| FIRST_LINE.is_match(line)) else { return pieces };
    let declared = || lines.iter().rposition(|line| line.trim_end().ends_with(')'));
    let last = lines.iter().rposition(|line| LAST_LINE.is_match(line)).or_else(declared);
    if let Some(last) = last.filter(|last| first <= *last) {
        let mut code = Vec::new();
        Block { lines: lines[first..=last].to_vec(), ..Block::default() }.end(true, &mut code);
        pieces.splice(first..=last, code);
    }
    pieces
}
