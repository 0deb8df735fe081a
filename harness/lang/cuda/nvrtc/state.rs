//! Refuses variables that would carry state from one call to the next.
//!
//! A cubin lists every variable in global memory, however it was declared, but not which are `const`.
//! The compiler is asked about those that it can name, and the source text settles the rest. The text
//! can mislead, so whatever is let through and used is handed to the card to check for writes.

use std::collections::HashMap;

use anyhow::{Context, Result};
use object::{Object, ObjectSection, ObjectSymbol};

use super::symbol::Name;
use crate::spec::{Fault, Outcome, Verdict, blank_comments};

/// CCCL alone leaves two thousand unused constants in a cubin.
const LIBRARIES: [&str; 8] =
    ["cooperative_groups", "cub", "cuda", "kopt", "kopt_detail", "nv", "nvcuda", "thrust"];

/// Each question is answered by an error, and NVRTC stops at a hundred errors.
const QUESTIONS_PER_PASS: usize = 30;

/// Compiles the source with this text appended, and returns the log.
type Ask<'a> = &'a dyn Fn(&str) -> Result<String>;

struct Variable<'a> {
    symbol: &'a str,
    name: Name<'a>,
    used: bool,
    from_toolkit: bool,
    /// Whether the source text shows it to be `const`.
    looks_const: bool,
}

/// The symbols of the constant data that the kernels read, if there is no writable data.
pub(super) fn constants(cubin: &[u8], ptx: &str, source: &str, ask: Ask) -> Outcome<Vec<String>> {
    let code = blank_comments(source);
    let (in_ptx, in_source) = (word_counts(ptx), word_counts(&code));
    let mut variables = Vec::new();
    for symbol in global_symbols(cubin)?.into_iter().filter(|symbol| !is_literal(symbol)) {
        let name = Name::of(symbol);
        // The first mention is the declaration.
        let used = in_ptx.get(symbol) != Some(&1);
        let written_here = in_source.contains_key(name.identifier);
        let reserved = name.root.starts_with("__") && !written_here;
        let from_toolkit = reserved || name.root == "std" || LIBRARIES.contains(&name.root);
        if used || !from_toolkit {
            let looks_const = written_here && is_declared_const(&code, name.identifier);
            if used || !looks_const {
                variables.push(Variable { symbol, name, used, from_toolkit, looks_const });
            }
        }
    }

    let (mut constants, mut writable) = (Vec::new(), Vec::new());
    for batch in variables.chunks(QUESTIONS_PER_PASS) {
        for (variable, answer) in batch.iter().zip(ask_if_const(batch, ask)?) {
            let Variable { symbol, name, used, from_toolkit, looks_const } = variable;
            match answer {
                None if *from_toolkit && !symbol.starts_with("_Z") => {}
                _ if answer.unwrap_or(*looks_const || *from_toolkit) => {
                    constants.extend(used.then(|| symbol.to_string()))
                }
                None if !used && !in_source.contains_key(name.identifier) => {}
                _ => writable.push(format!("`{}`", name.identifier)),
            }
        }
    }
    if writable.is_empty() {
        return Ok(constants);
    }
    writable.sort();
    writable.dedup();
    let reason = format!(
        "{} {} in writable device memory: no state survives a call; use `scratch`\n\
         help: add `// kopt: scratch TYPE name[COUNT]` and pass it in, or declare a table `const`",
        writable.join(", "),
        if writable.len() == 1 { "is" } else { "are" },
    );
    Err(Fault::kernel(Verdict::CompileError, reason))
}

pub(crate) fn global_symbols(cubin: &[u8]) -> Result<Vec<&str>> {
    let file = object::File::parse(cubin).context("the compiler made a cubin that kopt cannot read")?;
    let sections =
        file.sections().filter(|section| section.name().is_ok_and(|name| name.starts_with(".nv.global")));
    let sections: Vec<_> = sections.map(|section| Some(section.index())).collect();
    let symbols =
        file.symbols().filter(|symbol| symbol.size() > 0 && sections.contains(&symbol.section_index()));
    Ok(symbols.filter_map(|symbol| symbol.name().ok()).collect())
}

