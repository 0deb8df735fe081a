//! What a workload's times are set against on one card.

use serde::{Deserialize, Serialize};

use super::timing::time_checked;
use super::{Ceilings, geometric_mean};
use crate::check::{Bench, Entrant, Layout};
use crate::spec::{Purpose, Tensor};
use crate::verdict::Outcome;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Yardsticks {
    pub ceilings: Ceilings,
    /// By case.
    pub transfers: Vec<Transfer>,
    /// The vendor baseline's time in each case, and then their geometric mean. Empty if there is none.
    pub vendor_ms: Vec<f64>,
    pub warnings: Vec<String>,
}

/// From and to pinned host memory, which is the best case.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub upload_ms: f64,
    pub download_ms: f64,
}

impl Bench {
    pub(crate) fn transfers(&self) -> Outcome<Vec<Transfer>> {
        let mut transfers = vec![Transfer::default(); self.cases.len()];
        for case in &self.cases {
            let time = |moved: fn(&&Tensor) -> bool| {
                self.rig.device.time_transfer(case.full.tensors.iter().filter(moved).map(Tensor::bytes).sum())
            };
            transfers[case.index] = Transfer {
                upload_ms: time(|tensor| tensor.data.is_some())?[0],
                download_ms: time(|tensor| tensor.output)?[1],
            };
        }
        Ok(transfers)
    }

    /// A baseline is checked and timed exactly as a candidate is, since one that computes something else proves nothing.
    pub(crate) fn time_vendor(&self, vendor: &Entrant) -> Outcome<Vec<f64>> {
        let (contender, mut times) = (self.contender(vendor)?, vec![0.0; self.cases.len()]);
        for case in &self.cases {
            let fixture = self.fixture(case)?;
            self.trial(&*contender, &fixture, Layout::USUAL, "")?;
            times[case.index] = time_checked(self, &*contender, &fixture)?.0;
        }
        let scored = self
            .cases
            .iter()
            .filter(|case| case.purpose == Purpose::Performance)
            .map(|case| times[case.index]);
        let mean = geometric_mean(scored);
        times.push(mean);
        Ok(times)
    }
}
