//! What a sweep showed, small enough for a journal and a prompt.

use serde::{Deserialize, Serialize};

use super::Sweep;
use crate::spec::{Check, Tuned, describe_tuned};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// The parameters are kopt's own, since the kernel declared none.
    pub knobs: bool,
    pub space: usize,
    pub tried: usize,
    pub duplicates: usize,
    /// Did not compile, or could not launch.
    pub unlaunchable: usize,
    /// Were wrong, crashed or hung.
    pub faulty: usize,
    /// One of those, since it points at a bug that the picked configurations may share.
    pub fault: Option<String>,
    pub seconds: f64,
    pub cases: Vec<CaseFindings>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CaseFindings {
    pub case_index: usize,
    pub picked: Tuned,
    pub picked_ms: f64,
    /// Absent if the untuned configuration failed.
    pub default_ms: Option<f64>,
    pub parameters: Vec<ParameterFindings>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ParameterFindings {
    pub name: String,
    /// Each listed value, least first, with the best time of any configuration that had it.
    pub best_ms: Vec<(i64, Option<f64>)>,
}

impl ParameterFindings {
    fn timed(&self) -> Vec<(i64, f64)> {
        self.best_ms.iter().filter_map(|(value, millis)| Some((*value, (*millis)?))).collect()
    }

    /// How many times slower the worst value is than the best, each at its own best.
    pub fn effect(&self) -> f64 {
        let times = || self.timed().into_iter().map(|(_, millis)| millis);
        times().reduce(f64::max).zip(times().reduce(f64::min)).map_or(1.0, |(worst, best)| worst / best)
    }

    /// Whether the fastest value is the least or the greatest listed. A switch has no edges.
    pub fn edge(&self) -> Option<&'static str> {
        let (best, _) = self.timed().into_iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
        match self.best_ms[..] {
            [(0, _), (1, _)] | [_] => None,
            [(least, _), ..] if least == best => Some("least"),
            [.., (greatest, _)] if greatest == best => Some("greatest"),
            _ => None,
        }
    }
}

impl Sweep {
    pub fn findings(&self) -> Findings {
        let failures =
            || self.trials.iter().filter(|trial| !trial.duplicate).filter_map(|trial| trial.failure.as_ref());
        let faults = || {
            failures().filter(|failure| {
                failure.check != Check::Compile
                    && failure.rejection.verdict != crate::spec::Verdict::CompileError
            })
        };
        let case = |(case, winner): (usize, Option<usize>)| {
            let time = |trial: usize| self.trials[trial].raced[case].or(self.trials[trial].millis[case]);
            let parameter = |(position, (name, values)): (usize, (&String, &Vec<i64>))| {
                let best = |value: &i64| {
                    self.trials
                        .iter()
                        .filter(|trial| trial.values[position] == *value)
                        .filter_map(|trial| trial.millis[case])
                        .min_by(f64::total_cmp)
                };
                let mut best_ms: Vec<_> = values.iter().map(|value| (*value, best(value))).collect();
                best_ms.sort_by_key(|(value, _)| *value);
                ParameterFindings { name: name.clone(), best_ms }
            };
            Some(CaseFindings {
                case_index: self.cases[case],
                picked: self.tuned(&self.trials[winner?]),
                picked_ms: time(winner?)?,
                default_ms: self.defaults[case].and_then(time),
                parameters: self.parameters.iter().enumerate().map(parameter).collect(),
            })
        };
        Findings {
            knobs: self.knobs,
            space: self.space,
            tried: self.trials.len(),
            duplicates: self.trials.iter().filter(|trial| trial.duplicate).count(),
            unlaunchable: failures().count() - faults().count(),
            faulty: faults().count(),
            fault: faults()
                .next()
                .map(|failure| format!("{}: {}", describe_tuned(&failure.tuned), failure.rejection.reason)),
            seconds: self.seconds,
            cases: self.winners().into_iter().enumerate().filter_map(case).collect(),
        }
    }

    /// A row for each trial, with a time for each case.
    pub fn csv(&self) -> String {
        let cases = self.cases.iter().map(|case| format!("case_{case}_ms"));
        let header: Vec<String> = self
            .parameters
            .keys()
            .cloned()
            .chain(cases)
            .chain(["registers,spill_bytes,occupancy,verdict".into()])
            .collect();
        let row = |trial: &super::Trial| {
            let times = trial
                .millis
                .iter()
                .map(|millis| millis.map(|millis| format!("{millis:.5}")).unwrap_or_default());
            let verdict = trial
                .failure
                .as_ref()
                .map_or("correct".into(), |failure| failure.rejection.verdict.to_string());
            let rest =
                format!("{},{},{:.3},{verdict}\n", trial.registers, trial.spill_bytes, trial.occupancy);
            trial.values.iter().map(i64::to_string).chain(times).chain([rest]).collect::<Vec<_>>().join(",")
        };
        format!("{}\n{}", header.join(","), self.trials.iter().map(row).collect::<String>())
    }
}
