//! What every probe works with.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::replay::Replay;
use crate::check::oracle::TestData;
use crate::check::workload::LoadedWorkload;
use crate::check::{Accuracy, Implementation};
use crate::exec::{InputSpec, Program};
use crate::spec::{Check, CheckRecord, Fault, Instance, Outcome, Rejection, describe_scalars};

/// Past this, the emulator runs only the most telling probes of a case.
pub(super) const HEAVY_WORK: f64 = 5e7;

/// A probe that the reference could not answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Dropped {
    pub probe: String,
    pub reason: String,
}

impl Dropped {
    pub(crate) fn failed(probe: String, rejection: &Rejection) -> Self {
        Self { reason: format!("the reference fails{}", rejection.reason.trim_start_matches(&probe)), probe }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Probed {
    pub checks: Vec<CheckRecord>,
    pub dropped: Vec<Dropped>,
    pub accuracy: Option<Accuracy>,
    /// Each with its cause and its fix.
    pub weaknesses: Vec<String>,
}

/// Replays calls under compute-sanitizer, in another process.
pub(super) type Sanitize<'a> = &'a dyn Fn(Replay) -> Outcome<Vec<CheckRecord>>;

pub(super) struct Prober<'a> {
    pub(super) workload: &'a LoadedWorkload,
    pub(super) program: &'a Program,
    /// What may stand for plain arithmetic, from the best.
    pub(super) plain: &'a [Implementation],
    /// Probes on which the reference took an earlier runner down.
    pub(super) fatal: &'a [Dropped],
    /// The greatest share of NaN and infinities that the reference gives in a listed case.
    pub(super) usual_non_finite: f64,
    pub(super) sanitize: Sanitize<'a>,
    /// The hidden shapes that have run.
    pub(super) shapes: Vec<InputSpec>,
    /// The hidden values that have run.
    pub(super) tried: Vec<InputSpec>,
    /// The share of `allclose`'s room that the kernel uses.
    pub(super) closeness: Option<f64>,
    pub(super) result: Probed,
}

impl Prober<'_> {
    /// `None` if the reference overflows or fails here. A crash on a GPU is passed up, since it needs a new runner.
    pub(super) fn data(&mut self, inputs: &InputSpec) -> Outcome<Option<Rc<TestData>>> {
        self.answered(inputs, LoadedWorkload::try_data)
    }

    pub(super) fn answered(
        &mut self,
        inputs: &InputSpec,
        answer: fn(&LoadedWorkload, &InputSpec) -> Outcome<Rc<TestData>>,
    ) -> Outcome<Option<Rc<TestData>>> {
        let reason = match self.unless_reference_fails(inputs, || answer(self.workload, inputs))? {
            Ok(data) if data.non_finite_share <= 2.0 * self.usual_non_finite => return Ok(Some(data)),
            Ok(_) => "the reference gives NaN or infinity".into(),
            Err(reason) => reason,
        };
        self.result.dropped.push(Dropped { probe: inputs.place.clone(), reason });
        Ok(None)
    }

    /// For values that the reference need not take, so that its failure drops nothing.
    pub(super) fn optional(&self, inputs: &InputSpec) -> Outcome<Option<Rc<TestData>>> {
        Ok(self.unless_reference_fails(inputs, || self.workload.try_data(inputs))?.ok())
    }

    /// The inner error says how the reference failed.
    pub(super) fn unless_reference_fails<T>(
        &self,
        inputs: &InputSpec,
        run: impl FnOnce() -> Outcome<T>,
    ) -> Outcome<Result<T, String>> {
        if let Some(dropped) = self.fatal.iter().find(|dropped| dropped.probe == inputs.place) {
            return Ok(Err(dropped.reason.clone()));
        }
        match self.workload.survived(run()) {
            Ok(result) => {
                Ok(result.map_err(|failure| Dropped::failed(inputs.place.clone(), &failure).reason))
            }
            Err(Fault::OutOfMemory(_)) => Ok(Err("the device has too little memory".into())),
            Err(fault) => Err(fault),
        }
    }

    pub(super) fn record(&mut self, check: Check, count: usize, passed: String, skipped: &str) {
        self.result.checks.push(if count > 0 {
            CheckRecord::passed(check, passed)
        } else {
            CheckRecord::skipped(check, skipped)
        });
    }

    pub(super) fn inputs_of(&self, instance: Instance) -> InputSpec {
        let place = format!("hidden probe: the shape {}", describe_scalars(&instance.scalars));
        // The emulator gives a heavy case more time, which a shape that is as large needs too.
        let no_larger =
            self.workload.cases.iter().filter(|case| case.inputs.instance.bytes() <= 2 * instance.bytes());
        let time_factor = no_larger.map(|case| case.inputs.time_factor).fold(1.0, f64::max);
        InputSpec {
            hidden: true,
            time_factor,
            ..InputSpec::new(place, instance, self.workload.task.seed + 1)
        }
    }
}
