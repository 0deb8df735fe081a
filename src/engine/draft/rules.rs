//! What a model's draft must have, beyond being valid. A user's own workload is not held to these.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use kopt_harness::spec::{Problem, Purpose, blank_comments};
use regex_lite::Regex;

/// About 10 µs on a fast card, or twice the cost of timing a launch.
const LEAST_BYTES: usize = 16 << 20;
const LEAST_FLOPS: i64 = 500_000_000;

pub(super) fn check_cases(problem: &Problem) -> Result<()> {
    let specs = || problem.tensors.iter().chain(problem.cases.iter().flat_map(|case| &case.tensors));
    let sizes: HashSet<&str> =
        specs().flat_map(|(_, spec)| spec.shape.iter().flatten()).flat_map(|extent| extent.names()).collect();
    ensure!(
        !sizes.is_empty(),
        "no shape depends on a scalar; pass the sizes as integer scalars, so that the kernel serves more than one"
    );
    let mut faults = Vec::new();

    let ranges = || {
        problem
            .signature
            .scalars()
            .filter(|scalar| sizes.contains(scalar.name.as_str()))
            .map(|scalar| (&scalar.name, problem.ranges.get(&scalar.name)))
    };
    faults.extend(
        ranges()
            .filter(|(_, range)| range.is_none())
            .map(|(name, _)| format!("`ranges` needs an entry for `{name}`")),
    );
    let is_wide = |range: &kopt_harness::spec::Range| {
        range.max.as_f64() >= 8.0 * range.min.as_f64().max(range.step() as f64)
    };
    if !ranges().any(|(_, range)| range.is_none_or(is_wide)) {
        faults.push("`ranges` is too narrow to mean much; let the sizes go from the smallest that makes sense to the largest".into());
    }

    let is_ragged = |case: &&kopt_harness::spec::Case| {
        let odd = |(name, range): (&String, Option<&kopt_harness::spec::Range>)| {
            let steps = case.scalars[name].as_i64().unwrap_or(0) / range.map_or(1, |range| range.step());
            steps > 1 && steps % 2 == 1
        };
        case.purpose == Purpose::Correctness && ranges().any(odd)
    };
    if !problem.cases.iter().any(|case| is_ragged(&case)) {
        faults.push("there is no ragged correctness case; add one with odd sizes above 1".into());
    }

    let mut timed = HashSet::new();
    for (index, case) in
        problem.cases.iter().enumerate().filter(|(_, case)| case.purpose == Purpose::Performance)
    {
        let instance = problem.instance(case)?;
        if case.timing.is_usual()
            && instance.traffic() < LEAST_BYTES as f64
            && problem.flops_of(&instance)?.unwrap_or(0) < LEAST_FLOPS
        {
            faults.push(format!("case {index} is too small to time: it must move 16 MiB or do 5e8 flops, or have \"timing\": \"graph\""));
        }
        timed.insert(instance.tensors.into_iter().map(|tensor| tensor.shape).collect::<Vec<_>>());
    }
    if timed.len() < 2 {
        faults.push("there must be two or more performance cases, of different shapes".into());
    }

    // Precision is the user's choice, so a draft cannot loosen it.
    for (name, spec) in specs() {
        let integer = problem.signature.operand(name).is_some_and(|tensor| !tensor.dtype.is_float());
        let most_atol = if integer { 1.0 } else { 0.0 };
        if spec.rtol.is_some_and(|rtol| rtol > 0.0) || spec.atol.is_some_and(|atol| atol > most_atol) {
            faults.push(format!("remove the tolerances of `{name}`: kopt sets them from its type"));
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join(". "));
    Ok(())
}

/// A sequential float32 sum of 2²⁷ values can be wrong by a factor of four.
pub(super) fn check_reference(source: &str) -> Result<()> {
    let code = blank_comments(source);
    let declaration = Regex::new(r"\b(?:float|half|__half|__nv_bfloat16)\s+([^;(){}]*)")?;
    for found in declaration.captures_iter(&code) {
        let names = found[1].split(',').filter_map(|item| item.split(['=', '[']).next()).map(str::trim);
        for name in names
            .filter(|name| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
        {
            let place = format!(r"\b{name}\b(?:\[[^\]]*\])?");
            let sums = Regex::new(&format!(
                r"{place}\s*(?:\+=|=\s*{place}\s*\+|=\s*_*fmaf\w*\([^;]*,\s*{place}\s*\))"
            ))?;
            let also_double = Regex::new(&format!(r"\bdouble\s+[^;(){{}}]*\b{name}\b"))?;
            if sums.is_match(&code) && !also_double.is_match(&code) {
                bail!(
                    "the reference accumulates in `{name}`, which is not a double; its own rounding would blur every check"
                );
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_rule_of_the_cases_is_enforced() {
        let good = json!({
            "signature": "void f(const float* x, float* y, int n)",
            "tensors": {"x": {"shape": ["n"]}, "y": {"shape": ["n"]}},
            "ranges": {"n": {"min": 1, "max": 1 << 24}},
            "cases": [{"purpose": "correctness", "scalars": {"n": 33}}, {"scalars": {"n": 1 << 22}}, {"scalars": {"n": 1 << 23}}],
        });
        check_cases(&serde_json::from_value(good.clone()).unwrap()).unwrap();
        let cases = [
            ("/ranges", json!({}), "an entry for `n`"),
            ("/ranges/n/min", json!(1 << 23), "too narrow"),
            ("/cases/0/scalars/n", json!(32), "no ragged"),
            ("/cases/1/scalars/n", json!(1000), "case 1 is too small"),
            ("/cases/1/scalars/n", json!(1 << 23), "two or more"),
            ("/tensors/y", json!({"shape": ["n"], "atol": 0.01}), "remove the tolerances"),
        ];
        for (place, value, hint) in cases {
            let mut bad = good.clone();
            *bad.pointer_mut(place).unwrap() = value;
            let error = check_cases(&serde_json::from_value(bad).unwrap()).unwrap_err().to_string();
            assert!(error.contains(hint), "{place}: {error}");
        }
    }

    #[test]
    fn a_reference_must_sum_in_double() {
        let cases = [
            ("double s = 0; s += x[i]; float v = s;", true),
            ("void k(const float* x, float a) { for (int i = 0;; i += 4) y[i] = a * x[i]; }", true),
            ("float top = 0, s = 0.f; s += x[i];", false),
            ("float acc[4] = {}; acc[j] = fmaf(a, b, acc[j]);", false),
            ("float s = 0; s = s + x[i];", false),
        ];
        for (source, fine) in cases {
            assert_eq!(check_reference(source).is_ok(), fine, "{source}");
        }
    }
}
