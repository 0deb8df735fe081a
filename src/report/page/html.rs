//! Fills in the templates, so that no value can become markup.

use std::sync::LazyLock;

use anyhow::Result;
use include_dir::{Dir, include_dir};
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, escape_formatter};
use regex_lite::Regex;

use crate::support::fill_in_with;
use crate::support::plain::printable;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/report/page/templates");

pub(super) fn render(template: &str, values: &serde_json::Value) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    environment.set_formatter(|out, state, value| match value.as_str().filter(|_| !value.is_safe()) {
        Some(text) => escape_formatter(out, state, &printable(text).into()),
        None => escape_formatter(out, state, value),
    });
    environment.add_filter("pathless", |text: &str| pathless(text));
    fill_in_with(environment, &[&TEMPLATES], template, values)
}

/// Cuts each absolute path in a message down to its last name, since a report gets passed around.
pub(super) fn pathless(message: &str) -> String {
    // A folder's name may have single spaces in it, unless it is the first.
    static FOLDERS: LazyLock<Result<Regex, regex_lite::Error>> = LazyLock::new(|| {
        let (start, word) = (r#"(^|[\s"'`‘(\[<=,])"#, r#"[^\s/\\*"'`:;,()]+"#);
        Regex::new(&format!(r"{start}(?:/|[A-Za-z]:\\){word}[/\\](?:{word}(?: {word}){{0,2}}[/\\])*"))
    });
    match &*FOLDERS {
        Ok(folders) if message.contains(['/', '\\']) => folders.replace_all(message, "$1…/").into(),
        _ => message.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_lose_their_folders_and_divisions_stay() {
        for (message, shown) in [
            ("/home/ann/run/best.cu:3: error", "…/best.cu:3: error"),
            ("cannot write `/home/ann/my runs/a.json`: full", "cannot write `…/a.json`: full"),
            (r"in C:\Users\ann\k.cu and /usr/include/x.h", "in …/k.cu and …/x.h"),
        ] {
            assert_eq!(pathless(message), shown);
        }
        let code = "a / b / c, 3 GB/s, results/run-001/x // y/z /* w */ https://example.com/a/b";
        assert_eq!(pathless(code), code);
    }
}
