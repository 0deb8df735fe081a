//! Puts a plan's macros into its source.

use super::blocks;
use crate::spec::{Configuration, Plan, blank_comments, directive, guards, words};

/// Headers that kopt's compilers supply unasked and nvcc does not, with the names that call for them.
const IMPLIED_HEADERS: [(&str, &str); 7] = [
    ("cstdint", "int8_t uint8_t int16_t uint16_t int32_t uint32_t int64_t uint64_t uintptr_t"),
    ("cfloat", "FLT_MAX FLT_MIN FLT_EPSILON DBL_MAX DBL_MIN DBL_EPSILON"),
    ("cstdio", "printf"),
    ("cuda.h", "CUtensorMap"),
    ("cuda_fp16.h", "__half __half2 half2"),
    ("cuda_bf16.h", "__nv_bfloat16 __nv_bfloat162 nv_bfloat16"),
    ("cuda_fp8.h", "__nv_fp8_e4m3 __nv_fp8_e5m2"),
];

/// Messages keep the author's line numbers. Picks are blanked, so that they do not hide a compile from the cache.
pub(super) fn configured(plan: &Plan, configuration: &Configuration) -> String {
    let blanked = |text: &str| {
        text.split_inclusive('\n')
            .map(|line| if Plan::is_pick(line) { "\n" } else { line })
            .collect::<String>()
    };
    let (head, tail) = split_at_macros(plan);
    let (head, tail) = (blanked(head), blanked(tail));
    let defines: String = configuration
        .macros
        .iter()
        .map(|(name, value)| format!("#define {name} {}\n", literal(*value)))
        .collect();
    format!(
        "#line 1 \"kernel.cu\"\n{head}{defines}#line {} \"kernel.cu\"\n{tail}\n",
        head.lines().count() + 1
    )
}

/// The source with whatever plain nvcc would miss: headers, and a default for each macro.
pub(super) fn standalone(plan: &Plan, configuration: &Configuration) -> String {
    let code = blank_comments(&blocks::fold_header(&plan.source));
    let used: std::collections::HashSet<&str> = words(&code).collect();
    let mut added = String::new();
    for (header, names) in IMPLIED_HEADERS {
        let by_alias = header == "cuda_fp16.h" && ["half*", "half *"].iter().any(|form| code.contains(form));
        if (by_alias || words(names).any(|name| used.contains(name)))
            && !plan.source.contains(&format!("<{header}>"))
        {
            added += &format!("#include <{header}>\n");
        }
    }
    for (name, value) in configuration.macros.iter().filter(|(name, _)| !guards(&code, name)) {
        added += &format!("#ifndef {name}\n#define {name} {}\n#endif\n", literal(*value));
    }
    let (head, tail) = split_at_macros(plan);
    blocks::inline_header(&format!("{head}{added}{tail}"))
}

/// Macros follow the leading includes, because names such as `T` and `N` break CUDA's headers,
/// but come before any directive that uses them.
fn split_at_macros(plan: &Plan) -> (&str, &str) {
    let mut code = blank_comments(&plan.source);
    // A copy of kopt.cuh counts as the include that it stands for.
    if let Some(copy) = blocks::copy_in(&plan.source) {
        let lines = plan.source[copy.clone()].split_inclusive('\n');
        let includes: String = lines
            .map(|line| format!("{:1$}\n", if line.len() > 8 { "#include" } else { "" }, line.len() - 1))
            .collect();
        code.replace_range(copy, &includes);
    }
    let (mut split, mut end, mut depth) = (0, 0, 0usize);
    let (mut included, mut continued, mut in_header) = (false, false, true);
    for (line, original) in code.split_inclusive('\n').zip(plan.source.split_inclusive('\n')) {
        let found = directive(line);
        let blank = line.trim().is_empty();
        if !(blank || continued || found.is_some()) || !line.ends_with('\n') {
            break;
        }
        match found.as_deref().unwrap_or_default() {
            ["include", ..] => included = true,
            _ if words(line).any(|word| plan.is_macro(word)) => break,
            ["if" | "ifdef" | "ifndef", ..] => depth += 1,
            ["endif", ..] => depth = depth.saturating_sub(1),
            _ => {}
        }
        end += line.len();
        continued = line.trim_end().ends_with('\\');
        in_header &= original.trim_start().starts_with("//") && !original.trim_end().ends_with('\\');
        let before = &plan.source[..end];
        let in_comment = original.contains("/*") && before.rfind("/*") > before.rfind("*/");
        if in_header || (included && depth == 0 && !continued && !in_comment && !blank) {
            (split, included) = (end, false);
        }
    }
    plan.source.split_at(split)
}

fn literal(value: i64) -> String {
    if value < 0 { format!("({value})") } else { value.to_string() }
}
