//! What an export's own test runs: the workload's listed cases, with their fills and tolerances.

use anyhow::{Context, Result};
use kopt_harness::check::default_rtol;
use kopt_harness::spec::{Data, Language, Number, Plan, Purpose, Tensor};
use serde_json::{Value, json};

use super::exporter::Exporter;
use super::values::float;

/// The test lacks the room that kopt measures for ill-conditioned sums, so it gets a fixed amount.
const SLACK: f64 = 4.0;

/// Tensors that come from files are copied beside `test`.
pub(super) fn cases(exporter: &mut Exporter, test: &str) -> Result<Value> {
    let (state, language) = (exporter.run.state(), exporter.writer.language);
    let timed = state.best_evaluation();
    let (problem, mut cases) = (exporter.problem, Vec::new());
    let setup = problem.setup.as_ref().map(|source| Plan::parse(source, &problem.signature)).transpose()?;
    for (index, case) in problem.cases.iter().enumerate() {
        let instance = problem.instance(case)?;
        // Files have their structure already, so the set-up kernel does not run where it would be given one.
        let setup =
            setup.as_ref().map(|plan| plan.resolve(&instance.scalars, &exporter.device)).transpose()?;
        let sets_up = setup.is_some_and(|plan| {
            !plan.all_launches().flat_map(|launch| launch.buffers()).any(|name| case.files.contains_key(name))
        });
        let scalar = |value: &Number| match value {
            Number::Float(value) => float(*value, language),
            Number::Int(value) if language == Language::Cpp && *value >= 0 => format!("{value}ULL"),
            Number::Int(value) => format!("{value}{}", ["LL", "", "i128"][language as usize]),
        };
        let scalars: serde_json::Map<_, _> =
            instance.scalars.iter().map(|(name, value)| (name.clone(), scalar(value).into())).collect();
        let tensors = instance
            .tensors
            .iter()
            .map(|tensor| Ok((tensor.name.clone(), described(exporter, tensor, test)?)));
        let millis = timed.and_then(|evaluation| evaluation.cases.get(index)?.latency_ms);
        cases.push(json!({
            "title": case.summary().replace(|c: char| !c.is_alphanumeric() && !"=,.- ".contains(c), "x"),
            "sets_up": sets_up,
            "scalars": scalars,
            "tensors": tensors.collect::<Result<serde_json::Map<_, _>>>()?,
            "reported_us": float(millis.filter(|_| case.purpose == Purpose::Performance && case.timing.is_usual()).unwrap_or(0.0) * 1e3, language),
        }));
    }
    Ok(cases.into())
}

fn described(exporter: &mut Exporter, tensor: &Tensor, test: &str) -> Result<Value> {
    let language = exporter.writer.language;
    let (fill, a, b) = match tensor.data.as_ref() {
        None => ("poison".into(), 0.0, 0.0),
        Some(Data::Normal { mean, std }) => ("normal".into(), *mean, *std),
        Some(Data::Uniform { lo, hi }) => ("uniform".into(), *lo, *hi),
        Some(Data::Integers { lo, hi }) => ("integers".into(), *lo as f64, *hi as f64),
        Some(Data::Constant(bits)) => ("constant".into(), f64::from_bits(*bits), 0.0),
        Some(Data::Bernoulli(chance)) => ("bernoulli".into(), *chance, 0.0),
        Some(Data::Permutation(count)) => ("permutation".into(), *count as f64, 0.0),
        Some(Data::Blob(hash)) => {
            let path =
                format!("{}/{}.bin", test.rsplit_once('/').map_or("", |(folder, _)| folder), &hash[..16]);
            if exporter.export.files.iter().all(|(known, _)| *known != path) {
                let bytes =
                    std::fs::read(exporter.run.blobs.path(hash)?).context("cannot read a tensor's file")?;
                exporter.export.files.push((path.clone(), bytes));
            }
            (path, 0.0, 0.0)
        }
    };
    let rtol = tensor.rtol.unwrap_or(default_rtol(tensor.dtype, exporter.run.state().settings.precision));
    let (count, mut tensors) = (tensor.elements(), exporter.problem.signature.tensors());
    let row = tensor.shape.last().copied().filter(|last| *last >= 32);
    Ok(json!({
        "shape": tensor.shape,
        "strides": tensor.strides,
        "count": count,
        "counter": tensors.position(|other| Some(&other.name) == tensor.valid_length.as_ref()),
        "row": row.unwrap_or(count.max(1)),
        "fill": format!("\"{fill}\", {}, {}", float(a, language), float(b, language)),
        "tolerance": format!("{}, {}", float(SLACK * rtol, language), float(tensor.atol.unwrap_or(0.0), language)),
    }))
}
