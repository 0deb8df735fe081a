//! Measures what a workload's times are set against.

use anyhow::{Result, bail};

use super::{Worker, unexpected};
use crate::check::Implementation;
use crate::measure::{Baselines, TorchTimes};
use crate::spec::{Failure, Precision};
use crate::worker::protocol::{Answer, Job};

impl Worker {
    /// Measures the card's ceilings, each case's transfers and the vendor baseline. The emulator has none.
    pub fn measure_baselines(&mut self, vendor: Option<&Implementation>) -> Result<Option<Baselines>> {
        if self.machine().device.emulated {
            return Ok(None);
        }
        if vendor.is_some_and(Implementation::is_torch) {
            // A failure comes again when it is timed, and is reported then.
            drop(self.run(Job::WarmTorch)?);
        }
        let ceilings = match self.run(Job::Ceilings)?.result {
            Ok(Answer::Ceilings(ceilings)) => ceilings,
            Ok(_) => return Err(unexpected()),
            Err(failure) => bail!("cannot measure the GPU's ceilings: {}", failure.rejection.reason),
        };
        let Ok(Answer::Transfers(transfers)) = self.run(Job::Transfers)?.result else {
            return Err(unexpected());
        };
        let (mut warnings, task) = (Vec::new(), self.open_task()?.clone());
        let mut time = |implementation: &Implementation, name: &str| match self
            .run(Job::Vendor(implementation.clone()))?
            .result
        {
            Ok(Answer::Times(times)) => Ok(times),
            Ok(_) => Err(unexpected()),
            Err(Failure { rejection, .. }) => {
                warnings.push(format!("{name} is left out ({}): {}", rejection.verdict, rejection.reason));
                Ok(Vec::new())
            }
        };
        let eager = Some(Implementation::reference(&task.reference)).filter(Implementation::is_torch);
        let eager_ms =
            eager.map(|eager| time(&eager, "PyTorch's time")).transpose()?.filter(|times| !times.is_empty());
        let mut torch = eager_ms.map(|eager_ms| TorchTimes {
            eager_ms,
            compiled_ms: Vec::new(),
            tf32: task.precision != Precision::Full,
        });
        let vendor_ms = match (vendor, &mut torch) {
            (Some(compiled @ Implementation::Torch { .. }), Some(torch)) => {
                torch.compiled_ms = time(compiled, "torch.compile")?;
                let is_faster =
                    torch.compiled_ms.last().is_some_and(|millis| Some(millis) < torch.eager_ms.last());
                if is_faster { &torch.compiled_ms } else { &torch.eager_ms }.clone()
            }
            (None | Some(Implementation::Torch { .. }), _) => Vec::new(),
            (Some(vendor), _) => time(vendor, "the baseline")?,
        };
        Ok(Some(Baselines { ceilings, transfers, vendor_ms, torch, warnings }))
    }
}
