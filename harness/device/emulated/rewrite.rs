//! Rewrites what macros cannot: `__shared__`, `__constant__` and `__global__` in preprocessed source.
//!
//! No edit adds or removes a line, so the compiler's messages keep the author's line numbers.

use std::collections::BTreeSet;
use std::ops::Range;

use super::diagnose;
use crate::spec::{Fault, Outcome, Token, Verdict, blank_comments, code_tokens, group_length, suggestion};

/// `used` stops the compiler from reasoning that a variable is never written, and so is zero. The
/// alignment leaves gaps between variables, where an overrun is caught.
const SHARED: &str = "__attribute__((used, aligned(128)))";
/// A struct that is passed to or from a real call is copied without a hook, so everything is inlined.
const GLOBAL: &str = "__attribute__((flatten, noinline))";

#[derive(Default)]
pub(super) struct Source {
    pub text: String,
    /// Every identifier in a `__shared__` declaration, and so the name of every shared variable.
    pub shared_names: BTreeSet<String>,
    pub constant_names: BTreeSet<String>,
}

fn range(&(text, start): &Token) -> Range<usize> {
    start..start + text.len()
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c == '_' || c.is_alphabetic())
}

type Edit = (Range<usize>, String);

pub(super) fn rewrite(expanded: &str, kernels: &[String]) -> Outcome<Source> {
    let blanked = blank_comments(expanded);
    let tokens = code_tokens(&blanked);
    let mut source = Source::default();
    let (mut edits, mut globals) = (Vec::<Edit>::new(), BTreeSet::new());
    for (at, token) in tokens.iter().enumerate() {
        let names = || declaration(&tokens, at).iter().filter(|t| is_name(t.0)).map(|t| t.0.to_owned());
        match token.0 {
            "__global__" => {
                globals.extend(function_name(&tokens[at + 1..]));
                edits.push((range(token), GLOBAL.into()));
            }
            "__constant__" => {
                source.constant_names.extend(names());
                edits.push((range(token), String::new()));
            }
            "__shared__" => {
                let declaration = declaration(&tokens, at);
                if !declaration.iter().any(|t| t.0 == "extern") {
                    source.shared_names.extend(names());
                    edits.extend(empty_initializers(&tokens[at..]));
                }
                edits.extend(shared_edits(declaration));
            }
            "asm" | "__asm" | "__asm__" if is_compiler_barrier(&tokens[at + 1..]) => {}
            word => {
                if let Some(feature) = diagnose::unsupported_word(word) {
                    return Err(diagnose::unsupported(format!("{feature} ({})", place(expanded, token.1))));
                }
            }
        }
    }
    kernels.iter().try_for_each(|kernel| check_launchable(kernel, &globals))?;

    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let mut copied = 0;
    for (range, replacement) in edits {
        if let Some(kept) = expanded.get(copied..range.start) {
            source.text.extend([kept, &replacement]);
            copied = range.end;
        }
    }
    source.text += expanded.get(copied..).unwrap_or_default();
    Ok(source)
}

/// The length through the first semicolon outside all brackets.
fn statement_length(tokens: &[Token]) -> usize {
    let mut length = 0;
    while let Some(&(token, _)) = tokens.get(length).filter(|token| token.0 != ";") {
        length += if token == "<" { 1 } else { group_length(&tokens[length..]) };
    }
    tokens.len().min(length + 1)
}

/// The declaration around `at`, with its semicolon.
fn declaration<'t, 'a>(tokens: &'t [Token<'a>], at: usize) -> &'t [Token<'a>] {
    let start = tokens[..at].iter().rposition(|t| matches!(t.0, ";" | "{" | "}")).map_or(0, |end| end + 1);
    &tokens[start..at + statement_length(&tokens[at..])]
}

