//! Moves `kopt.cuh` into a source and out of it again.

use std::ops::Range;

use crate::spec::blank_comments;

pub(crate) const HEADER: &str = include_str!("include/kopt.cuh");

const INCLUDE: &str = "#include <kopt.cuh>\n";
const BEGIN: &str = "// ======== A copy of kopt.cuh begins. The kernel follows it. ========\n";
const END: &str = "// ======== The copy of kopt.cuh ends. ========\n";

/// Where the first copy lies, with its markers.
pub(super) fn copy_in(text: &str) -> Option<Range<usize>> {
    let start = text.find(BEGIN)?;
    Some(start..start + text[start..].find(END)? + END.len())
}

pub fn inline_header(source: &str) -> String {
    let code = blank_comments(source);
    let is_include = |line: &str, code: &str| {
        let line: String = line.split_whitespace().collect();
        code.contains('#')
            && ["#include<kopt.cuh>", "#include\"kopt.cuh\""].iter().any(|form| line.starts_with(form))
    };
    let copy = [BEGIN, &HEADER.replace("\r\n", "\n"), END].concat();
    let lines = source.split_inclusive('\n').zip(code.split_inclusive('\n'));
    lines.map(|(line, code)| if is_include(line, code) { &copy } else { line }).collect()
}

/// The text with an `#include` in place of each copy of the header.
pub fn fold_header(text: &str) -> String {
    let mut text = text.to_owned();
    while let Some(copy) = copy_in(&text) {
        text.replace_range(copy, INCLUDE);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{DeviceInfo, Plan, Scalars};

    #[test]
    fn the_header_is_copied_in_once_and_stays_clear_of_the_macros() {
        let source = "// kopt: tune T = 8\n// kopt: launch k<<<1, T>>>()\n#include <kopt.cuh>\nint v[T];\n";
        let parse = |source: &str| Plan::parse(source, &"void f(float* y)".parse().unwrap()).unwrap();
        let plan = parse(source);
        let configuration = plan.resolve(&Scalars::new(), &DeviceInfo::emulator()).unwrap().configuration;
        let standalone = plan.standalone(&configuration);
        assert!(!standalone.contains("#include <kopt.cuh>") && standalone.contains("namespace kopt"));
        assert_eq!(
            fold_header(&standalone),
            source.replace("int v", "#ifndef T\n#define T 8\n#endif\nint v")
        );

        let again = parse(&standalone);
        assert_eq!(again.standalone(&configuration), standalone);
        assert!(again.source_for(&configuration).contains("ends. ========\n#define T 8\n"));
    }
}
