//! Refuses source that would make a compiler open a file outside its include folders.
//!
//! Compilers quote what they read in their logs, and logs go to the model. NVRTC has no option that
//! stops it from opening an absolute or `..` path, and [`crate::support::confine`] is not available everywhere.
//!
//! Compilers disagree about where raw strings, comments and spliced lines end, so this does not try to
//! lex as they do. It checks everything that *could* be a directive, even inside a block comment.

use crate::spec::{Rejection, Verdict};

const INCLUDE_RULE: &str =
    "a header must be named in place by a relative path without `..`, as in <cuda_fp16.h>";

/// Text that has no use in a kernel but to hide a directive or to read a file.
const FORBIDDEN: [&str; 7] =
    ["??=", "??/", ".incbin", "__has_embed", "__has_include_next", "include_alias", "pch_preprocess"];

pub fn screen(source: &str) -> Result<(), Rejection> {
    let (text, line_starts) = splice(source);
    let refuse = |at: usize, why: &str| {
        let line: String = text[at..].chars().take_while(|c| !"\r\n".contains(*c)).take(100).collect();
        let reason = format!("`{}` is refused: {why}\nhelp: keep the kernel in one file", line.trim());
        Err(Rejection::new(Verdict::CompileError, reason))
    };
    let comment_ends = text.match_indices("*/").map(|(at, _)| at + 2);
    for at in line_starts.into_iter().chain(comment_ends) {
        if let Some(why) = directive_fault(&text[at..]) {
            return refuse(at, why);
        }
    }
    if let Some(at) = FORBIDDEN.iter().find_map(|word| text.find(word)) {
        return refuse(at, "it can make the compiler read other files");
    }
    for (at, word) in text.match_indices("__has_include") {
        let rest = skip_blanks(&text[at + word.len()..]);
        let only_tests_support = rest.is_empty() || rest.starts_with([')', '\r', '\n', '&']);
        if !only_tests_support && !rest.strip_prefix('(').is_some_and(names_a_plain_header) {
            return refuse(at, INCLUDE_RULE);
        }
    }
    Ok(())
}

/// Joins lines that end in a backslash, and gives the offset at which each original line now starts.
fn splice(source: &str) -> (String, Vec<usize>) {
    let mut text = String::with_capacity(source.len());
    let mut line_starts = Vec::new();
    for line in source.replace("\r\n", "\n").split_inclusive(['\n', '\r']) {
        line_starts.push(text.len());
        text += line.trim_end_matches(|c: char| c <= ' ').strip_suffix('\\').unwrap_or(line);
    }
    (text, line_starts)
}

/// Skips whatever some compiler might take for a space, such as a form feed or a byte order mark.
fn skip_blanks(text: &str) -> &str {
    text.trim_start_matches(|c: char| !c.is_ascii_graphic() && c != '\n' && c != '\r')
}

fn directive_fault(line: &str) -> Option<&'static str> {
    let line = skip_blanks(line);
    let body = skip_blanks(line.strip_prefix('#').or_else(|| line.strip_prefix("%:"))?);
    let rest = body.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '_');
    match &body[..body.len() - rest.len()] {
        "include" => (!names_a_plain_header(rest)).then_some(INCLUDE_RULE),
        "include_next" | "import" | "embed" | "using" => Some("only `#include` may name a file"),
        "" if rest.starts_with("/*") => Some("a comment may not stand between `#` and its directive"),
        "" if !rest.starts_with(|c: char| c.is_ascii_digit()) => None,
        "" | "line" => (!stays_in_the_kernel(rest)).then_some("a line marker may only name \"kernel.cu\""),
        "pragma" => {
            let operands = rest.lines().next().unwrap_or_default();
            (operands.contains("GCC") && operands.contains("dependency")).then_some("it names another file")
        }
        _ => None,
    }
}

fn names_a_plain_header(operand: &str) -> bool {
    let operand = skip_blanks(operand);
    let delimited = |open, close| Some(operand.strip_prefix(open)?.split_once(close)?.0);
    delimited('<', '>').or_else(|| delimited('"', '"')).is_some_and(|path| {
        path.chars().all(|c| c.is_ascii_alphanumeric() || "_-+./".contains(c))
            && !path.starts_with('/')
            && !path.contains("..")
    })
}

fn stays_in_the_kernel(operands: &str) -> bool {
    let operands = skip_blanks(operands);
    let file = skip_blanks(operands.trim_start_matches(|c: char| c.is_ascii_digit()));
    let rest = skip_blanks(file.strip_prefix("\"kernel.cu\"").unwrap_or(file));
    rest.is_empty() || rest.starts_with('\n') || rest.starts_with("//")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_directives_pass() {
        let source = "#include <cuda/std/array> // x\r\n  #  include \"mma.h\"\n\
                      #line 7 \"kernel.cu\"\n#line 9\n\
                      // #include \"../old.h\"\n#define NAME(x) \\\n #x\n#\n#pragma unroll // no dependency\n\
                      #if defined(__has_include) && __has_include(<cuda_fp8.h>)\n#endif";
        assert_eq!(screen(source), Ok(()));
    }

    #[test]
    fn every_way_to_name_another_file_is_refused() {
        let sources = [
            "#include \"/s\"",
            "#include <a/../../s>",
            "#include <C:\\s>",
            "#define P \"/s\"\n#include P",
            "#inc\\\nlude \"/s\"",
            "#inc\\ \r\nlude \"/s\"",
            "#include <.\\\n./s>",
            "// x \\ \n#include \"/s\"",
            "%:include \"/s\"",
            "%\\\n:include \"/s\"",
            "??=include \"/s\"",
            "\u{feff}\x0c#\0include \"/s\"",
            "int a;\r#include \"/s\"",
            "/* a\n*\\\n/ #include \"/s\"",
            "#/*\n*/include \"/s\"",
            "#include /* <a> */ \"/s\"",
            "auto r = R\"(\" /*)\";\n#include \"/s\"\n// */",
            "#include_next <s>",
            "#import \"s\"",
            "#embed \"s\"",
            "#line 1 \"/s\"",
            "#line 1 FILE",
            "#line 1 /*\n*/ \"/s\"",
            "# 1 \"/s\"",
            "#if __has_include(\"/s\")",
            "#define HAS __has_include /**/ (\"/s\")",
            "#pragma GCC dependency \"/s\"",
            "asm(\".incbin \\\"/s\\\"\");",
        ];
        for source in sources {
            assert_eq!(screen(source).map_err(|r| r.verdict), Err(Verdict::CompileError), "{source:?}");
        }
    }
}
