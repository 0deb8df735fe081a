//! Cuts an imported file down to what its plan launches, and gives the plan those kernels' own configurations.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use crate::lang::TRITON;
use crate::spec::{Plan, comma_separated, parenthesized, python_lines, words};

/// Starts a line of the user's Python.
const HOST: &str = "# host:";
/// Starts a statement that joins the plan if that launches the kernel below.
const OWN: &str = "# own: ";

/// A `@triton.jit` function, and the statements above it.
#[derive(Default)]
struct Function<'a> {
    statements: Vec<&'a str>,
    text: String,
}

impl Function<'_> {
    fn name(&self) -> &str {
        words(&self.text).skip_while(|word| *word != "def").nth(1).unwrap_or_default()
    }
}

/// Each kernel that the plan launches, with the fewest arguments that it is given.
pub(super) fn launched(source: &str) -> IndexMap<String, usize> {
    let mut found = IndexMap::<String, usize>::new();
    for (head, rest) in Plan::lines_of(source).lines().filter_map(|line| line.split_once("<<<")) {
        let arguments = rest.split_once(">>>").and_then(|(_, rest)| parenthesized(rest));
        let count = arguments.map_or(usize::MAX, |(inside, _)| comma_separated(inside).len());
        let least = found.entry(words(head).last().unwrap_or_default().into()).or_insert(count);
        *least = count.min(*least);
    }
    found
}

/// With a plan that names none of the kernels, all stay, and the compiler says what is wrong.
pub fn narrow_to_plan(source: &str) -> String {
    let (mut head, mut functions, mut statements) = (String::new(), Vec::<Function>::new(), Vec::new());
    for (line, is_code) in python_lines(source) {
        let line = line.trim_end_matches(['\r', '\n']);
        if is_code && (line.starts_with(HOST) || !Plan::lines_of(line).is_empty()) {
            continue;
        }
        if let Some(statement) = line.strip_prefix(OWN).filter(|_| is_code) {
            statements.push(statement);
            continue;
        }
        if is_code && line.starts_with("@triton.jit") {
            functions.push(Function { statements: std::mem::take(&mut statements), text: String::new() });
        }
        functions.last_mut().map_or(&mut head, |function| &mut function.text).extend([line, "\n"]);
    }

    let (launched, plan) = (launched(source), Plan::lines_of(source).replace("// kopt:", "# kopt:"));
    let is_launched = |function: &Function| launched.contains_key(function.name());
    let mut kept =
        IndexSet::<usize>::from_iter((0..functions.len()).filter(|at| is_launched(&functions[*at])));
    let mut next = 0;
    while let Some(&at) = kept.get_index(next) {
        let code = (TRITON.without_comments)(&functions[at].text);
        let named = HashSet::<&str>::from_iter(words(&code));
        kept.extend((0..functions.len()).filter(|other| named.contains(functions[*other].name())));
        next += 1;
    }

    let own = own_statements(functions.iter().filter(|function| is_launched(function)), &plan);
    let texts = functions.iter().enumerate().filter(|(at, _)| kept.is_empty() || kept.contains(at));
    let texts = Vec::from_iter(texts.map(|(_, function)| function.text.trim_end()));
    format!("{own}{plan}\n{}\n\n\n{}\n", head.trim_matches('\n'), texts.join("\n\n\n"))
}

/// A name that the plan defines keeps that meaning, so a statement that has such a name is dropped.
fn own_statements<'a>(kernels: impl Iterator<Item = &'a Function<'a>>, plan: &'a str) -> String {
    let defined = |line: &'a str| match words(line).skip(1).collect::<Vec<_>>()[..] {
        ["tune" | "let", name, ..] => Some(name),
        _ => None,
    };
    let taken = HashSet::<&str>::from_iter(plan.lines().filter_map(defined));
    let statements = kernels.flat_map(|kernel| &kernel.statements);
    let free = statements.filter(|statement| !words(statement).any(|word| taken.contains(word)));
    free.map(|statement| format!("# kopt: {statement}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "import triton\n\n\n@triton.jit\ndef helper(x):\n    return x\n\n\n\
        # host: @triton.autotune(...)\n# own: tune A = 1, 2\n# own: tune NUM_WARPS = 4, 8\n\
        # own: require A == 1 || NUM_WARPS == 8\n@triton.jit\ndef one(x):\n    helper(x)\n\n\n\
        # own: tune B = 3\n# own: tune NUM_WARPS_2 = 2\n@triton.jit\ndef two(x):\n    pass  # not helper\n\n\n\
        # host: one[grid](x)\n";

    #[test]
    fn a_plan_keeps_what_it_launches_with_those_kernels_configurations() {
        let cases = [
            ("launch one<<<1>>>(x)", "helper one", "tune A, tune NUM_WARPS, require A, launch one"),
            ("launch two<<<1>>>(x)", "two", "tune B, tune NUM_WARPS_2, launch two"),
            ("let NUM_WARPS = 1;launch one<<<1>>>(x)", "helper one", "tune A, let NUM_WARPS, launch one"),
            (
                "launch one<<<1>>>(x);backward two<<<1>>>(x)",
                "helper one two",
                "tune A, tune NUM_WARPS, require A, tune B, tune NUM_WARPS_2, launch one, backward two",
            ),
            ("launch three<<<1>>>(x)", "helper one two", "launch three"),
        ];
        for (plan, functions, statements) in cases {
            let plan: String = plan.split(';').map(|line| format!("# kopt: {line}\n")).collect();
            let text = narrow_to_plan(&format!("{FILE}{plan}"));
            let defined = text.lines().filter_map(|line| words(line.strip_prefix("def ")?).next());
            assert_eq!(Vec::from_iter(defined).join(" "), functions);
            let lines = text.lines().filter_map(|line| line.strip_prefix("# kopt: "));
            let starts = lines.map(|line| Vec::from_iter(words(line).take(2)).join(" "));
            assert_eq!(Vec::from_iter(starts).join(", "), statements);
            assert!(!text.contains(HOST) && !text.contains(OWN), "{text}");
            assert_eq!(narrow_to_plan(&text), text);
        }
    }
}
