//! Turns one case's measurements into a few findings. A model does worse with raw figures than with these.

use kopt_harness::compile::{Code, Resources};
use kopt_harness::device::DeviceInfo;
use kopt_harness::evaluation::{CaseResult, Evaluation};
use kopt_harness::measure::Bound;
use kopt_harness::spec::{DType, Geometry, Precision, Purpose, Signature};
use serde::Serialize;

use super::{Bottleneck, Move};

const MOST_FINDINGS: usize = 5;
/// From this share of its ceiling on, whatever else is true of a kernel hardly matters.
const GOOD_PERCENT: f64 = 90.0;
/// Times the least that the same accesses could cost.
const WASTEFUL: f64 = 1.9;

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

/// A case, as the rules see it.
struct Subject<'a> {
    case: &'a CaseResult,
    device: &'a DeviceInfo,
    /// Of the launch with the most threads.
    kernel: &'a str,
    geometry: Geometry,
    used: Resources,
    launches: usize,
    /// Absent on the emulator.
    bound: Option<Bound>,
    percent: f64,
    has_float64: bool,
    suits_tensor_cores: bool,
}

/// A name, the evidence if it applies, the suggestion, and the move that it comes under.
type Rule = (&'static str, fn(&Subject) -> Option<String>, &'static str, Move);

const RULES: [Rule; 11] = [
    (
        "uncoalesced",
        uncoalesced,
        "Have neighbouring lanes touch neighbouring addresses, in pieces as wide as their stride.",
        Move::Coalesce,
    ),
    ("idle_sms", idle_sms, "Split the work over more blocks, along a summed axis if need be.", Move::Reshape),
    (
        "no_tensor_cores",
        no_tensor_cores,
        "If the work can be put as matrix products, use mma.sync, or wgmma on Hopper.",
        Move::TensorCores,
    ),
    (
        "no_reuse",
        no_reuse,
        "Compute several outputs in each thread, from tiles in shared memory or registers.",
        Move::Tile,
    ),
    (
        "float64",
        float64,
        "Write literals as 0.5f and call the float functions, unless a sum needs double.",
        Move::Unroll,
    ),
    (
        "local_memory",
        local_memory,
        "Keep less in each thread, loosen __launch_bounds__, and index arrays only by unrolled constants.",
        Move::Unroll,
    ),
    ("bank_conflicts", bank_conflicts, "Pad or swizzle the tile's rows.", Move::Stage),
    ("narrow_loads", narrow_loads, "Load 16 bytes at a time, with several loads in flight.", Move::Vectorize),
    (
        "low_occupancy",
        low_occupancy,
        "Use fewer registers or less shared memory for each thread, or fetch asynchronously.",
        Move::Reshape,
    ),
    (
        "last_wave",
        last_wave,
        "Choose tiles that fill whole waves, or one wave of blocks that loop.",
        Move::Reshape,
    ),
    ("many_launches", many_launches, "Fuse them.", Move::FuseOrSplit),
];

impl Diagnosis {
    /// Of the given case, or else of the performance case that has the most to gain. Only a correct kernel has one.
    pub(crate) fn of(
        evaluation: &Evaluation,
        case: Option<usize>,
        signature: &Signature,
        precision: Precision,
        device: &DeviceInfo,
    ) -> Option<Self> {
        evaluation.score()?;
        let room = |case: &&CaseResult| {
            case.roofline.map(|roofline| -roofline.percent_of_ceiling).or(case.memory_cost).unwrap_or(0.0)
        };
        let timed = evaluation.cases.iter().filter(|case| case.purpose == Purpose::Performance);
        let case = case
            .map_or(timed.max_by(|a, b| room(a).total_cmp(&room(b))), |index| evaluation.cases.get(index))?;
        let launches = &case.plan.as_ref()?.launches;
        let main = launches.iter().max_by_key(|launch| {
            launch.geometry.blocks().saturating_mul(launch.geometry.threads_per_block())
        })?;
        let has = |test: fn(DType) -> bool| signature.tensors().any(|tensor| test(tensor.dtype));
        let subject = Subject {
            case,
            device,
            kernel: &main.kernel,
            geometry: main.geometry,
            used: case.resources.get(&main.kernel).copied().unwrap_or_default(),
            launches: launches.len(),
            bound: case.roofline.map(|roofline| roofline.bound),
            percent: case.roofline.map_or(0.0, |roofline| roofline.percent_of_ceiling),
            has_float64: has(|dtype| dtype == DType::Float64),
            suits_tensor_cores: precision != Precision::Full
                || has(|dtype| dtype.is_float() && dtype.size() <= 2),
        };
        let bottleneck = match subject.bound {
            _ if idle_sms(&subject).is_some() => Bottleneck::Latency,
            None | Some(Bound::Memory) => Bottleneck::Memory,
            Some(Bound::Arithmetic) => Bottleneck::Arithmetic,
            Some(Bound::Latency) => Bottleneck::Latency,
        };
        Some(Self { case_index: case.case_index, bottleneck, findings: subject.findings() })
    }
}

