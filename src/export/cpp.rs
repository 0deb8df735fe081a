//! Makes a kernel file fit to be compiled several times in one `.cu`, each time in a namespace of its own.

use indexmap::IndexSet;
use kopt_harness::spec::{
    Configuration, Dispatch, Plan, blank_comments, directive, fold_header, inline_header,
};
use serde_json::{Value, json};

/// Adds `includes`, and each variant's `defines`, `body`, `kernels` and `macros`.
pub(super) fn add_sources(values: &mut Value, plan: &Plan, dispatch: &Dispatch) {
    let source = fold_header(&plan.standalone(&Configuration::default()));
    let (mut includes, mut body, mut own_macros) = (IndexSet::new(), String::new(), Vec::new());
    let code = blank_comments(&source);
    for (line, code) in source.lines().zip(code.lines()) {
        let directive = directive(code).unwrap_or_default();
        match directive[..] {
            ["include", ..] => drop(includes.insert(line.trim())),
            ["pragma", "once"] => {}
            _ if line.trim_start().starts_with("// kopt:") => {}
            _ => body += &format!("{line}\n"),
        }
        own_macros.extend(if let ["define", name, ..] = directive[..] { Some(name) } else { None });
    }
    values["includes"] =
        inline_header(&includes.iter().map(|line| format!("{line}\n")).collect::<String>()).into();
    // C linkage would give every variant's kernel the same symbol.
    let body = body.replace("extern \"C\"", "extern \"C++\"");
    for (number, variant) in dispatch.variants.iter().enumerate() {
        let (defines, entry) = (&variant.configuration.macros, &mut values["variants"][number]);
        let macros: IndexSet<&str> =
            defines.iter().map(|(name, _)| name.as_str()).chain(own_macros.iter().copied()).collect();
        entry["body"] = variant.unit.max_registers.map_or(body.clone(), |most| capped(&body, most)).into();
        (entry["defines"], entry["macros"], entry["kernels"]) =
            (json!(defines), json!(macros), json!(variant.unit.kernels));
    }
}

/// What `--maxrregcount` does for a whole file. As there, a kernel's own bounds come first.
fn capped(source: &str, registers: u32) -> String {
    const MARK: &str = "__global__";
    let (code, mut capped) = (blank_comments(source), source.to_owned());
    for (at, _) in code.rmatch_indices(MARK) {
        let start = code[..at].rfind([';', '}']).unwrap_or(0);
        let declaration = &code[start..code[at..].find(['{', ';']).map_or(code.len(), |end| at + end)];
        if !declaration.contains("__launch_bounds__") && !declaration.contains("__maxnreg__") {
            capped.insert_str(at + MARK.len(), &format!(" __maxnreg__({registers})"));
        }
    }
    capped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_kernels_without_bounds_are_capped() {
        let source = "// é __global__\n__global__ void a() {}\n__launch_bounds__(64) __global__ void b() {}";
        assert_eq!(
            capped(source, 40),
            source.replace("__global__ void a", "__global__ __maxnreg__(40) void a")
        );
    }
}