/// Strings, virtual tables, initialisers and the maths library's tables, which the compiler makes.
fn is_literal(symbol: &str) -> bool {
    let numbered = |prefix| symbol.strip_prefix(prefix).is_some_and(|rest| rest.parse::<u32>().is_ok());
    ["$str", "__cudart_i2opi_f", "__cudart_i2opi_d", "__cudart_sin_cos_coeffs"].contains(&symbol)
        || ["$str$", "__unnamed_"].into_iter().any(numbered)
        || symbol.starts_with("_ZTV")
        || symbol.starts_with("__const_$")
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

fn word_counts(text: &str) -> HashMap<&str, usize> {
    let mut counts = HashMap::new();
    text.split(|c| !is_word(c)).for_each(|word| *counts.entry(word).or_default() += 1);
    counts
}

/// One of two assertions fails for each variable that can be named, which also ends the compilation
/// before its slow part.
fn ask_if_const(variables: &[Variable], ask: Ask) -> Result<Vec<Option<bool>>> {
    let mut questions = String::new();
    for (index, variable) in variables.iter().enumerate() {
        let Some(path) = &variable.name.path else { continue };
        questions.extend(path.iter().map(|part| format!("#undef {part}\n")));
        let test = format!("__kopt_is_const<decltype(::{})>::__value", path.join("::"));
        questions += &format!("static_assert(!{test}, \"const {index}\");\n");
        questions += &format!("static_assert({test}, \"writable {index}\");\n");
    }
    let log = if questions.is_empty() { String::new() } else { ask(&questions)? };
    let says = |answer: &str, index: usize| log.contains(&format!("failed with \"{answer} {index}\""));
    let answer = |index| Some(says("const", index)).filter(|is_const| *is_const != says("writable", index));
    Ok((0..variables.len()).map(answer).collect())
}

/// Whether the source declares `identifier` as a constant, and never as a writable `static` or
/// `__device__` variable.
fn is_declared_const(code: &str, identifier: &str) -> bool {
    let mut found = false;
    for (at, _) in code.match_indices(identifier) {
        let (before, after) = (&code[..at], &code[at + identifier.len()..]);
        if before.ends_with(is_word) || !after.trim_start().starts_with(['[', '=', ';', ',', '{', '(']) {
            continue;
        }
        let Some(head) = declaration_head(before) else { continue };
        let has = |text: &str, word: &str| text.split(|c| !is_word(c)).any(|other| other == word);
        // In `const float* p`, only what `p` points to is constant.
        if has(&head, "constexpr") || head.rsplit('*').next().is_some_and(|last| has(last, "const")) {
            found = true;
        } else if ["static", "__device__", "__managed__"].iter().any(|word| has(&head, word))
            && !has(&head, "__shared__")
        {
            return false;
        }
    }
    found
}

/// The specifiers that apply to a name declared right after `before`. `None` within an initialiser
/// or brackets, where the name is only used.
fn declaration_head(before: &str) -> Option<String> {
    let mut outside = Vec::new();
    let mut depth = 0;
    for c in before.chars().rev() {
        match c {
            ';' => break,
            // A brace that ends an earlier declarator's initialiser is followed by a comma.
            '}' if depth == 0 && outside.iter().rfind(|c: &&char| !c.is_whitespace()) != Some(&',') => break,
            '{' if depth == 0 => break,
            '(' | '[' if depth == 0 => return None,
            ')' | ']' | '}' => depth += 1,
            '(' | '[' | '{' => depth -= 1,
            _ if depth == 0 => outside.push(c),
            _ => {}
        }
    }
    let statement: String = outside.into_iter().rev().collect();
    let statement = statement
        .rsplit_once("template")
        .map_or(statement.as_str(), |(_, rest)| rest.split_once('>').map_or(rest, |(_, rest)| rest));
    let own = statement.rsplit(',').next()?;
    (!own.contains('=')).then(|| statement.split('=').next().unwrap_or_default().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_tells_constants_from_variables() {
        let cases = [
            ("void f() { static const float t[2] = {1, 2}; return t[0]; }", true),
            ("static constexpr int a[1] = {1}, b = f(1, 2), t = 3;", true),
            ("template <int N = 4> constexpr int t = N;", true),
            ("static const char* const t = p;", true),
            ("static const char* t = p;", false),
            ("static int t; const int copy = t;", false),
            ("void f(const int t) {} void g() { static int t; }", false),
            ("void f() { const int t = 1; } void g() { static int t = 0; }", false),
        ];
        for (code, expected) in cases {
            assert_eq!(is_declared_const(code, "t"), expected, "{code}");
        }
    }
}
