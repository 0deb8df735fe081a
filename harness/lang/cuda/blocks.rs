//! Moves `kopt.cuh` into a source and out of it again.

use std::ops::Range;

use crate::spec::{blank_comments, words};
use crate::support::blob;

/// The header, and then the files that it includes, which hold the namespace `products`.
pub(crate) const FILES: [(&str, &str); 4] = [
    ("kopt.cuh", include_str!("include/kopt.cuh")),
    ("kopt_products.cuh", include_str!("include/kopt_products.cuh")),
    ("kopt_products_hopper.cuh", include_str!("include/kopt_products_hopper.cuh")),
    ("kopt_convolution.cuh", include_str!("include/kopt_convolution.cuh")),
];

const INCLUDE: &str = "#include <kopt.cuh>\n";
const BEGIN: &str = "// ======== A copy of kopt.cuh begins. The kernel follows it. ========\n";
const END: &str = "// ======== The copy of kopt.cuh ends. ========\n";

/// Where the first copy lies, with its markers.
pub(super) fn copy_in(text: &str) -> Option<Range<usize>> {
    let start = text.find(BEGIN)?;
    Some(start..start + text[start..].find(END)? + END.len())
}

/// The hash of the first copy, with its markers.
pub fn hash_of_header(text: &str) -> Option<String> {
    copy_in(text).map(|copy| blob::hash(text[copy].as_bytes()))
}

/// Other kernels are kept from that namespace, since their own macros, such as `ROWS`, would break it.
pub(crate) fn uses_products(kernel: &str) -> bool {
    words(&blank_comments(&fold_header(kernel))).any(|word| word == "products")
}

fn copy_for(kernel: &str) -> String {
    let ([(_, header), parts @ ..], uses_parts) = (FILES, uses_products(kernel));
    let mut copy = [BEGIN, header, END].concat().replace("\r\n", "\n");
    for (name, text) in parts {
        let text = if uses_parts { format!("\n{}", text.replace("\r\n", "\n")) } else { String::new() };
        copy = copy.replace(&format!("#include <{name}>\n"), &text);
    }
    copy
}

pub fn inline_header(source: &str) -> String {
    inline_header_for(source, source)
}

/// `source` is some lines of `kernel`, which decides what the copy holds.
pub fn inline_header_for(source: &str, kernel: &str) -> String {
    let code = blank_comments(source);
    let is_include = |line: &str, code: &str| {
        let line: String = line.split_whitespace().collect();
        code.contains('#')
            && ["#include<kopt.cuh>", "#include\"kopt.cuh\""].iter().any(|form| line.starts_with(form))
    };
    let copy = copy_for(kernel);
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
    fn a_copy_needs_no_other_file_and_holds_the_products_only_for_a_kernel_that_uses_them() {
        for (line, used) in [("using namespace kopt::products;", true), ("// sums of products", false)] {
            let copy = inline_header(&format!("{INCLUDE}{line}\n"));
            assert!(FILES.iter().all(|(name, _)| !copy.contains(&format!("#include <{name}>"))));
            assert_eq!(
                ["Portable {", "Hopper {", "Convolution {"].map(|part| copy.contains(part)),
                [used; 3]
            );
        }
    }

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
