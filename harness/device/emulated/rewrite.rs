//! Rewrites what macros cannot: `__shared__`, `__constant__` and `__global__` in preprocessed source.
//!
//! No edit adds or removes a line, so the compiler's messages keep the author's line numbers.

use std::collections::BTreeSet;
use std::ops::Range;

use super::diagnose;
use crate::spec::{Fault, Outcome, Verdict, blank_comments, suggestion};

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

/// An identifier, a number or one character of punctuation.
#[derive(Clone, Copy)]
struct Token<'a> {
    text: &'a str,
    start: usize,
}

impl Token<'_> {
    fn range(self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    fn is_name(self) -> bool {
        self.text.starts_with(|c: char| c == '_' || c.is_alphabetic())
    }
}

type Edit = (Range<usize>, String);

pub(super) fn rewrite(expanded: &str, kernels: &[String]) -> Outcome<Source> {
    let blanked = blank_comments(expanded);
    let tokens = tokenize(&blanked);
    let mut source = Source::default();
    let (mut edits, mut globals) = (Vec::<Edit>::new(), BTreeSet::new());
    for (at, token) in tokens.iter().enumerate() {
        let names = || declaration(&tokens, at).iter().filter(|t| t.is_name()).map(|t| t.text.to_owned());
        match token.text {
            "__global__" => {
                globals.extend(function_name(&tokens[at + 1..]));
                edits.push((token.range(), GLOBAL.into()));
            }
            "__constant__" => {
                source.constant_names.extend(names());
                edits.push((token.range(), String::new()));
            }
            "__shared__" => {
                let declaration = declaration(&tokens, at);
                if !declaration.iter().any(|t| t.text == "extern") {
                    source.shared_names.extend(names());
                    edits.extend(empty_initializers(&tokens[at..]));
                }
                edits.extend(shared_edits(declaration));
            }
            "asm" | "__asm" | "__asm__" if is_compiler_barrier(&tokens[at + 1..]) => {}
            word => {
                if let Some(feature) = diagnose::unsupported_word(word) {
                    return Err(diagnose::unsupported(format!(
                        "{feature} ({})",
                        place(expanded, token.start)
                    )));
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

/// Skips directives, which by now are only line markers and pragmas.
fn tokenize(code: &str) -> Vec<Token<'_>> {
    let mut directive_end = 0;
    let is_code = |&(text, start): &(&str, usize)| {
        if text == "#" && start >= directive_end {
            directive_end = code[start..].find('\n').map_or(code.len(), |length| start + length);
        }
        start >= directive_end
    };
    crate::spec::tokens(code).filter(is_code).map(|(text, start)| Token { text, start }).collect()
}

/// The length of the shortest prefix that ends with `last` outside all brackets.
fn length_through(tokens: &[Token], last: &str) -> usize {
    let mut depth = 0;
    let end = tokens.iter().position(|token| {
        depth += i32::from(matches!(token.text, "(" | "[" | "{"))
            - i32::from(matches!(token.text, ")" | "]" | "}"));
        depth <= 0 && token.text == last
    });
    end.map_or(tokens.len(), |end| end + 1)
}

/// The declaration around `at`, with its semicolon.
fn declaration<'t, 'a>(tokens: &'t [Token<'a>], at: usize) -> &'t [Token<'a>] {
    let start = tokens[..at].iter().rposition(|t| matches!(t.text, ";" | "{" | "}")).map_or(0, |end| end + 1);
    &tokens[start..at + length_through(&tokens[at..], ";")]
}

/// A shared variable becomes a static. An `extern` one becomes a `typedef`, and then a reference of
/// that type to the runtime's buffer.
fn shared_edits(declaration: &[Token]) -> Vec<Edit> {
    let has = |word: &str| declaration.iter().any(|t| t.text == word);
    let dynamic = has("extern");
    let (mut edits, mut references) = (Vec::new(), String::new());
    for (at, token) in declaration.iter().enumerate() {
        let rest = &declaration[at + 1..];
        let replacement = match token.text {
            "alignas" | "__attribute__" if dynamic || token.text == "alignas" => {
                let attribute = &declaration[at..=at + length_through(rest, ")")];
                edits.extend(attribute.iter().map(|t| (t.range(), String::new())));
                continue;
            }
            "extern" => "typedef".into(),
            "__shared__" if dynamic => String::new(),
            "__shared__" if has("static") => SHARED.into(),
            "__shared__" => format!("static {SHARED}"),
            name if dynamic
                && token.is_name()
                && rest.first().is_some_and(|t| matches!(t.text, "[" | ";")) =>
            {
                let alias = format!("kopt_type_of_{name}");
                references +=
                    &format!(" static {alias}& {name} = reinterpret_cast<{alias}&>(kopt_dynamic_shared);");
                alias
            }
            ";" if rest.is_empty() => format!(";{references}"),
            _ => continue,
        };
        edits.push((token.range(), replacement));
    }
    edits
}

/// Adds `{}` to each declarator. Without it GCC guards an array of `half` with a flag, which is state.
fn empty_initializers(mut tokens: &[Token]) -> Vec<Edit> {
    let mut edits = Vec::new();
    while let [previous, next, ..] = tokens {
        tokens = &tokens[1..];
        match next.text {
            "=" => break,
            "," | ";" if previous.text != "}" => edits.push((next.start..next.start, "{}".into())),
            "(" => tokens = &tokens[length_through(tokens, ")") - 1..],
            "[" => tokens = &tokens[length_through(tokens, "]") - 1..],
            "{" => tokens = &tokens[length_through(tokens, "}") - 1..],
            "<" => tokens = &tokens[template_arguments_length(tokens) - 1..],
            _ => {}
        }
        if next.text == ";" {
            break;
        }
    }
    edits
}

/// The length of the `<...>` that `tokens` begin with.
fn template_arguments_length(tokens: &[Token]) -> usize {
    let (mut angles, mut parentheses) = (0, 0);
    let end = tokens.iter().position(|token| {
        parentheses += i32::from(token.text == "(") - i32::from(token.text == ")");
        if parentheses == 0 {
            angles += i32::from(token.text == "<") - i32::from(token.text == ">");
        }
        angles == 0 || token.text == ";"
    });
    end.map_or(tokens.len(), |end| end + 1)
}

/// The name in the function declaration that `tokens` begin within.
fn function_name<'a>(mut tokens: &[Token<'a>]) -> Option<&'a str> {
    loop {
        match tokens {
            [first, rest @ ..] if first.text == "__attribute__" => {
                tokens = &rest[length_through(rest, ")")..]
            }
            [name, next, ..] if name.is_name() && next.text == "(" => return Some(name.text),
            // Before the name, an angle bracket can only open a return type such as `enable_if_t<...>`.
            [first, ..] if first.text == "<" => tokens = &tokens[template_arguments_length(tokens)..],
            [first, rest @ ..] if !matches!(first.text, "{" | ";") => tokens = rest,
            _ => return None,
        }
    }
}

/// Whether the tokens after `asm` are `("" ::: "memory")` or the like, which holds no PTX.
fn is_compiler_barrier(tokens: &[Token]) -> bool {
    let statement = &tokens[..length_through(tokens, ";")];
    let quotes: Vec<usize> = statement.iter().filter(|t| t.text == "\"").map(|t| t.start).collect();
    let has_operands = statement.iter().filter(|t| t.text == "(").count() > 1;
    matches!(quotes[..], [open, close] | [open, close, _, _] if close == open + 1)
        && !has_operands
        && (quotes.len() == 2 || statement.iter().any(|t| t.text == ":"))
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