impl Finding {
    pub(crate) fn sentence(&self) -> String {
        format!("{}. {}", self.evidence, self.suggestion)
    }
}

impl Subject<'_> {
    fn findings(&self) -> Vec<Finding> {
        if self.percent >= GOOD_PERCENT {
            let evidence = format!("It runs at {:.0}% of its ceiling", self.percent);
            return vec![Finding {
                rule: "near_ceiling",
                evidence,
                suggestion: "Little is left to gain in this case.",
                remedy: None,
            }];
        }
        let apply = |(rule, evidence, suggestion, remedy): Rule| {
            Some(Finding { rule, evidence: evidence(self)?, suggestion, remedy: Some(remedy) })
        };
        RULES.into_iter().filter_map(apply).take(MOST_FINDINGS).collect()
    }

    /// The compiled code, if this bounds the case.
    fn code_if(&self, bound: Bound) -> Option<Code> {
        self.used.code.filter(|_| self.bound == Some(bound))
    }

    fn occupancy(&self) -> f64 {
        self.device.occupancy(self.used, self.geometry)
    }
}

fn uncoalesced(subject: &Subject) -> Option<String> {
    let waste = subject.case.waste?.sectors;
    (waste >= WASTEFUL).then(|| {
        format!("Global accesses touch {waste:.1} times the sectors that their bytes need (emulated)")
    })
}

fn bank_conflicts(subject: &Subject) -> Option<String> {
    let waste = subject.case.waste?.banks;
    (waste >= WASTEFUL).then(|| {
        format!("Bank conflicts make shared accesses take {waste:.1} times as many turns (emulated)")
    })
}

fn idle_sms(subject: &Subject) -> Option<String> {
    let (blocks, sms) = (subject.geometry.blocks(), u64::from(subject.device.multiprocessor_count));
    let matters = subject.bound.is_some_and(|bound| bound != Bound::Latency);
    (matters && 4 * blocks <= 3 * sms)
        .then(|| format!("`{}` has {blocks} blocks for {sms} SMs", subject.kernel))
}

fn no_tensor_cores(subject: &Subject) -> Option<String> {
    subject.code_if(Bound::Arithmetic).filter(|_| subject.suits_tensor_cores)?;
    let none = subject
        .case
        .resources
        .values()
        .filter_map(|used| used.code)
        .all(|code| code.tensor_instructions == 0);
    none.then(|| {
        format!(
            "Arithmetic bounds it, at {:.0}% of a ceiling that assumes tensor cores, and it uses none",
            subject.percent
        )
    })
}

fn no_reuse(subject: &Subject) -> Option<String> {
    subject.code_if(Bound::Arithmetic)?;
    let shared = subject.used.static_shared_bytes + subject.geometry.shared_memory_bytes;
    (subject.percent < 40.0 && shared == 0).then(|| {
        format!("It reaches {:.0}% of the arithmetic ceiling, with no shared memory", subject.percent)
    })
}

fn float64(subject: &Subject) -> Option<String> {
    let count = subject.used.code?.float64_instructions;
    (count > 0 && !subject.has_float64).then(|| {
        format!("`{}` has {count} float64 instructions, though no tensor is float64", subject.kernel)
    })
}

