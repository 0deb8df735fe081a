//! Search-and-replace edits, so that a small change does not cost a whole file.

use anyhow::{Result, bail};
use kopt_harness::lang::{CUDA, Language};

use crate::support::plain::one_line;

const FORM: &str =
    "each edit is a line `<<<<<<< SEARCH`, the old lines, `=======`, the new lines, and `>>>>>>> REPLACE`";

fn is_marker(line: &str, mark: char, word: &str) -> bool {
    let line = line.trim().trim_end_matches('`');
    line.starts_with(&mark.to_string().repeat(5)) && line.trim_start_matches(mark).trim() == word
}

pub(super) fn starts(line: &str) -> bool {
    is_marker(line, '<', "SEARCH")
}

pub(super) fn ends(line: &str) -> bool {
    is_marker(line, '>', "REPLACE")
}

/// Each edit is the lines after its first marker. Whole lines are matched, whatever their indentation.
/// Where that has a meaning, the new lines are shifted as far as the old ones were.
pub(super) fn apply(edits: &[&[String]], source: &str) -> Result<String> {
    edits.iter().zip(1..).try_fold(source.to_owned(), |source, (lines, number)| {
        let lines: Vec<&str> = lines.iter().map(String::as_str).collect();
        let middle = lines.iter().position(|line| is_marker(line, '=', ""));
        let Some(middle) = middle.filter(|_| lines.last().is_some_and(|line| ends(line))) else {
            bail!("edit {number} is not whole: {FORM}")
        };
        replace(&source, &lines[..middle], &lines[middle + 1..lines.len() - 1])
            .map_err(|fault| fault.context(format!("edit {number}")))
    })
}

fn depth(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn replace(source: &str, old: &[&str], new: &[&str]) -> Result<String> {
    let Some((skipped, first)) = old.iter().enumerate().find(|(_, line)| !line.trim().is_empty()) else {
        bail!("it searches for nothing; quote a line to put the new ones beside")
    };
    let mut lines: Vec<String> = source.lines().map(String::from).collect();
    let same = |window: &[String]| window.iter().zip(old).all(|(a, b)| a.trim() == b.trim());
    let places: Vec<usize> =
        lines.windows(old.len()).enumerate().filter(|(_, window)| same(window)).map(|(at, _)| at).collect();
    let (quoted_depth, first) = (depth(first), one_line(first, 80));
    match places[..] {
        [at] => {
            let true_depth = depth(&lines[at + skipped]);
            let is_shifted = true_depth != quoted_depth && Language::of(source) != &CUDA;
            let shifted = |line: &&str| match is_shifted && !line.trim().is_empty() {
                true => {
                    " ".repeat((depth(line) + true_depth).saturating_sub(quoted_depth)) + line.trim_start()
                }
                false => (*line).into(),
            };
            lines.splice(at..at + old.len(), new.iter().map(shifted));
        }
        [] => bail!(
            "the file has no such lines, from `{first}` on; quote whole lines exactly, or send the whole file"
        ),
        _ => bail!("the lines from `{first}` on are in {} places; quote more of them", places.len()),
    }
    Ok(lines.join("\n") + "\n")
}
