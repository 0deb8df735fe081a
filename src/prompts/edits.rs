//! Search-and-replace edits, so that a small change does not cost a whole file.

use anyhow::{Result, bail};

use super::reply::without_thinking;
use crate::report::plain::one_line;

const FORM: &str =
    "each edit is a line `<<<<<<< SEARCH`, the old lines, `=======`, the new lines, and `>>>>>>> REPLACE`";

/// `None` if the reply has no edits. Whole lines are matched, whatever their indentation.
pub(crate) fn apply(reply: &str, source: &str) -> Option<Result<String>> {
    let is_marker = |line: &str, mark: char, word: &str| {
        line.trim().starts_with(&mark.to_string().repeat(5))
            && line.trim().trim_start_matches(mark).trim() == word
    };
    let lines: Vec<&str> = without_thinking(reply).lines().collect();
    let edits: Vec<&[&str]> = lines.split(|line| is_marker(line, '<', "SEARCH")).skip(1).collect();
    let edit = |source: String, (lines, number): (&[&str], usize)| {
        let find = |mark, word| lines.iter().position(|line| is_marker(line, mark, word));
        let Some((middle, end)) =
            find('=', "").zip(find('>', "REPLACE")).filter(|(middle, end)| middle < end)
        else {
            bail!("edit {number} is not whole: {FORM}")
        };
        replace(&source, &lines[..middle], &lines[middle + 1..end])
            .map_err(|fault| fault.context(format!("edit {number}")))
    };
    (!edits.is_empty()).then(|| edits.into_iter().zip(1..).try_fold(source.to_owned(), edit))
}

fn replace(source: &str, old: &[&str], new: &[&str]) -> Result<String> {
    let Some(first) = old.iter().find(|line| !line.trim().is_empty()) else {
        bail!("it searches for nothing; quote a line to put the new ones beside")
    };
    let mut lines: Vec<&str> = source.lines().collect();
    let same = |window: &[&str]| window.iter().zip(old).all(|(a, b)| a.trim() == b.trim());
    let places: Vec<usize> =
        lines.windows(old.len()).enumerate().filter(|(_, window)| same(window)).map(|(at, _)| at).collect();
    let first = one_line(first, 80);
    match places[..] {
        [at] => drop(lines.splice(at..at + old.len(), new.iter().copied())),
        [] => bail!(
            "the file has no such lines, from `{first}` on; quote whole lines exactly, or send the whole file"
        ),
        _ => bail!("the lines from `{first}` on are in {} places; quote more of them", places.len()),
    }
    Ok(lines.join("\n") + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(old: &str, new: &str) -> String {
        format!("```\r\n<<<<<<< SEARCH\r\n{old}=======\n{new}>>>>>>> REPLACE\n```\n")
    }

    #[test]
    fn edits_apply_in_order_or_say_what_is_wrong() {
        let source = "a();\n    b();\nc();\nb();\n";
        let both = edit("a();\nb();\n", "  d();\n") + &edit("b();\n", "");
        assert_eq!(apply(&both, source).unwrap().unwrap(), "  d();\nc();\n");
        assert!(apply(&format!("{both}</think>Stop: no"), source).is_none());
        let faults = [
            (edit("b();\n", ""), "edit 1: the lines from `b();` on are in 2 places"),
            (edit("a();\n", "") + &edit("a();\n", ""), "edit 2: the file has no such lines"),
            (edit("", "x\n"), "searches for nothing"),
            ("<<<<<<< SEARCH\na();\n=======\n".into(), "not whole"),
        ];
        for (reply, hint) in faults {
            assert!(format!("{:#}", apply(&reply, source).unwrap().unwrap_err()).contains(hint), "{hint}");
        }
    }
}