fn local_memory(subject: &Subject) -> Option<String> {
    let (kernel, used) = subject.case.resources.iter().max_by_key(|(_, used)| used.stack_bytes)?;
    // The maths library keeps a small frame for a path that is rarely taken.
    (used.spill_store_bytes > 0 || used.stack_bytes > 32).then(|| {
        format!(
            "`{kernel}` keeps {} bytes in local memory and spills {}, at {} registers",
            used.stack_bytes, used.spill_store_bytes, used.registers
        )
    })
}

fn narrow_loads(subject: &Subject) -> Option<String> {
    let Code { widest_load_bytes, async_copies, .. } = subject.code_if(Bound::Memory)?;
    ((1..16).contains(&widest_load_bytes) && async_copies == 0).then(|| {
        format!("It reaches {:.0}% of the memory ceiling, and its widest global load is {widest_load_bytes} bytes", subject.percent)
    })
}

fn low_occupancy(subject: &Subject) -> Option<String> {
    let (code, occupancy) = (subject.code_if(Bound::Memory)?, 100.0 * subject.occupancy());
    let shared = subject.used.static_shared_bytes + subject.geometry.shared_memory_bytes;
    (occupancy <= 25.0 && code.async_copies == 0).then(|| {
        format!("Only {occupancy:.0}% of an SM's threads fit, with {} registers each and {shared} bytes of shared memory a block", subject.used.registers)
    })
}

fn last_wave(subject: &Subject) -> Option<String> {
    subject.bound.filter(|bound| *bound != Bound::Latency)?;
    let threads = subject.occupancy()
        * f64::from(subject.device.max_threads_per_multiprocessor * subject.device.multiprocessor_count);
    let waves = subject.geometry.blocks() as f64
        * subject.geometry.threads_per_block().next_multiple_of(32) as f64
        / threads;
    (waves > 1.0 && waves / waves.ceil() < 0.8).then(|| {
        format!("`{}` runs in {waves:.2} waves, so its last leaves much of the card idle", subject.kernel)
    })
}

fn many_launches(subject: &Subject) -> Option<String> {
    (subject.bound == Some(Bound::Latency) && subject.launches > 1)
        .then(|| format!("Launch latency bounds it, and it makes {} launches", subject.launches))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The rules that hold for a healthy, memory-bound kernel at half its ceiling, after these changes to it.
    fn rules(element: &str, changes: &[(&str, Value)]) -> Vec<&'static str> {
        let launch = json!({"line": 1, "kernel": "k", "grid": [99_000, 1, 1], "block": [256, 1, 1], "shared_memory_bytes": 0, "cluster": null, "cooperative": false, "arguments": []});
        let code = Code { widest_load_bytes: 16, ..Code::default() };
        let mut case = json!({
            "case_index": 0, "purpose": "performance", "size_summary": "", "latency_ms": 1.0,
            "roofline": {"gb_per_s": 1.0, "percent_of_ceiling": 50.0, "bound": "memory", "suspect": false},
            "plan": {"configuration": {"tuned": {}, "macros": []}, "scratch": [], "tensor_maps": [], "launches": [launch, launch]},
            "resources": {"k": Resources { registers: 32, code: Some(code), ..Resources::default() }},
            "waste": {"sectors": 1.25, "banks": 1.0},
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
        let evaluation = json!({"verdict": "correct", "emulated": false, "geometric_mean_ms": 1.0, "cases": [case], "checks": [], "dropped_probes": [], "seed": 0, "warnings": [], "compiler_log": ""});
        let signature =
            serde_json::from_value(json!(format!("void k(const {element}* x, {element}* y)"))).unwrap();
        let found = Diagnosis::of(
            &serde_json::from_value(evaluation).unwrap(),
            None,
            &signature,
            Precision::Full,
            &DeviceInfo::emulator(),
        );
        found.unwrap().findings.iter().map(|finding| finding.rule).collect()
    }

    #[test]
    fn each_rule_holds_with_its_fault_and_not_without() {
        let arithmetic = || ("/roofline/bound", json!("arithmetic"));
        let percent = |percent: f64| ("/roofline/percent_of_ceiling", json!(percent));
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
