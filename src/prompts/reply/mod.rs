//! Reads a model's plain-text reply. Every error says how to put the reply right.

mod choice;
mod code;
mod cues;
mod edits;
mod pieces;
#[cfg(test)]
mod properties;
mod reasoning;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail, ensure};
use kopt_harness::lang::{LANGUAGES, Language};
use kopt_harness::spec::Plan;
use regex_lite::Regex;

use crate::journal::Move;
use crate::support::plain::one_line;
use choice::{Choice, Offers};
use pieces::Piece;

const MAX_FIELD_CHARS: usize = 600;
const MAX_CHANGE_CHARS: usize = 100;
/// How the refusal of a short text with no code, stop or question starts. It may be a service's notice, in any words.
pub(crate) const ONLY_WORDS: &str = "the reply has no kernel, only words";
const MOST_NOTICE_BYTES: usize = 2000;

/// A reply without its reasoning.
pub(crate) struct Reply {
    pieces: Vec<Piece>,
    /// The code in its prompt, which it may quote.
    shown: Vec<String>,
    /// That of the kernel that was asked for.
    language: &'static Language,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Intent {
    Kernel {
        source: String,
        is_edited: bool,
        change: String,
        idea: String,
        expectation: String,
        made: Option<Move>,
    },
    Ask(String),
    Stop(String),
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}

/// What follows `Label:` on a line, whatever Markdown dresses the label.
fn labelled(line: &str, label: &str) -> Option<String> {
    let (name, value) = line.split_once(':')?;
    name.trim_matches(|c: char| c.is_whitespace() || "*_#>-`".contains(c))
        .eq_ignore_ascii_case(label)
        .then(|| one_line(value.trim_start_matches(['*', '_']).trim(), MAX_FIELD_CHARS))
}

fn is_field(line: &str) -> bool {
    ["move", "change", "idea", "expect"].iter().any(|label| labelled(line, label).is_some())
}

impl Reply {
    pub(crate) fn parse(text: &str, prompt: &str, language: &'static Language) -> Result<Self> {
        // Some commands print the prompt before the reply.
        let echo = Some(prompt.trim())
            .filter(|prompt| !prompt.is_empty())
            .and_then(|prompt| text.split_once(prompt));
        let text = echo.map_or(text, |(_, reply)| reply);
        let answer = reasoning::without_reasoning(text);
        ensure!(
            !answer.trim().is_empty() || text.trim().is_empty(),
            "the reply is all reasoning; end the reasoning, and give the answer after it"
        );
        // By its own fences, since a prompt may quote a reply that left one open.
        let blocks = prompt.split("```").filter_map(|block| Some(block.split_once('\n')?.1.to_owned()));
        Ok(Self { pieces: pieces::split(&answer)?, shown: blocks.collect(), language })
    }

    /// All of its code and edits.
    pub(crate) fn code(&self) -> String {
        let code = self.pieces.iter().map(|piece| match piece {
            Piece::Code(code) => code.clone(),
            Piece::Edit(lines) => lines.join("\n"),
            Piece::Prose(_) | Piece::Scrap(_) => String::new(),
        });
        code.collect()
    }

    /// The block that it puts forward, of those that `wanted` accepts. `noun` names one in an error.
    pub(crate) fn block(&self, noun: &str, wanted: impl Fn(&str) -> bool) -> Result<Option<String>> {
        Ok(Offers::of(self, &wanted)?.choose("", noun)?.map(|choice| choice.source))
    }

    pub(crate) fn kernel(&self) -> Result<String> {
        kernel_among(&self.kernels()?, "", self.language).map(|choice| choice.source)
    }

