//! The package's launcher, its cubins and the reference in one Python file, which is KernelBench's form of a solution.

mod static_check;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexMap;
use kopt_harness::spec::words;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{PACKAGE, list, text};
use crate::export::exporter::{Exporter, Form, Writer};
use crate::export::module::Module;

const FILE: &str = "model_new.py";
const FOLDER: &str = "package/";
/// The modules that check and launch, each after those that it imports. None of them can call the reference.
const MODULES: &str =
    "_source _spec _arithmetic _workload _kernels _driver _layout _known _launch _sizing _plan _run";
const UNCHECKED_RULE: &str = "KernelBench's tolerance is not kopt's, and this run was not held to it; \
    to check it, start a run with --from and --allclose 1e-4";

pub(in crate::export::targets) static WRITER: Writer = Writer {
    folder: |_| FOLDER.into(),
    triton: Form::Cubins,
    add_module,
    add_package: fold_into_one_file,
    ..PACKAGE
};

fn add_module(exporter: &mut Exporter, module: &Module, values: &mut Value) -> Result<()> {
    ensure!(
        exporter.problem.call.as_ref().is_some_and(|call| call.is_module),
        "KernelBench's `ModelNew` replaces a module, and this run's workload was not derived from one\n\
         help: start a run with --reference and a file that has a `Model`, or export --to torch"
    );
    super::add_module(exporter, module, values)
}

/// A Python literal that keeps the lines as they are, for people and for KernelBench's checker to read.
fn literal(text: &str) -> String {
    format!("'''\\\n{}\n'''", text.trim_end().replace('\\', "\\\\").replace("'''", "\\'\\'\\'"))
}

/// Takes the package's place among the export's files.
fn fold_into_one_file(exporter: &mut Exporter, values: &Value) -> Result<()> {
    let files = IndexMap::<_, _>::from_iter(std::mem::take(&mut exporter.export.files));
    let file = |name: String| files.get(&format!("{FOLDER}{name}")).context("the package lacks a file");
    let quoted = |name| file(name).map(|bytes| literal(&String::from_utf8_lossy(bytes)));
    let modules =
        MODULES.split(' ').map(|name| Ok(json!({"name": name, "text": quoted(format!("{name}.py"))?})));
    let cubins = (0..list(&values["variants"]).len())
        .map(|variant| Ok(BASE64_STANDARD.encode(file(format!("{variant}.cubin"))?)));

    let mut values = values.clone();
    let embedded = json!({
        "modules": modules.collect::<Result<Vec<_>>>()?,
        "cubins": cubins.collect::<Result<Vec<_>>>()?,
        "reference": quoted("reference.py".into())?,
        "kernel": quoted(format!("kernel.{}", text(&values["extension"])))?,
    });
    // It names the modules, so that two solutions can be loaded together.
    let hash = Sha256::digest(embedded.to_string());
    values["version"] = String::from_iter(hash[..5].iter().map(|byte| format!("{byte:02x}"))).into();
    values["embedded"] = embedded;
    values["inputs"] = inputs(&values).into();
    for condition in values["call"]["conditions"].as_array_mut().into_iter().flatten() {
        condition["is_of_module"] = is_of_module(text(&condition["test"])).into();
    }
    exporter.add(FILE, "model_new.py", &values)?;

    let mut findings = static_check::findings(&String::from_utf8_lossy(&exporter.export.files[0].1))?;
    if !list(&values["call"]["returned"]).iter().any(|each| each["name"] == values["call"]["result"]) {
        findings
            .push("KernelBench's evaluator compares one tensor, and `forward` returns something else".into());
    }
    if exporter.problem.allclose.is_none() {
        findings.push(UNCHECKED_RULE.into());
    }
    values["findings"] = json!(findings);
    exporter.export.warnings.extend(findings);
    exporter.add("README.md", "kernelbench.md", &values)
}

fn is_of_module(code: &str) -> bool {
    words(code).any(|word| word == "self")
}

/// Where each of the kernel's tensors comes from. Those of the module are looked up once, and not in every call.
fn inputs(values: &Value) -> Vec<Value> {
    let given = list(&values["op"]["given"]).iter().zip(list(&values["call"]["tensors"]));
    let input = |(tensor, source): (&Value, &Value)| {
        let is_held = is_of_module(text(source));
        let is_whole = !text(&tensor["type"]).contains("float");
        json!({"source": source, "type": tensor["type"], "is_held": is_held, "is_cast": is_whole && !is_held})
    };
    given.map(input).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_text_ends_its_literal() {
        assert_eq!(super::literal("a '''' \\n'\n"), "'''\\\na \\'\\'\\'' \\\\n'\n'''");
    }
}
