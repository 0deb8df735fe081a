//! Holds the source to its layers, which are the modules that `harness/lib.rs` and `src/main.rs` list in order.

use std::collections::BTreeSet;
use std::mem::take;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::common::Sandbox;

const OUTPUT: &str =
    "print! println! eprint! eprintln! dbg! io::stdout io::stderr process::exit process::abort";
const RUNTIMES: &str = "tokio::main Runtime::new Builder::new_current_thread Builder::new_multi_thread";

/// A macro call, two neighbouring parts of a path, or `crate::` and the layer that a path leads to.
struct Mention {
    name: String,
    place: Place,
}

#[derive(Clone)]
struct Place {
    file: PathBuf,
    /// From the crate's root.
    modules: Vec<String>,
    is_test: bool,
}

#[derive(Default)]
struct Crate {
    folder: PathBuf,
    layers: Vec<String>,
    mentions: Vec<Mention>,
}

fn lex(text: &str) -> Vec<TokenTree> {
    text.parse::<TokenStream>().unwrap().into_iter().collect()
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

/// The ways in which a path goes on after `::`: one, or one for each item in braces.
fn branches(rest: &[TokenTree]) -> Vec<Vec<TokenTree>> {
    match rest {
        [a, b, ..] if !is(a, ":") || !is(b, ":") => Vec::new(),
        [_, _, TokenTree::Group(items), ..] => {
            let items: Vec<_> = items.stream().into_iter().collect();
            items.split(|token| is(token, ",")).filter(|item| !item.is_empty()).map(Vec::from).collect()
        }
        [_, _, _, ..] => vec![rest[2..].to_vec()],
        _ => Vec::new(),
    }
}

/// The names at the crate's root that a path reaches from `depth` modules down. `*` stands for all of them.
fn roots(path: &[TokenTree], depth: usize) -> Vec<String> {
    let depth = match &*path[0].to_string() {
        "crate" => 0,
        "super" => depth.saturating_sub(1),
        "self" => depth,
        name => return (depth == 0).then(|| name.to_owned()).into_iter().collect(),
    };
    if depth == 0 && path.get(1).is_some_and(|next| is(next, "as")) {
        return vec!["*".into()];
    }
    branches(&path[1..]).iter().flat_map(|branch| roots(branch, depth)).collect()
}

impl Crate {
    fn read(root: impl AsRef<Path>) -> Self {
        let mut found = Self { folder: root.as_ref().parent().unwrap().into(), ..Self::default() };
        found.file(Place { file: root.as_ref().into(), modules: Vec::new(), is_test: false });
        found
    }

    fn file(&mut self, place: Place) {
        self.scan(&lex(&std::fs::read_to_string(&place.file).unwrap()), &place);
    }

    fn scan(&mut self, tokens: &[TokenTree], outer: &Place) {
        let (mut place, mut paths) = (outer.clone(), Vec::new());
        for (at, token) in tokens.iter().enumerate() {
            if at >= 2 && is(&tokens[at - 2], "mod") {
                self.module(&tokens[at - 1].to_string(), token, take(&mut paths), place.clone());
            } else if let TokenTree::Group(group) = token {
                if at >= 1 && is(&tokens[at - 1], "#") {
                    let attribute = group.to_string().replace(' ', "");
                    let path = attribute.split_once("path=\"").and_then(|(_, rest)| rest.split_once('"'));
                    paths.extend(path.map(|(name, _)| place.file.with_file_name(name)));
                    place.is_test |= attribute == "[cfg(test)]";
                }
                self.scan(&Vec::from_iter(group.stream()), &place);
            } else {
                self.note(&tokens[at..], &place);
            }
            if is(token, ";")
                || matches!(token, TokenTree::Group(body) if body.delimiter() == Delimiter::Brace)
            {
                place.is_test = outer.is_test;
            }
        }
    }

    fn module(&mut self, name: &str, body: &TokenTree, paths: Vec<PathBuf>, mut place: Place) {
        self.layers.extend(place.modules.is_empty().then(|| name.to_owned()));
        place.modules.push(name.into());
        if let TokenTree::Group(body) = body {
            return self.scan(&Vec::from_iter(body.stream()), &place);
        }
        let path = self.folder.join(place.modules.join("/"));
        let usual = [path.join("mod.rs"), path.with_extension("rs")];
        let files: Vec<_> = paths.into_iter().chain(usual).filter(|file| file.exists()).collect();
        assert!(!files.is_empty(), "{} has no file", path.display());
        files.into_iter().for_each(|file| self.file(Place { file, ..place.clone() }));
    }

    fn note(&mut self, rest: &[TokenTree], place: &Place) {
        let word = rest[0].to_string();
        let mut names: Vec<String> =
            branches(&rest[1..]).iter().map(|branch| format!("{word}::{}", branch[0])).collect();
        if ["crate", "super"].contains(&&*word) {
            names = roots(rest, place.modules.len()).iter().map(|root| format!("crate::{root}")).collect();
        } else if word.starts_with("\"crate::") || word.starts_with("\"super::") {
            // serde's attributes take paths in quotes.
            self.scan(&lex(word.trim_matches('"')), place);
        } else if rest.get(1).is_some_and(|next| is(next, "!")) {
            names.push(word + "!");
        }
        self.mentions.extend(names.into_iter().map(|name| Mention { name, place: place.clone() }));
    }

    fn list(&self, wanted: impl Fn(&Mention) -> bool) -> Vec<String> {
        let describe = |Mention { name, place }: &Mention| {
            format!("{} {name}", place.file.strip_prefix(&self.folder).unwrap().display())
        };
        self.mentions.iter().filter(|mention| wanted(mention)).map(describe).collect()
    }

    /// What the root itself defines comes after every layer.
    fn uses_of_later_layers(&self) -> BTreeSet<String> {
        let rank = |name: &str| self.layers.iter().position(|layer| layer == name).unwrap_or(usize::MAX);
        BTreeSet::from_iter(self.list(|Mention { name, place }| {
            let both = name.strip_prefix("crate::").zip(place.modules.first());
            both.is_some_and(|(used, own)| rank(used) > rank(own))
        }))
    }

    /// Outside tests, and outside the layer `except`.
    fn uses_of(&self, names: &str, except: Option<&str>) -> Vec<String> {
        self.list(|Mention { name, place }| {
            let is_excepted =
                except.is_some_and(|layer| place.modules.first().is_some_and(|own| own == layer));
            names.split(' ').any(|listed| listed == name) && !place.is_test && !is_excepted
        })
    }
}

#[test]
fn each_layer_uses_only_those_before_it() {
    for (root, last) in [("harness/lib.rs", "worker"), ("src/main.rs", "cli")] {
        let source = Crate::read(root);
        assert_eq!([&source.layers[0], source.layers.last().unwrap()], ["support", last]);
        assert_eq!(source.uses_of_later_layers(), BTreeSet::new(), "see the order in {root}");
    }
}

#[test]
fn only_the_command_line_prints_or_exits_and_there_is_one_runtime() {
    let source = Crate::read("src/main.rs");
    assert_eq!(source.uses_of(OUTPUT, Some("cli")), [""; 0]);
    let runtimes = source.uses_of(RUNTIMES, None);
    assert_eq!(runtimes.len(), 1, "{runtimes:?}");
}

/// A crate of the layers `low`, `mid` and `cli`, with this text in `mid/part.rs`.
fn sample(part: &str) -> Crate {
    let sandbox = Sandbox::new();
    sandbox.write("main.rs", "mod low {} mod mid; mod cli { fn f() { println!(); crate::mid::f() } }");
    sandbox.write("mid/mod.rs", "pub(crate) mod part; use super::low;");
    sandbox.write("mid/part.rs", part);
    Crate::read(sandbox.path("main.rs"))
}

#[test]
fn a_later_layer_is_found_through_every_form_of_path() {
    let cases = [
        ("use crate::cli::f;", "cli"),
        ("use crate::{low::{a, b}, cli as c};", "cli"),
        ("use super::super::cli;", "cli"),
        ("use self::super::{sibling, super::{cli}};", "cli"),
        ("fn f<'a>() { g(&format!(\"{}\", crate::cli::f())) }", "cli"),
        ("mod inner { use super::super::super::cli; }", "cli"),
        ("macro_rules! m { () => { $crate::cli::f() } }", "cli"),
        ("#[serde(with = \"crate::cli::form\")] struct S;", "cli"),
        ("use crate::*;", "*"),
        ("use super::super as root;", "*"),
    ];
    for (text, used) in cases {
        assert_eq!(
            sample(text).uses_of_later_layers(),
            [format!("mid/part.rs crate::{used}")].into(),
            "{text}"
        );
    }
    let allowed =
        "use crate::{low::cli, mid}; use super::cli; mod inner { use super::super::cli; } // crate::cli";
    assert_eq!(sample(allowed).uses_of_later_layers(), BTreeSet::new());
}

#[test]
fn output_and_runtimes_are_found_outside_tests() {
    let source = sample(
        "#[cfg(test)] mod tests { #[tokio::main] fn f() { dbg!() } }
         use std::io::{Write, stderr};
         fn f() { eprintln!(); child.stdout(); Runtime::new(); std::process::exit(1) }",
    );
    let expected = ["io::stderr", "eprintln!", "process::exit"].map(|name| format!("mid/part.rs {name}"));
    assert_eq!(source.uses_of(OUTPUT, Some("cli")), expected);
    assert_eq!(source.uses_of(RUNTIMES, None), ["mid/part.rs Runtime::new"]);
}
