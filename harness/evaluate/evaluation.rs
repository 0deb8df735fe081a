//! Everything that is known of one kernel on one device. This is what `kopt eval --json` prints.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::check::{Accuracy, Dropped, Probed};
use crate::device::Waste;
use crate::measure::{Baselines, Counters, Roofline, Slowdown, weighted_mean};
use crate::spec::{
    Check, CheckRecord, Failure, Problem, Purpose, Resolved, Resources, Status, Task, Timing, Verdict,
};

/// An event pair alone costs about 4 µs, so a shorter time than this is mostly overhead.
const SHORTEST_MS: f64 = 0.012;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evaluation {
    pub verdict: Verdict,
    pub reason: Option<String>,
    pub emulated: bool,
    /// Only a correct kernel on a GPU has one, so a wrong kernel cannot be ranked.
    pub geometric_mean_ms: Option<f64>,
    /// The emulator's stand-in for a time. It has no unit.
    pub memory_cost: Option<f64>,
    pub cases: Vec<CaseResult>,
    /// The checks that passed, failed or could not run. Nothing is claimed of one that is absent.
    pub checks: Vec<CheckRecord>,
    pub dropped_probes: Vec<Dropped>,
    /// Its error beside that of plain arithmetic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<Accuracy>,
    /// Why checks are weakened, each with its fix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub weaknesses: Vec<String>,
    pub seed: u64,
    pub warnings: Vec<String>,
    /// Its name and version, unless it is the machine's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compiler: Option<String>,
    pub compiler_log: String,
    /// On checks 1 to 3.
    pub check_seconds: Spent,
    pub probe_seconds: Spent,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CaseResult {
    pub case_index: usize,
    pub purpose: Purpose,
    pub size_summary: String,
    /// The scalars that the emulator ran instead.
    pub shrunk_to: Option<String>,
    pub latency_ms: Option<f64>,
    pub timed_launches: Option<usize>,
    /// Set where the latency is that of other data, on which the kernel is clearly slower.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slowdown: Option<Slowdown>,
    #[serde(default, skip_serializing_if = "Timing::is_usual")]
    pub timing: Timing,
    /// Of the `prepare` launches, which the latency leaves out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prepare_ms: Option<f64>,
    pub memory_cost: Option<f64>,
    /// As the emulator counts it.
    pub waste: Option<Waste>,
    /// From Nsight Compute.
    pub counters: Option<Counters>,
    pub roofline: Option<Roofline>,
    /// How many times faster than the vendor baseline.
    pub speedup_vs_vendor: Option<f64>,
    pub plan: Option<Resolved>,
    /// By kernel.
    pub resources: IndexMap<String, Resources>,
}

impl CaseResult {
    pub(crate) fn listed(problem: &Problem, case_index: usize) -> Self {
        let case = &problem.cases[case_index];
        Self {
            case_index,
            purpose: case.purpose,
            size_summary: case.summary(),
            shrunk_to: None,
            latency_ms: None,
            timed_launches: None,
            slowdown: None,
            timing: case.timing,
            prepare_ms: None,
            memory_cost: None,
            waste: None,
            counters: None,
            roofline: None,
            speedup_vs_vendor: None,
            plan: None,
            resources: IndexMap::new(),
        }
    }

    pub fn score(&self) -> Option<f64> {
        self.latency_ms.or(self.memory_cost)
    }

    /// The time on the case's own values, whichever data it is scored on.
    pub fn listed_ms(&self) -> Option<f64> {
        self.slowdown.as_ref().map(|slowdown| slowdown.listed_ms).or(self.latency_ms)
    }
}

/// Over the performance cases, if each has a value.
pub(super) fn mean(
    problem: &Problem,
    cases: &[CaseResult],
    of: fn(&CaseResult) -> Option<f64>,
) -> Option<f64> {
    let weighted = problem.weights().map(|(case, weight)| Some((of(cases.get(case)?)?, weight)));
    weighted.collect::<Option<Vec<_>>>().map(weighted_mean)
}

/// What checks 1 to 3 find of a kernel that passes them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Measured {
    pub(crate) cases: Vec<CaseResult>,
    pub(crate) compiler_log: String,
}

/// Where the seconds of some work went.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub total: f64,
    pub compile: f64,
    pub sanitizer: f64,
}

impl Evaluation {
    pub(crate) fn new(
        problem: &Problem,
        seed: u64,
        emulated: bool,
        result: Result<Measured, Failure>,
    ) -> Self {
        let mut evaluation = Self {
            verdict: Verdict::Correct,
            reason: None,
            emulated,
            geometric_mean_ms: None,
            memory_cost: None,
            cases: (0..problem.cases.len()).map(|index| CaseResult::listed(problem, index)).collect(),
            checks: Vec::new(),
            dropped_probes: Vec::new(),
            accuracy: None,
            weaknesses: Vec::new(),
            seed,
            warnings: Vec::new(),
            compiler: None,
            compiler_log: String::new(),
            check_seconds: Spent::default(),
            probe_seconds: Spent::default(),
        };
        match result {
            Ok(measured) => evaluation.measure(problem, measured),
            Err(failure) => evaluation.fail(failure),
        }
        evaluation
    }

