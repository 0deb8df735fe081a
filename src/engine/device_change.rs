//! Takes a run to another device without losing a winner that a GPU timed.

use anyhow::{Result, ensure};
use kopt_harness::spec::Verdict;
use kopt_harness::worker::{Machine, Update};

use crate::journal::{Event, Judgement, Run};
use crate::pool::WorkerLease;
use crate::support::BadInput;

impl Run {
    /// Starts the worker, and notes its device if that is new to the run. Returns whether it is.
    pub(crate) fn attach(&mut self, lab: &mut WorkerLease) -> Result<bool> {
        let machine = lab.machine()?;
        if let Some((_, card)) = self.state().timed_winner().filter(|_| machine.device.emulated) {
            let refusal = format!(
                "this run's winner was timed on {}, and the emulator has no times to set against it\n{}",
                card.device.name,
                self.without_a_gpu()
            );
            return Err(BadInput(refusal).into());
        }
        if self.state().is_current(&machine.device.id) {
            return Ok(false);
        }
        lab.spares = None;
        match self.state().timed_winner().map(|(best, _)| best.proposal.candidate) {
            Some(winner) => self.all_or_nothing(|run| run.measure_again(winner, machine, lab))?,
            None => self.record(&Event::Device(Box::new(machine)))?,
        }
        Ok(true)
    }

    pub(crate) fn without_a_gpu(&self) -> String {
        format!(
            "help: resume it on a GPU, which --worker-command 'ssh HOST kopt worker' can reach; `kopt export` and \
             `kopt report` need none, and `kopt --from {} --device cpu` starts a new run on the emulator",
            self.dir.display()
        )
    }

    /// Gives the winner all the figures on the new card that it had on the old.
    fn measure_again(&mut self, winner: usize, machine: Machine, lab: &mut WorkerLease) -> Result<()> {
        let was_concluded = self.state().conclusion().is_some();
        let is_alike = self.state().timed_winner().is_some_and(|(_, card)| card.is_like(&machine));
        lab.say(Update::Notice(format!("measuring the winner again, on {}", machine.device.name)));
        self.record(&Event::Device(Box::new(machine)))?;
        self.record(&self.gauge(lab)?)?;
        self.record(&self.evaluate(lab, winner)?)?;
        if !is_alike {
            self.retune(lab, winner)?.iter().try_for_each(|event| self.record(event))?;
        }
        let first_correct =
            self.state().candidates.iter().position(|each| each.verdict() == Some(Verdict::Correct));
        if let Some(baseline) = first_correct.filter(|first| *first != winner) {
            self.record(&self.evaluate(lab, baseline)?)?;
        }
        if was_concluded {
            self.record(&self.conclude(lab)?)?;
        }
        Ok(())
    }

    /// Refuses a judgement that would unseat the winner with no paired measurement.
    pub(super) fn check_winner_holds(&self, candidate: usize, result: &Judgement) -> Result<()> {
        let own = self.state().timed_winner().filter(|(best, _)| best.proposal.candidate == candidate);
        let Some((_, card)) = own else { return Ok(()) };
        ensure!(
            result.promoted && !result.evaluation.emulated,
            "the winner, which was timed on {}, fails on this card, so the run stays as it was ({}: {})\n\
             help: resume it on a card like that one, or start a new run here from its candidates with `kopt --from {}`",
            card.device.name,
            result.evaluation.verdict,
            result.evaluation.reason.as_deref().unwrap_or_default().trim(),
            self.dir.display()
        );
        Ok(())
    }
}