/// A shared variable becomes a static. An `extern` one becomes a `typedef`, and then a reference of
/// that type to the runtime's buffer.
fn shared_edits(declaration: &[Token]) -> Vec<Edit> {
    let has = |word: &str| declaration.iter().any(|t| t.0 == word);
    let dynamic = has("extern");
    let (mut edits, mut references) = (Vec::new(), String::new());
    for (at, token) in declaration.iter().enumerate() {
        let rest = &declaration[at + 1..];
        let replacement = match token.0 {
            "alignas" | "__attribute__" if dynamic || token.0 == "alignas" => {
                let attribute = &declaration[at..=at + group_length(rest)];
                edits.extend(attribute.iter().map(|t| (range(t), String::new())));
                continue;
            }
            "extern" => "typedef".into(),
            "__shared__" if dynamic => String::new(),
            "__shared__" if has("static") => SHARED.into(),
            "__shared__" => format!("static {SHARED}"),
            name if dynamic && is_name(token.0) && rest.first().is_some_and(|t| matches!(t.0, "[" | ";")) => {
                let alias = format!("kopt_type_of_{name}");
                references +=
                    &format!(" static {alias}& {name} = reinterpret_cast<{alias}&>(kopt_dynamic_shared);");
                alias
            }
            ";" if rest.is_empty() => format!(";{references}"),
            _ => continue,
        };
        edits.push((range(token), replacement));
    }
    edits
}

/// Adds `{}` to each declarator. Without it GCC guards an array of `half` with a flag, which is state.
fn empty_initializers(mut tokens: &[Token]) -> Vec<Edit> {
    let mut edits = Vec::new();
    while let [previous, next, ..] = tokens {
        tokens = &tokens[1..];
        match next.0 {
            "=" => break,
            "," | ";" if previous.0 != "}" => edits.push((next.1..next.1, "{}".into())),
            "(" | "[" | "{" | "<" => tokens = &tokens[group_length(tokens) - 1..],
            _ => {}
        }
        if next.0 == ";" {
            break;
        }
    }
    edits
}

/// The name in the function declaration that `tokens` begin within.
fn function_name<'a>(mut tokens: &[Token<'a>]) -> Option<&'a str> {
    loop {
        match tokens {
            [first, rest @ ..] if first.0 == "__attribute__" => tokens = &rest[group_length(rest)..],
            [name, next, ..] if is_name(name.0) && next.0 == "(" => return Some(name.0),
            // Before the name, an angle bracket can only open a return type such as `enable_if_t<...>`.
            [first, ..] if first.0 == "<" => tokens = &tokens[group_length(tokens)..],
            [first, rest @ ..] if !matches!(first.0, "{" | ";") => tokens = rest,
            _ => return None,
        }
    }
}

/// Whether the tokens after `asm` are `("" ::: "memory")` or the like, which holds no PTX.
fn is_compiler_barrier(tokens: &[Token]) -> bool {
    let statement = &tokens[..statement_length(tokens)];
    let quotes: Vec<usize> = statement.iter().filter(|t| t.0 == "\"").map(|t| t.1).collect();
    let has_operands = statement.iter().filter(|t| t.0 == "(").count() > 1;
    matches!(quotes[..], [open, close] | [open, close, _, _] if close == open + 1)
        && !has_operands
        && (quotes.len() == 2 || statement.iter().any(|t| t.0 == ":"))
}

fn check_launchable(kernel: &str, globals: &BTreeSet<&str>) -> Outcome<()> {
    let path = kernel.split('<').next().unwrap_or(kernel);
    let name = path.rsplit("::").next().unwrap_or(path).trim();
    if globals.contains(name) {
        return Ok(());
    }
    let hint = suggestion(name, globals);
    let reason =
        format!("the plan launches `{kernel}`, but the file has no __global__ function of that name{hint}");
    Err(Fault::kernel(Verdict::CompileError, reason))
}

/// `kernel.cu:LINE` for an offset into preprocessed text, by its line markers.
fn place(expanded: &str, offset: usize) -> String {
    let before = expanded.get(..offset).unwrap_or_default();
    let line = before.rsplit('\n').enumerate().find_map(|(distance, line)| {
        let marked: usize = line.strip_prefix("# ")?.split(' ').next()?.parse().ok()?;
        Some((marked + distance).saturating_sub(1))
    });
    format!("kernel.cu:{}", line.unwrap_or(1))
}