    fn measure(&mut self, problem: &Problem, Measured { cases, compiler_log }: Measured) {
        let timed = || cases.iter().filter(|case| case.purpose == Purpose::Performance);
        self.geometric_mean_ms = mean(problem, &cases, |case| case.latency_ms);
        self.memory_cost = mean(problem, &cases, |case| case.memory_cost);
        for case in timed().filter(|case| {
            case.timing.is_usual() && case.latency_ms.is_some_and(|millis| millis < SHORTEST_MS)
        }) {
            self.warnings.push(format!(
                "case {} ({}) is too short to time well: launch overhead is a large part of it, so use a larger case{}",
                case.case_index,
                case.size_summary,
                if problem.call.is_some() { "" } else { ", or give it \"timing\": \"graph\"" }
            ));
        }
        let shrunk = cases.iter().filter(|case| case.shrunk_to.is_some()).count();
        let note =
            if shrunk > 0 { format!(", {shrunk} of them shrunk for the emulator") } else { String::new() };
        let (apart, together) = match problem.has_gradient() {
            true => (", with the two passes run apart", "forward plus backward, "),
            false => ("", ""),
        };
        self.checks = vec![
            CheckRecord::passed(Check::Compile, ""),
            CheckRecord::passed(Check::Cases, format!("{} listed{note}{apart}", cases.len())),
            match self.emulated {
                true => CheckRecord::skipped(Check::Timing, "the emulator has no times"),
                false => CheckRecord::passed(
                    Check::Timing,
                    format!("{together}with timed launches checked at random"),
                ),
            },
        ];
        (self.cases, self.compiler_log) = (cases, compiler_log);
    }

    pub(crate) fn add_probes(&mut self, Probed { checks, dropped, accuracy, weaknesses }: Probed) {
        self.checks.extend(checks);
        (self.dropped_probes, self.accuracy, self.weaknesses) = (dropped, accuracy, weaknesses);
    }

    /// What check 4 found, if the kernel passed it, worded for a later evaluation on a like card.
    pub(crate) fn probes(&self) -> Option<Probed> {
        const ELSEWHERE: &str = ", on another card of this model";
        let reworded = |record: &CheckRecord| CheckRecord {
            note: record.note.replace(ELSEWHERE, "") + ELSEWHERE,
            ..record.clone()
        };
        let checks: Vec<_> =
            self.checks.iter().filter(|record| record.check > Check::Timing).map(reworded).collect();
        (self.verdict == Verdict::Correct && self.missing_checks().next().is_none()).then(|| Probed {
            checks,
            dropped: self.dropped_probes.clone(),
            accuracy: self.accuracy.clone(),
            weaknesses: self.weaknesses.clone(),
        })
    }

    /// Those with no record, as for a kernel that was never probed, or was probed by an earlier release.
    pub fn missing_checks(&self) -> impl Iterator<Item = Check> {
        Check::ALL.into_iter().filter(|check| self.checks.iter().all(|record| record.check != *check))
    }

    /// Whether a hidden probe has shown a wrong answer or a stray access, which no other card would excuse.
    pub fn fails_a_probe(&self) -> bool {
        matches!(self.verdict, Verdict::Wrong | Verdict::Crashed) && self.failed_check() > Some(Check::Timing)
    }

    /// Also wipes the times.
    pub fn fail(&mut self, Failure { check, rejection, .. }: Failure) {
        (self.verdict, self.reason) = (rejection.verdict, Some(rejection.reason));
        (self.geometric_mean_ms, self.memory_cost) = (None, None);
        self.cases.iter_mut().for_each(|case| {
            (case.latency_ms, case.timed_launches, case.memory_cost, case.roofline, case.speedup_vs_vendor) =
                Default::default();
            case.slowdown = None;
        });
        self.checks.retain(|record| record.check != check);
        if self.checks.is_empty() {
            self.checks.extend(
                [Check::Compile, Check::Cases]
                    .into_iter()
                    .filter(|earlier| *earlier < check)
                    .map(|earlier| CheckRecord::passed(earlier, "")),
            );
        }
        self.checks.push(CheckRecord { check, status: Status::Failed, note: String::new() });
    }

    pub fn failed_check(&self) -> Option<Check> {
        self.checks.iter().find(|record| record.status == Status::Failed).map(|record| record.check)
    }

    /// Lower is better. Only a correct kernel has one.
    pub fn score(&self) -> Option<f64> {
        self.geometric_mean_ms.or(self.memory_cost)
    }

    /// The performance cases, from the one that is furthest from its ceiling.
    pub fn by_room_to_gain(&self) -> Vec<&CaseResult> {
        let room = |case: &CaseResult| {
            case.roofline.map(|roofline| -roofline.percent_of_ceiling).or(case.memory_cost).unwrap_or(0.0)
        };
        let mut timed: Vec<_> =
            self.cases.iter().rev().filter(|case| case.purpose == Purpose::Performance).collect();
        timed.sort_by(|a, b| room(b).total_cmp(&room(a)));
        timed
    }

    /// Takes the counters and the emulator's counts from another evaluation of the same kernel.
    pub fn adopt_counts(&mut self, other: &Self) {
        for (case, counted) in self.cases.iter_mut().zip(&other.cases) {
            (case.waste, case.counters) = (counted.waste, counted.counters.clone());
        }
    }

    /// Whether some time is far under what the card could do.
    pub fn suspect(&self) -> bool {
        self.cases.iter().any(|case| case.roofline.is_some_and(|roofline| roofline.suspect))
    }

    pub(crate) fn set_against(&mut self, baselines: &Baselines, task: &Task) -> anyhow::Result<()> {
        for (result, case) in self.cases.iter_mut().zip(&task.problem.cases) {
            let (Some(millis), instance) = (result.latency_ms, task.problem.instance(case)?) else {
                continue;
            };
            result.roofline =
                Some(Roofline::new(&task.problem, &instance, task.precision, &baselines.ceilings, millis)?);
            result.speedup_vs_vendor =
                baselines.vendor_ms.get(result.case_index).map(|vendor| vendor / millis);
        }
        Ok(())
    }
}
