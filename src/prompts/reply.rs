//! Reads a model's plain-text reply. Every error says how to put the reply right.

use anyhow::{Context, Result, bail};
use kopt_harness::spec::Plan;

use crate::advice::Move;
use crate::report::plain::one_line;

const MAX_FIELD_CHARS: usize = 600;
const MAX_CHANGE_CHARS: usize = 100;

/// A reply cut into its fenced blocks and the lines around them.
pub(crate) struct Reply<'a> {
    prose: Vec<&'a str>,
    blocks: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Intent {
    Kernel { source: String, change: String, idea: String, expectation: String, made: Option<Move> },
    Ask(String),
    Stop(String),
}

/// Some servers leave the model's reasoning in, with or without its opening tag.
pub(super) fn without_thinking(text: &str) -> &str {
    text.rsplit_once("</think>").map_or(text, |(_, answer)| answer)
}

impl<'a> Reply<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self> {
        let text = without_thinking(text);
        let mut reply = Self { prose: Vec::new(), blocks: Vec::new() };
        let mut open: Option<(&str, String)> = None;
        for line in text.lines() {
            let bare = line.trim();
            let fence = ['`', '~']
                .map(|mark| &bare[..bare.len() - bare.trim_start_matches(mark).len()])
                .into_iter()
                .find(|fence| fence.len() >= 3);
            match (&mut open, fence) {
                (None, Some(fence)) if !bare[fence.len()..].contains('`') => {
                    open = Some((fence, String::new()))
                }
                (None, _) => reply.prose.push(line),
                (Some((opening, _)), Some(fence)) if fence == bare && fence.starts_with(*opening) => {
                    reply.blocks.extend(open.take().map(|(_, block)| block))
                }
                (Some((_, block)), _) => *block += &format!("{line}\n"),
            }
        }
        if open.is_some() {
            bail!(
                "a code block is never closed, so the reply seems cut off; send it whole, and shorter if need be"
            );
        }
        Ok(reply)
    }

    /// The last block that `wanted` accepts, or a reply with no blocks as a whole.
    pub(crate) fn block(&self, wanted: impl Fn(&str) -> bool) -> Option<String> {
        let bare = self.blocks.is_empty().then(|| self.prose.join("\n") + "\n");
        self.blocks.iter().rev().cloned().chain(bare).find(|block| wanted(block))
    }

    pub(crate) fn kernel(&self) -> Result<String> {
        let is_kernel = |block: &str| block.contains("__global__");
        let planned = self.block(|block| is_kernel(block) && Plan::has_launch(block));
        let fenced = || self.block(is_kernel).filter(|_| !self.blocks.is_empty());
        planned.or_else(fenced).context(
            "the reply has no kernel; put the whole file, with its `// kopt:` lines, in one ```cuda block",
        )
    }

    /// What follows `Label:` on a line, whatever Markdown dresses the label.
    pub(crate) fn field(&self, label: &str) -> Option<String> {
        let dressing = |c: char| c.is_whitespace() || "*_#>-`".contains(c);
        self.prose.iter().find_map(|line| {
            let (name, value) = line.split_once(':')?;
            name.trim_matches(dressing)
                .eq_ignore_ascii_case(label)
                .then(|| one_line(value.trim_start_matches(['*', '_']).trim(), MAX_FIELD_CHARS))
        })
    }

    /// `edited` is the kernel that the reply's edits give, if it has any.
    pub(crate) fn intent(&self, edited: Option<Result<String>>) -> Result<Intent> {
        let whole = || {
            self.blocks
                .iter()
                .rfind(|block| {
                    Plan::has_launch(block) && block.contains("__global__") && !block.contains("<<<<<")
                })
                .cloned()
        };
        let edited = edited.map(|edited| edited.or_else(|fault| whole().ok_or(fault))).transpose()?;
        let source = match (edited.map_or_else(|| self.kernel(), Ok), self.field("stop"), self.field("ask")) {
            (Err(_), Some(reason), _) => return Ok(Intent::Stop(reason)),
            (Err(_), _, Some(question)) => return Ok(Intent::Ask(question)),
            (source, ..) => source?,
        };
        let field = |label| self.field(label).filter(|value| !value.is_empty());
        let change = field("change")
            .map(|change| one_line(&change, MAX_CHANGE_CHARS))
            .unwrap_or_else(|| headline(&source));
        Ok(Intent::Kernel {
            change,
            idea: field("idea").unwrap_or_default(),
            made: field("move").and_then(|name| Move::named_in(&name)),
            expectation: field("expect").unwrap_or_default(),
            source,
        })
    }
}

/// A kernel's first comment, as a summary of it.
pub(crate) fn headline(source: &str) -> String {
    let mut comments = source.lines().filter_map(|line| line.trim().strip_prefix("//")).map(str::trim);
    let first = comments.find(|comment| !comment.is_empty() && !comment.starts_with("kopt:"));
    one_line(first.unwrap_or("A new kernel").trim_end_matches('.'), MAX_CHANGE_CHARS)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const KERNEL: &str = "// Two at once.\n// kopt: launch k<<<1, 1>>>()\n__global__ void k() {}\n";

    fn read(text: &str) -> Result<Intent> {
        Reply::parse(text)?.intent(None)
    }

    #[test]
    fn kernels_are_found_however_they_are_dressed() {
        let cases = [
            (format!("```cuda\n{KERNEL}```"), "Two at once"),
            (KERNEL.to_string(), "Two at once"),
            (format!("**Change:** Tile it\r\n~~~cpp\r\n{}~~~\r\n", KERNEL.replace('\n', "\r\n")), "Tile it"),
            (
                format!(
                    "```\nthinking</think>### Change: Tile it\n````c++\n{KERNEL}````\n```\n__global__ void aside();\n```"
                ),
                "Tile it",
            ),
        ];
        for (text, want) in cases {
            let Intent::Kernel { source, change, .. } = read(&text).unwrap() else { panic!("{text}") };
            assert_eq!((source.as_str(), change.as_str()), (KERNEL, want));
        }
    }

    #[test]
    fn stops_and_mistakes() {
        assert_eq!(read("Stop: at the roofline").unwrap(), Intent::Stop("at the roofline".into()));
        assert!(read(&format!("```cuda\n{KERNEL}")).unwrap_err().to_string().contains("cut off"));
        assert!(read("I would use a __global__ function.").unwrap_err().to_string().contains("no kernel"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn prose_never_changes_the_kernel(before in "[^`~<]*", after in "[^`~<]*") {
            let Intent::Kernel { source, .. } = read(&format!("{before}\n```cuda\n{KERNEL}```\n{after}")).unwrap() else { panic!() };
            prop_assert_eq!(source, KERNEL);
        }

        #[test]
        fn whatever_is_accepted_is_a_kernel_or_a_stop(text in "(```|~~~|\n|\r|cuda|Stop:|Change:|é|\u{1b}|</think>|__global__| ){0,30}") {
            if let Ok(Intent::Kernel { source, change, .. }) = read(&text) {
                prop_assert!(source.contains("__global__") && !change.contains(char::is_control));
            }
        }
    }
}
