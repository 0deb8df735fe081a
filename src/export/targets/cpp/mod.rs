//! A header and a `.cu` file, for nvcc. Each variant of the kernel has a namespace of its own, or else a cubin.

mod device;
mod embedding;

use anyhow::Result;
use include_dir::include_dir;
use indexmap::IndexSet;
use kopt_harness::lang::Unit;
use kopt_harness::lang::cuda::{fold_header, implied_headers, inline_header_for};
use kopt_harness::spec::{Dispatch, Language, blank_comments, directive};
use serde_json::{Value, json};

use crate::export::exporter::{Exporter, Form, Writer};
use crate::export::module::Module;

pub(super) static WRITER: Writer = SOURCES;

pub(super) const SOURCES: Writer = Writer {
    language: Language::Cpp,
    cuda: Form::Source,
    triton: Form::Cubins,
    templates: include_dir!("$CARGO_MANIFEST_DIR/src/export/targets/cpp/templates"),
    test: ("test/check.cu", "check.cu"),
    folder: |_| String::new(),
    test_folder: |_, _| "test/".into(),
    add_module,
    add_package: embedding::add,
    add_script: None,
};

fn add_module(exporter: &mut Exporter, module: &Module, values: &mut Value) -> Result<()> {
    if module.images.is_empty() {
        add_sources(values, module.name, module.dispatch, module.units);
    }
    for (number, image) in module.images.iter().enumerate() {
        let line = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte},")));
        values["variants"][number]["cubin"] =
            Vec::from_iter(image.bytes.chunks(40).map(line)).join("\n").into();
    }
    let stem = format!("{}{}", module.folder, values["file"].as_str().unwrap_or_default());
    exporter.add(&format!("{stem}.h"), "launch.h", values)?;
    exporter.add(&format!("{stem}.cu"), "launch.cu", values)
}

/// Adds `headers`, and each variant's `body`, `kernels`, `tuned` macros and `macros` of any kind.
fn add_sources(values: &mut Value, name: &str, dispatch: &Dispatch, units: &[Unit]) {
    let (mut headers, mut has_blocks) = (IndexSet::new(), false);
    for (number, (variant, unit)) in dispatch.variants.iter().zip(units).enumerate() {
        // The text that kopt compiled, with the configuration's macros where it had them.
        let source = fold_header(&unit.source.text).replace(['\0', '\u{feff}'], " ");
        headers.extend(implied_headers(&source));
        // C linkage would give every variant's kernel the same symbol.
        let source = device::annotated(&source.replace("extern \"C\"", "extern \"C++\""));
        let source = unit.max_registers.map_or(source.clone(), |most| capped(&source, most));
        let code = blank_comments(&source);
        let macros = code.lines().filter_map(directive).filter_map(|words| match words[..] {
            ["define" | "undef", name, ..] => Some(name),
            _ => None,
        });
        let entry = &mut values["variants"][number];
        entry["body"] = enclosed(&source, &format!("{name}_variant{number}"), &mut has_blocks).into();
        entry["tuned"] = variant.configuration.macros.iter().map(|(name, _)| name.as_str()).collect();
        (entry["macros"], entry["kernels"]) = (json!(IndexSet::<_>::from_iter(macros)), json!(unit.kernels));
    }
    values["headers"] = json!(headers);
}

/// The source in a namespace that is left open. Each `#include` keeps its place among the macros and conditions,
/// and the namespace closes around it. `has_blocks` is whether the file surely holds `kopt.cuh` by now.
fn enclosed(source: &str, namespace: &str, has_blocks: &mut bool) -> String {
    let (code, open) = (blank_comments(source), format!("namespace {namespace} {{\n"));
    let (mut before, mut body) = (String::new(), open.clone());
    // The depth of braces now, and at each `#if` that is open.
    let (mut depth, mut conditions, mut continued) = (0, Vec::new(), false);
    for (line, code) in source.lines().zip(code.lines()) {
        let words = directive(code).filter(|_| !continued);
        let is_directive = continued || words.is_some();
        continued = is_directive && code.trim_end().ends_with('\\');
        match words.unwrap_or_default()[..] {
            ["include", ..] => {
                // A comment may go on past the line, so it stays behind.
                let start = code.find('#').unwrap_or(0);
                let (include, rest) = line[start..].split_at(code[start..].trim_end().len());
                let mut text = inline_header_for(&format!("{include}\n"), source);
                let is_blocks = text.trim_end() != include;
                if is_blocks && std::mem::replace(has_blocks, *has_blocks || conditions.is_empty()) {
                    text.clear();
                }
                body += &line[..start];
                match (depth, include.find(['<', '"'])) {
                    _ if text.is_empty() => {}
                    (0, _) | (_, None) => body += &format!("}}\n{text}{open}"),
                    // Other braces cannot be closed around it.
                    _ if is_blocks => before += &text,
                    (_, Some(at)) => {
                        before += &format!("#if __has_include({})\n{text}#endif\n", &include[at..])
                    }
                }
                body.extend((!rest.is_empty()).then(|| format!("{rest}\n")));
                continue;
            }
            ["pragma", "once"] | ["line", ..] => continue,
            ["if" | "ifdef" | "ifndef", ..] => conditions.push(depth),
            ["else" | "elif", ..] => depth = conditions.last().copied().unwrap_or(depth),
            ["endif", ..] => drop(conditions.pop()),
            _ if line.trim_start().starts_with("// kopt:") && !line.contains("*/") => continue,
            _ if is_directive => {}
            _ => depth = (depth + code.matches('{').count()).saturating_sub(code.matches('}').count()),
        }
        body += &format!("{line}\n");
    }
    before + &body.replace(&format!("{open}}}\n"), "")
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
