//! Turns one case's measurements into a few findings. A model does worse with raw figures than with these.

use kopt_harness::evaluate::Evaluation;
use kopt_harness::lang::TRITON;
use kopt_harness::measure::Ceilings;
use kopt_harness::spec::{DeviceInfo, Precision, Signature};
use serde::Serialize;

use super::rules::Subject;
use super::triton;
use crate::journal::{Bottleneck, Candidate, Move, State};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Finding {
    pub rule: &'static str,
    pub evidence: String,
    pub suggestion: &'static str,
    #[serde(rename = "move")]
    pub remedy: Option<Move>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Diagnosis {
    pub case_index: usize,
    pub bottleneck: Bottleneck,
    /// The weightiest first.
    pub findings: Vec<Finding>,
}

impl Diagnosis {
    /// Of the given case, or else of the performance case that has the most to gain. Only a correct kernel has one.
    pub(crate) fn of(
        evaluation: &Evaluation,
        case: Option<usize>,
        signature: &Signature,
        precision: Precision,
        device: &DeviceInfo,
        ceilings: Option<&Ceilings>,
    ) -> Option<Self> {
        evaluation.score()?;
        let case =
            case.map_or(evaluation.by_room_to_gain().first().copied(), |index| evaluation.cases.get(index))?;
        let subject = Subject::new(case, signature, precision, device, ceilings)?;
        Some(Self {
            case_index: case.case_index,
            bottleneck: subject.bottleneck(),
            findings: subject.findings(),
        })
    }
}

impl State {
    pub(crate) fn diagnosis(&self, candidate: &Candidate, case: Option<usize>) -> Option<Diagnosis> {
        let (result, signature) = (candidate.result.as_ref()?, &self.frozen.as_ref()?.problem.signature);
        let device = &self.machines.get(&result.device)?.device;
        let ceilings =
            self.baselines.as_ref().filter(|_| self.is_current(&result.device)).map(|found| &found.ceilings);
        let mut found =
            Diagnosis::of(&result.evaluation, case, signature, self.settings.precision, device, ceilings)?;
        if candidate.proposal.language == &TRITON {
            found.findings = found.findings.into_iter().map(triton::reworded).collect();
        }
        Some(found)
    }
}

impl Finding {
    pub(crate) fn sentence(&self) -> String {
        format!("{}. {}", self.evidence, self.suggestion)
    }
}

#[cfg(test)]
mod tests {
    use kopt_harness::spec::{Code, Resources};
    use serde_json::{Value, json};

    use super::*;

    fn rules(element: &str, changes: &[(&str, Value)]) -> Vec<&'static str> {
        diagnosis(element, changes).findings.iter().map(|finding| finding.rule).collect()
    }

    /// Of a healthy, memory-bound kernel at half its ceiling, after these changes to it.
    fn diagnosis(element: &str, changes: &[(&str, Value)]) -> Diagnosis {
        let launch = json!({"line": 1, "kernel": "k", "grid": [99_000, 1, 1], "block": [256, 1, 1], "shared_memory_bytes": 0, "cluster": null, "cooperative": false, "arguments": []});
        let code =
            Code { widest_load_bytes: 16, global_bytes: 32, integer_instructions: 40, ..Code::default() };
        let mut case = json!({
            "case_index": 0, "purpose": "performance", "size_summary": "", "latency_ms": 1.0,
            "roofline": {"gb_per_s": 0.001, "percent_of_ceiling": 50.0, "bound": "memory", "suspect": false, "avoidable": false},
            "plan": {"configuration": {"tuned": {}, "macros": []}, "scratch": [], "tensor_maps": [], "launches": [launch, launch]},
            "resources": {"k": Resources { registers: 32, code: Some(code), ..Resources::default() }},
            "waste": {"sectors": 1.25, "banks": 1.0},
            "counters": null,
        });
        for (path, value) in changes {
            for launch in ["0", "1"] {
                *case
                    .pointer_mut(
                        &path
                            .replace("/L/", &format!("/plan/launches/{launch}/"))
                            .replace("/K/", "/resources/k/"),
                    )
                    .unwrap() = value.clone();
            }
        }
        let no_time = json!({"total": 0.0, "compile": 0.0, "sanitizer": 0.0});
        let evaluation = json!({"verdict": "correct", "emulated": false, "geometric_mean_ms": 1.0, "cases": [case], "checks": [], "dropped_probes": [], "seed": 0, "warnings": [], "compiler_log": "", "check_seconds": no_time, "probe_seconds": no_time});
        let signature =
            serde_json::from_value(json!(format!("void k(const {element}* x, {element}* y)"))).unwrap();
        let ceilings = Ceilings {
            copy_gb_per_s: 3000.0,
            integer_tops: Some(15.0),
            special_tops: Some(3.75),
            ..Ceilings::default()
        };
        let found = Diagnosis::of(
            &serde_json::from_value(evaluation).unwrap(),
            None,
            &signature,
            Precision::Full,
            &DeviceInfo::emulator(),
            Some(&ceilings),
        );
        found.unwrap()
    }

    fn percent(percent: f64) -> (&'static str, Value) {
        ("/roofline/percent_of_ceiling", json!(percent))
    }

    fn counted(name: &str, value: f64) -> (&'static str, Value) {
        let mut counters = json!({
            "kernel": "k", "waste": {"sectors": 1.0, "banks": 1.0}, "dram_bytes": 1000.0, "dram_percent": 45.0,
            "l2_percent": 45.0, "l1_percent": 20.0, "issue_percent": 20.0, "active_lanes": 32.0,
            "integer_percent": 10.0, "special_percent": 0.0, "barrier_wait_percent": 0.0, "memory_wait_percent": 30.0,
        });
        *counters.pointer_mut(&format!("/{name}")).unwrap() = json!(value);
        ("/counters", counters)
    }

    #[test]
    fn far_from_its_ceiling_a_kernel_is_memory_bound_only_on_evidence() {
        use Bottleneck::*;
        let (narrow, sorts) =
            (("/K/code/widest_load_bytes", json!(4)), ("/K/code/integer_instructions", json!(600)));
        let cases = [
            (vec![], Unknown, "unexplained"),
            (vec![narrow.clone()], Unknown, "narrow_loads unexplained"),
            (vec![narrow.clone(), sorts.clone()], Arithmetic, "busy_integer_unit"),
            (
                vec![narrow.clone(), ("/K/code/special_instructions", json!(150))],
                Arithmetic,
                "busy_special_unit",
            ),
            (vec![narrow, ("/roofline/bound", json!("integer"))], Arithmetic, "busy_integer_unit"),
            (vec![("/roofline/bound", json!("special"))], Arithmetic, "busy_special_unit"),
            (vec![("/roofline/bound", json!("float"))], Arithmetic, "no_reuse"),
            // The code does not show what asynchronous copies move, and counters know better than it.
            (vec![sorts.clone(), ("/K/code/async_copies", json!(1))], Unknown, "unexplained"),
            (vec![sorts, counted("dram_percent", 80.0)], Memory, ""),
            (vec![("/waste/sectors", json!(8.0))], Memory, "uncoalesced"),
            (vec![counted("issue_percent", 85.0)], Arithmetic, "many_instructions"),
            (vec![counted("memory_wait_percent", 90.0)], Latency, "memory_latency"),
        ];
        for (mut changes, bottleneck, wanted) in cases {
            changes.push(percent(25.0));
            let found = (diagnosis("float", &changes).bottleneck, rules("float", &changes).join(" "));
            assert_eq!(found, (bottleneck, wanted.into()), "{changes:?}");
        }
    }

    #[test]
    fn each_rule_holds_with_its_fault_and_not_without() {
        let arithmetic = || ("/roofline/bound", json!("arithmetic"));
        let cases = [
            ("float", vec![], ""),
            ("float", vec![("/waste/sectors", json!(8.0))], "uncoalesced"),
            ("float", vec![("/waste/banks", json!(32.0))], "bank_conflicts"),
            ("float", vec![("/L/grid/0", json!(16))], "idle_sms"),
            ("float", vec![("/L/grid/0", json!(900))], "last_wave"),
            ("float", vec![("/L/grid/0", json!(864))], ""),
            ("float", vec![("/K/stack_bytes", json!(256))], "local_memory"),
            ("float", vec![("/K/registers", json!(200))], "low_occupancy"),
            ("float", vec![("/K/registers", json!(200)), ("/K/code/async_copies", json!(4))], ""),
            ("float", vec![("/K/code/widest_load_bytes", json!(4))], "narrow_loads"),
            ("float", vec![("/K/code/widest_load_bytes", json!(4)), percent(95.0)], "near_ceiling"),
            ("float", vec![("/K/code/float64_instructions", json!(3))], "float64"),
            ("double", vec![("/K/code/float64_instructions", json!(3))], ""),
            ("float", vec![("/roofline/bound", json!("latency"))], "many_launches"),
            ("float", vec![counted("active_lanes", 32.0)], ""),
            ("float", vec![counted("waste/sectors", 8.0)], "uncoalesced"),
            ("float", vec![counted("active_lanes", 8.0)], "divergence"),
            ("float", vec![counted("dram_bytes", 3000.0)], "extra_traffic"),
            ("float", vec![counted("issue_percent", 85.0)], "many_instructions"),
            ("float", vec![counted("l1_percent", 90.0)], "busy_l1"),
            ("float", vec![counted("barrier_wait_percent", 60.0)], "barrier_waits"),
            ("float", vec![counted("memory_wait_percent", 90.0)], "memory_latency"),
            ("float", vec![counted("integer_percent", 85.0)], "busy_integer_unit"),
            ("float", vec![counted("special_percent", 85.0)], "busy_special_unit"),
            ("float", vec![arithmetic(), percent(95.0), ("/roofline/avoidable", json!(true))], "less_work"),
            ("float", vec![arithmetic()], ""),
            ("float", vec![arithmetic(), percent(10.0)], "no_reuse"),
            ("__half", vec![arithmetic()], "no_tensor_cores"),
            ("__half", vec![arithmetic(), ("/K/code/tensor_instructions", json!(8))], ""),
        ];
        for (element, changes, wanted) in cases {
            assert_eq!(rules(element, &changes).join(" "), wanted, "{changes:?}");
        }
    }

    #[test]
    fn no_more_than_five_are_given() {
        let faults = [
            "/waste/sectors",
            "/waste/banks",
            "/K/stack_bytes",
            "/K/registers",
            "/K/code/float64_instructions",
        ];
        let mut changes = faults.map(|path| (path, json!(200))).to_vec();
        changes.push(("/L/grid/0", json!(16)));
        assert_eq!(
            rules("float", &changes),
            ["uncoalesced", "idle_sms", "float64", "local_memory", "bank_conflicts"]
        );
    }
}
