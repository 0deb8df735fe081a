//! Parameters that need no model, for a kernel that declares none.

use regex_lite::Regex;

use crate::spec::{
    CARVEOUT_PARAMETER, Plan, REGISTERS_PARAMETER, blank_comments, is_triton, python_lines,
    without_python_comments, words,
};

const UNROLL_PARAMETER: &str = "KOPT_UNROLL";

/// The first value of each leaves the choice to the compiler or the driver.
const PARAMETERS: [(&str, &str); 3] = [
    (UNROLL_PARAMETER, "0, 2, 4, 8"),
    (REGISTERS_PARAMETER, "0, 32, 64, 128"),
    (CARVEOUT_PARAMETER, "-1, 0, 100"),
];

/// The first value of each is Triton's default.
const TRITON_PARAMETERS: [(&str, &str); 2] = [("NUM_WARPS", "4, 8, 2, 16, 1"), ("NUM_STAGES", "3, 2, 4, 1")];

/// The source with a `tune` line for each parameter that `wanted` accepts and that has something to act on.
pub(super) fn add(source: &str, wanted: impl Fn(&str) -> bool) -> String {
    if is_triton(source) {
        return add_to_triton(source, wanted);
    }
    let code = blank_comments(source);
    let loops = if wanted(UNROLL_PARAMETER) { innermost_loops(&code) } else { Vec::new() };
    let acts = |name: &str| match name {
        UNROLL_PARAMETER => !loops.is_empty(),
        REGISTERS_PARAMETER => !code.contains("__launch_bounds__"),
        _ => true,
    };
    let mut lines: String = PARAMETERS
        .iter()
        .filter(|(name, _)| wanted(name) && acts(name))
        .map(|(name, values)| format!("// kopt: tune {name} = {values}\n"))
        .collect();
    let (mut text, mut offset) = (String::new(), 0);
    for line in source.split_inclusive('\n') {
        if line
            .trim_start()
            .strip_prefix("//")
            .is_some_and(|comment| comment.trim_start().starts_with("kopt:"))
        {
            text += &std::mem::take(&mut lines);
        }
        if loops.contains(&offset) {
            // nvcc does not expand macros in this pragma, so each factor is spelt out.
            text += &format!(
                "#if {UNROLL_PARAMETER} == 2\n#pragma unroll 2\n#elif {UNROLL_PARAMETER} == 4\n#pragma unroll 4\n#elif {UNROLL_PARAMETER} == 8\n#pragma unroll 8\n#endif\n"
            );
        }
        text += line;
        offset += line.len();
    }
    text
}

/// A name that the plan already has is the author's choice, and only a loop has stages.
fn add_to_triton(source: &str, wanted: impl Fn(&str) -> bool) -> String {
    let (plan, has_loop) =
        (Plan::lines_of(source), words(&without_python_comments(source)).any(|word| word == "for"));
    let wanted = |name: &str| wanted(name) && (has_loop || name != "NUM_STAGES");
    let free =
        TRITON_PARAMETERS.iter().filter(|(name, _)| wanted(name) && words(&plan).all(|word| word != *name));
    let added: String = free.map(|(name, values)| format!("# kopt: tune {name} = {values}\n")).collect();
    let before =
        python_lines(source).take_while(|(line, is_code)| !is_code || Plan::lines_of(line).is_empty());
    let (head, tail) = source.split_at(before.map(|(line, _)| line.len()).sum());
    format!("{head}{added}{tail}")
}

/// The offsets of the lines that begin a `for` loop with no pragma of its own and no loop inside it.
fn innermost_loops(code: &str) -> Vec<usize> {
    let (Ok(starts), Ok(nested)) = (Regex::new(r"(?m)^[ \t]*for\s*\("), Regex::new(r"\b(for|while)\b"))
    else {
        return Vec::new();
    };
    let free = |start: usize| {
        let before = code[..start].trim_end();
        !before.ends_with('\\')
            && !before
                .lines()
                .next_back()
                .is_some_and(|line| line.trim_start().starts_with("#pragma") || line.contains("_Pragma"))
    };
    let innermost = starts
        .find_iter(code)
        .filter(|found| free(found.start()) && !nested.is_match(statement(&code[found.end()..])));
    innermost.map(|found| found.start()).collect()
}

/// From inside a loop's opening parenthesis to the end of its body.
fn statement(code: &str) -> &str {
    let mut depth = 1;
    let end = code.char_indices().find(|(_, c)| {
        depth += i32::from(matches!(c, '(' | '{')) - i32::from(matches!(c, ')' | '}'));
        depth <= 0 && matches!(c, ';' | '}')
    });
    &code[..end.map_or(code.len(), |(at, _)| at)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn triton_gets_the_options_that_its_plan_leaves_open() {
        let source =
            "import triton\n# kopt: let NUM_WARPS = 8\n@triton.jit\ndef k():\n  for i in range(2): pass\n";
        let expected = source.replace("# kopt:", "# kopt: tune NUM_STAGES = 3, 2, 4, 1\n# kopt:");
        assert_eq!((add(source, |_| true), add(source, |_| false)), (expected, source.into()));
    }

    #[test]
    fn only_free_innermost_loops_are_unrolled() {
        let source = "// Title\n// kopt: launch k<<<1, 1>>>()\nfor (;;) {\n  for (int i = 0; i < f(n); ++i) a();\n#pragma unroll\n  for (;;) b();\n}\n";
        let added = add(source, |name| name == UNROLL_PARAMETER);
        assert!(
            added.starts_with("// Title\n// kopt: tune KOPT_UNROLL = 0, 2, 4, 8\n// kopt: launch"),
            "{added}"
        );
        assert!(added.contains("#endif\n  for (int i") && added.matches("#endif").count() == 1, "{added}");
        assert_eq!(add(source, |_| false), source);
    }
}
