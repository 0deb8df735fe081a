//! As much of a Triton file as a plan must know, read without Python. The compiler reads the rest.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::scan::{blank_comments, comma_separated, parenthesized};

static COMMENT_OR_STRING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"#[^\n]*|(?s:"""(?:\\.|[^\\])*?"""|'''(?:\\.|[^\\])*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')"#,
    )
});
static JIT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^[ \t]*@[ \t]*(\w+\.)?jit\s*(\(|$)"));
static DEFINITION: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^def[ \t]+(\w+)"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}

pub fn without_python_comments(source: &str) -> String {
    let kept =
        |found: &regex_lite::Captures| if found[0].starts_with('#') { "" } else { &found[0] }.to_owned();
    COMMENT_OR_STRING.replace_all(source, kept).into()
}

/// Each line with its ending, and whether it starts as code, and not inside a string.
pub fn python_lines(source: &str) -> impl Iterator<Item = (&str, bool)> {
    let (mut quoted, mut end) = (COMMENT_OR_STRING.find_iter(source).peekable(), 0);
    source.split_inclusive('\n').map(move |line| {
        let start = end;
        end += line.len();
        while quoted.next_if(|found| found.end() <= start).is_some() {}
        (line, quoted.peek().is_none_or(|found| found.start() >= start))
    })
}

/// With no comments, and only the words of its strings, since an annotation may be one.
fn code_of(source: &str) -> String {
    let words = |found: &regex_lite::Captures| match found[0].starts_with('#') {
        true => String::new(),
        false => found[0].replace(|c: char| !c.is_alphanumeric(), " "),
    };
    COMMENT_OR_STRING.replace_all(source, words).into()
}

/// Whether a file has a `@triton.jit` function. A CUDA file that quotes one in a comment does not.
pub fn is_triton(source: &str) -> bool {
    let quotes_it = || {
        let cuda = blank_comments(source);
        cuda.contains("__global__") && !JIT.is_match(&cuda)
    };
    source.contains("triton") && source.contains('@') && JIT.is_match(&code_of(source)) && !quotes_it()
}

#[derive(Debug, Clone, PartialEq)]
pub struct JitParameter {
    pub name: String,
    pub is_constexpr: bool,
    pub has_default: bool,
}

/// Each function at the file's top level, with its parameters unless their parenthesis is never closed.
pub fn python_functions(source: &str) -> Vec<(String, Option<Vec<JitParameter>>)> {
    let code = code_of(source).replace('[', "(").replace(']', ")");
    let parameter = |text: &str| {
        let (declared, default) = text.split_once('=').map_or((text, false), |(left, _)| (left, true));
        let (name, annotation) = declared.split_once(':').unwrap_or((declared, ""));
        JitParameter {
            name: name.trim().into(),
            is_constexpr: annotation.contains("constexpr"),
            has_default: default,
        }
    };
    let function = |found: regex_lite::Captures| {
        let name = found.get(1)?;
        let listed = parenthesized(&code[name.end()..]).map(|(inside, _)| comma_separated(inside));
        let parameters =
            listed.map(|all| all.into_iter().filter(|text| !text.is_empty()).map(parameter).collect());
        Some((name.as_str().into(), parameters))
    };
    DEFINITION.captures_iter(&code).filter_map(function).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_decorator_in_python_code_makes_a_file_triton() {
        let cases = [
            ("import triton\n@triton.jit\ndef k(x): pass", true),
            ("import triton\r\n@triton.jit\r\ndef k(x): pass\r\n", true),
            ("from triton import jit\n@jit(noinline=True)  # like __global__\ndef k(x): pass", true),
            ("import triton\n'''\n@triton.jit\ndef k(x): pass\n'''", false),
            ("import torch  # no triton\n@torch.jit.script\ndef f(x): pass", false),
            ("/* From:\n@triton.jit\ndef k(x): pass\n*/\n__global__ void k() {}", false),
        ];
        for (source, expected) in cases {
            assert_eq!(is_triton(source), expected, "{source}");
        }
    }

    #[test]
    fn parameters_are_read_past_comments_strings_and_defaults() {
        let source = "def k(\n  x,  # no constexpr, this one)\n  B: 'tl.constexpr',\n  A: tl.constexpr = \"a,)\", S=[1, 2],\n): pass\ndef open(x";
        let [(_, Some(found)), (_, None)] = &python_functions(source)[..] else { panic!() };
        let read =
            Vec::from_iter(found.iter().map(|each| (&*each.name, each.is_constexpr, each.has_default)));
        assert_eq!(read, [("x", false, false), ("B", true, false), ("A", true, true), ("S", false, true)]);
    }
}
