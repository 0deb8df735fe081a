//! A run's further workers. Each tunes, checks and probes a waiting candidate, which the first worker then only times.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, ensure};
use kopt_harness::support::cancel::Cancel;
use kopt_harness::worker::{Contest, LinkLost, Update};

use crate::journal::Run;
use crate::pool::WorkerLease;

const POLL: Duration = Duration::from_millis(20);

struct Errand {
    thread: JoinHandle<(WorkerLease, Result<Contest>)>,
    /// Set once the worker is there. Until then it may be queued behind the first worker's own job.
    begun: Arc<OnceLock<()>>,
}

#[derive(Default)]
pub(super) struct Spares {
    idle: Vec<WorkerLease>,
    /// These two are by candidate.
    busy: HashMap<usize, Errand>,
    done: HashMap<usize, Contest>,
    cancel: Cancel,
}

impl Drop for Spares {
    fn drop(&mut self) {
        self.cancel.request();
        self.busy.drain().for_each(|(_, errand)| drop(errand.thread.join()));
    }
}

impl Spares {
    /// A spare that fails is given up, unless it only lost its link. Its candidate goes back to waiting.
    fn gather(&mut self, home: &WorkerLease) {
        for (candidate, errand) in self.busy.extract_if(|_, errand| errand.thread.is_finished()) {
            match errand.thread.join() {
                Ok((mut lab, Ok(contest))) => {
                    lab.losses = 0;
                    self.done.insert(candidate, contest);
                    self.idle.push(lab);
                }
                Ok((mut lab, Err(error))) if error.is::<LinkLost>() && lab.losses == 0 => {
                    lab.losses += 1;
                    self.idle.push(lab);
                }
                Ok((lab, Err(error))) => {
                    home.say(Update::Notice(format!("going on without {}: {error:#}", lab.settings.home())))
                }
                Err(_) => {}
            }
        }
    }
}

impl Run {
    /// Gives each idle spare a candidate, the latest first, and returns what one has found of this one.
    pub(super) fn scout(&self, home: &mut WorkerLease, candidate: usize) -> Result<Option<Contest>> {
        let is_waiting =
            |number: &usize| *number != candidate && self.state().candidates[*number].result.is_none();
        let waiting: Vec<usize> = (0..self.state().candidates.len()).rev().filter(is_waiting).collect();
        let mut spares = match home.spares.take().and_then(|any| any.downcast::<Spares>().ok()) {
            Some(spares) => *spares,
            None if waiting.is_empty() || !home.settings.has_spares() => return Ok(None),
            None => {
                let mut spares = Spares::default();
                spares.idle =
                    home.places().iter().skip(1).map(|place| home.sibling(place, &spares.cancel)).collect();
                spares
            }
        };
        spares.gather(home);
        for number in waiting {
            let is_new = !spares.busy.contains_key(&number) && !spares.done.contains_key(&number);
            if let Some(lab) = spares.idle.pop_if(|_| is_new) {
                spares.busy.insert(number, self.send(lab, number, home)?);
            }
        }
        while spares.busy.get(&candidate).is_some_and(|errand| errand.begun.get().is_some()) {
            home.cancel.check()?;
            std::thread::sleep(POLL);
            spares.gather(home);
        }
        let done = spares.done.remove(&candidate);
        home.spares = Some(Box::new(spares));
        Ok(done)
    }

    fn send(&self, mut lab: WorkerLease, candidate: usize, home: &mut WorkerLease) -> Result<Errand> {
        let begun = Arc::new(OnceLock::new());
        let mark = begun.clone();
        let (proposal, first) = (&self.state().candidates[candidate].proposal, home.machine()?);
        let (source, seconds) = (self.blobs.text(&proposal.source)?, self.tune_seconds(proposal));
        let (frozen, blobs) = (self.frozen()?.clone(), self.blobs.clone());
        let work = move |lab: &mut WorkerLease| {
            let own = lab.machine()?;
            mark.get_or_init(|| ());
            ensure!(
                own.is_like(&first),
                "its {} with {} is unlike the first worker, so only a batch can use it",
                own.device.name,
                own.compiler
            );
            lab.open(&frozen.problem, &frozen.reference, &blobs)?;
            lab.worker()?.contest(&source, None, seconds)
        };
        let thread = std::thread::Builder::new().spawn(move || {
            let result = work(&mut lab);
            (lab, result)
        })?;
        Ok(Errand { thread, begun })
    }
}
