//! Measures what a workload's times are set against.

use anyhow::{Result, bail};

use super::{Worker, unexpected};
use crate::check::Implementation;
use crate::evaluate::Evaluator;
use crate::measure::{Baselines, TorchTimes};
use crate::spec::{Failure, Precision, Rejection};
use crate::worker::protocol::{Answer, Done, Job};

fn left_out(name: &str, Failure { rejection, .. }: &Failure) -> String {
    format!("{name} is left out ({}): {}", rejection.verdict, rejection.reason)
}

impl Worker {
    /// Measures the card's ceilings, each case's transfers and the vendor baseline. The emulator has none.
    pub async fn measure_baselines(&mut self, vendor: Option<&Implementation>) -> Result<Option<Baselines>> {
        if self.machine().device.emulated {
            return Ok(None);
        }
        let Done { result, mut warnings, .. } = self.run(Job::Ceilings).await?;
        let ceilings = match result {
            Ok(Answer::Ceilings(ceilings)) => ceilings,
            Ok(_) => return Err(unexpected()),
            Err(failure) => bail!("cannot measure the GPU's ceilings: {}", failure.rejection.reason),
        };
        let Ok(Answer::Transfers(transfers)) = self.run(Job::Transfers).await?.result else {
            return Err(unexpected());
        };
        let reference = Implementation::reference(&self.task()?.reference);
        let mut torch = match vendor.into_iter().chain([&reference]).find(|each| each.is_torch()) {
            Some(code) => self.time_eagerly(code, &mut warnings).await?,
            None => None,
        };
        let vendor_ms = match (vendor, &mut torch) {
            (Some(code), Some(torch)) if code.is_torch() => {
                torch.compiled_ms = self.time(&code.in_form(true), "torch.compile", &mut warnings).await?;
                if !torch.compiled_ms.is_empty() {
                    self.time_in_turns(code, torch).await?;
                }
                let is_faster =
                    torch.compiled_ms.last().is_some_and(|millis| Some(millis) < torch.eager_ms.last());
                if is_faster { &torch.compiled_ms } else { &torch.eager_ms }.clone()
            }
            (Some(vendor), _) if !vendor.is_torch() => {
                self.time(vendor, "the baseline", &mut warnings).await?
            }
            _ => Vec::new(),
        };
        let torch_error = match self.run(Job::TorchError).await?.result {
            Ok(Answer::TorchError(error)) => error,
            _ => None,
        };
        Ok(Some(Baselines { ceilings, transfers, vendor_ms, torch, torch_error, warnings }))
    }

    /// Why this baseline in Python cannot be called. `Unsupported` blames the interpreter, and not the file.
    pub async fn fit_script(&mut self, source: &str) -> Result<Option<Rejection>> {
        Ok(self.run(Job::FitScript(source.into())).await?.result.err().map(|failure| failure.rejection))
    }

    /// A warning, unless this baseline in Python gives the reference's answers.
    pub async fn check_script(&mut self, source: &str) -> Result<Option<String>> {
        let failure = self.run(Job::CheckScript(source.into())).await?.result.err();
        Ok(failure.map(|failure| left_out("the baseline", &failure)))
    }

    /// A baseline is checked only once it has a time, since a PyTorch with no GPU would take long to answer.
    async fn time_eagerly(
        &mut self,
        code: &Implementation,
        warnings: &mut Vec<String>,
    ) -> Result<Option<TorchTimes>> {
        let eager_ms = self.time(&code.in_form(false), "PyTorch's time", warnings).await?;
        if eager_ms.is_empty() {
            return Ok(None);
        }
        if let Some(source) = code.script()
            && let Some(warning) = self.check_script(source).await?
        {
            warnings.push(warning);
            return Ok(None);
        }
        let tf32 = !matches!(self.task()?.precision, Precision::Full | Precision::Tf32Conv);
        Ok(Some(TorchTimes { eager_ms, compiled_ms: Vec::new(), tf32, cudnn_tf32: true }))
    }

    /// Times both forms again, so that a drifting clock cannot decide which is the faster.
    async fn time_in_turns(&mut self, code: &Implementation, torch: &mut TorchTimes) -> Result<()> {
        let forms = [false, true].map(|compiled| code.in_form(compiled).into());
        if let Ok((comparison, _)) = self.compare(forms.into()).await? {
            torch.adopt(&comparison.0);
        }
        Ok(())
    }

    /// One that fails has no times.
    async fn time(
        &mut self,
        implementation: &Implementation,
        name: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<f64>> {
        match self.run(Job::Vendor(implementation.clone())).await?.result {
            Ok(Answer::Times(times)) => Ok(times),
            Ok(_) => Err(unexpected()),
            Err(failure) => {
                warnings.push(left_out(name, &failure));
                Ok(Vec::new())
            }
        }
    }
}