    fn kernels(&self) -> Result<Offers<'_>> {
        Offers::of(self, &|code| code::is_kernel_file(code, self.language))
    }

    /// The one nearest before the piece `at`, or else the first after it.
    fn field(&self, label: &str, at: usize) -> Option<String> {
        let (before, after) = self.pieces.split_at(at);
        let value = |piece: &Piece| if let Piece::Prose(line) = piece { labelled(line, label) } else { None };
        before.iter().rev().chain(after).find_map(value).filter(|value| !value.is_empty())
    }

    /// A `Stop:` or `Ask:` line that is the reply's own: not quoted, and not in code or a list of options.
    fn request(&self, label: &str) -> Option<String> {
        let lines = self.pieces.iter().map(|piece| match piece {
            Piece::Prose(line) => line.as_str(),
            Piece::Code(code) if code.trim().lines().count() == 1 => code,
            _ => "```",
        });
        let lines: Vec<(&str, &Piece)> =
            lines.zip(&self.pieces).filter(|(line, _)| !line.trim().is_empty()).collect();
        let own = lines.iter().enumerate().filter(|(at, (line, piece))| {
            let is_dressed = line.starts_with("    ")
                || line.starts_with('\t')
                || ["`", "- ", "* "].iter().any(|mark| line.trim_start().starts_with(mark));
            let is_cited = at + 1 < lines.len()
                && lines[..*at].last().is_some_and(|(lead, _)| lead.trim_end().ends_with(':'));
            let is_plain = matches!(piece, Piece::Prose(_)) && !is_dressed && !is_cited;
            !line.trim_start().starts_with('>') && (is_plain || lines.len() == 1)
        });
        own.filter_map(|(_, (line, _))| labelled(line, label)).find(|value| !value.starts_with("your reason"))
    }

    /// A notice in JSON looks like a block of code, but has no statement.
    fn is_only_words(&self) -> bool {
        let has_kernel = |code: &str| LANGUAGES.iter().any(|language| code.contains(language.kernel_mark));
        let lengths = self.pieces.iter().map(|piece| match piece {
            Piece::Prose(line) => Some(line.len()),
            Piece::Code(code) if !code.contains(';') && !has_kernel(code) => Some(code.len()),
            _ => None,
        });
        lengths.sum::<Option<usize>>().is_some_and(|bytes| bytes <= MOST_NOTICE_BYTES)
    }

    /// `parent` is the kernel that its edits change.
    pub(crate) fn intent(&self, parent: &str) -> Result<Intent> {
        let offers = self.kernels()?;
        match (self.request("stop"), self.request("ask")) {
            (None, None) => ensure!(!self.is_only_words(), "{ONLY_WORDS}; {}", how_to_send(self.language)),
            _ if offers.propose_anything() => {
                bail!("the reply has code and also stops or asks; send only one of these")
            }
            (Some(_), Some(_)) => bail!("the reply both stops and asks; send one of the two, or a kernel"),
            (Some(reason), None) => return Ok(Intent::Stop(reason)),
            (None, Some(question)) => return Ok(Intent::Ask(question)),
        }
        let Choice { source, at, is_edited } = kernel_among(&offers, parent, self.language)?;
        let field = |label| self.field(label, at);
        Ok(Intent::Kernel {
            change: field("change")
                .map_or_else(|| headline(&source), |change| one_line(&change, MAX_CHANGE_CHARS)),
            idea: field("idea").unwrap_or_default(),
            made: field("move").and_then(|name| Move::named_in(&name)),
            expectation: field("expect").unwrap_or_default(),
            source,
            is_edited,
        })
    }
}

fn how_to_send(language: &Language) -> String {
    let (comment, fence) = (language.comment, language.fence());
    format!(
        "put the whole file, with its `{comment} kopt:` lines and nothing left out, in one ```{fence} block"
    )
}

/// A lone kernel with no launch line is taken too, with any plan from a block of its own. If it has none,
/// its verdict says so, and the repair shows the model its kernel.
fn kernel_among(offers: &Offers, parent: &str, language: &Language) -> Result<Choice> {
    let unplanned = || {
        let those = |test: &dyn Fn(&str) -> bool| {
            offers.snippets().filter(|(_, code)| test(code)).collect::<Vec<_>>()
        };
        let plan = match those(&|code| Plan::has_launch(code) && !code.contains(language.kernel_mark))[..] {
            [(_, plan)] => plan,
            _ => "",
        };
        let [(at, kernel)] =
            those(&|code| code::defines_kernel(code, language) && !offers.is_quoted(code))[..]
        else {
            return None;
        };
        Some(Choice { source: format!("{plan}{kernel}"), at, is_edited: false })
    };
    let no_kernel = || {
        let is_sent = |other: &&&Language| {
            offers.snippets().any(|(_, code)| (other.has_kernel)(code) && !offers.is_quoted(code))
        };
        let fault = match LANGUAGES.iter().find(is_sent).filter(|sent| **sent != language) {
            Some(sent) => {
                format!("the reply's kernel is in {}, and it must be in {}", sent.name, language.name)
            }
            None => "the reply has no kernel".into(),
        };
        format!("{fault}; {}", how_to_send(language))
    };
    let choice = offers.choose(parent, "kernel")?.or_else(unplanned).with_context(no_kernel)?;
    let source = if choice.is_edited { choice.source } else { (language.without_host_code)(&choice.source) };
    Ok(Choice { source, ..choice })
}

/// A kernel's first comment, as a summary of it.
pub(crate) fn headline(source: &str) -> String {
    let mark = Language::of(source).comment;
    let mut comments = source.lines().filter_map(|line| line.trim().strip_prefix(mark)).map(str::trim);
    let first = comments.find(|comment| !comment.is_empty() && !comment.starts_with("kopt:"));
    one_line(first.unwrap_or("A new kernel").trim_end_matches('.'), MAX_CHANGE_CHARS)
}
