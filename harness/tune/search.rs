//! The sweep: propose, compile, check, time a little, and race the best.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use indexmap::IndexMap;

use super::pool::{CompileFn, CompilePool, Compiled};
use super::strategy::{Observation, Strategy};
use super::{Sweep, Trial, builtin};
use crate::lang::{Image, Kernel, Unit};
use crate::spec::{
    Check, DeviceInfo, Failure, Fault, Limits, Plan, Problem, Purpose, Rejection, Resolved, Scalars, Verdict,
};
use crate::support::blob;
use crate::support::random::Random;

const MAX_POINTS: usize = 20_000;
/// If this many configurations all fail, the fault is the kernel's and not theirs.
const GIVE_UP_AFTER: usize = 16;
/// The rest of the time is kept for the race.
const SCREENING_SHARE: f64 = 0.85;
/// Each round of the race: how many run, how far behind the leader they may be, and their launches.
const ROUNDS: [(usize, f64, usize); 2] = [(6, 1.10, 10), (3, 1.03, 30)];
/// A round with time for fewer would tell no more than screening did.
const LEAST_LAUNCHES: usize = 5;

/// The device, as the tuner sees it. The inner error is the kernel's fault.
pub(crate) trait Tester {
    fn screen(&mut self, source: &str, case: usize, leader_ms: Option<f64>) -> Result<Result<f64, Failure>>;
    fn race(
        &mut self,
        sources: Vec<String>,
        case: usize,
        launches: usize,
    ) -> Result<Result<Vec<f64>, Failure>>;
    /// The time lost so far to other users of the device.
    fn waited(&self) -> Duration;
    fn progress(&mut self, text: String);
}

pub(crate) struct Setup<'a> {
    pub(crate) problem: &'a Problem,
    pub(crate) device: &'a DeviceInfo,
    pub(crate) limits: Limits,
    pub(crate) seed: u64,
    pub(crate) budget: Duration,
    pub(crate) compile: CompileFn,
    pub(crate) cores: usize,
}

struct Search<'a> {
    setup: &'a Setup<'a>,
    /// As the limits leave it.
    device: DeviceInfo,
    tester: &'a mut dyn Tester,
    sweep: Sweep,
    scalars: Vec<Scalars>,
    /// Each configuration, with whether it applies to each case. The cases' defaults come first.
    points: IndexMap<Vec<i64>, Vec<bool>>,
    /// For each case, its own search and the points that it is over.
    strategies: Vec<(Strategy, Vec<usize>)>,
    taken: Vec<bool>,
    /// The trial that first had each compiled code and launches.
    codes: HashMap<String, usize>,
    /// When the search began, and how long the tester had waited by then.
    start: (Instant, Duration),
}

/// `None` if the plan is invalid, which checking the kernel will explain.
pub(crate) fn sweep(source: &str, setup: &Setup, tester: &mut dyn Tester) -> Result<Option<Sweep>> {
    let Ok(mut search) = Search::new(source, setup, tester) else { return Ok(None) };
    let screening = setup.budget.mul_f64(SCREENING_SHARE);
    search.screen_all(screening)?;
    let (racing, cases) = (setup.budget - search.elapsed().min(screening), search.scalars.len());
    (0..cases).try_for_each(|case| search.race(case, racing.as_secs_f64() * 1e3 / cases as f64))?;
    Ok(Some(Sweep { seconds: search.elapsed().as_secs_f64(), ..search.sweep }))
}

impl<'a> Search<'a> {
    fn new(source: &str, setup: &'a Setup, tester: &'a mut dyn Tester) -> Result<Self> {
        let start = (Instant::now(), tester.waited());
        let (problem, device) = (setup.problem, setup.limits.narrow(setup.device));
        let knobs = Plan::parse(source, &problem.signature)?.tunables().next().is_none();
        let source = if knobs { builtin::add(source, |_| true) } else { source.into() };
        let plan = Plan::parse(&source, &problem.signature)?;
        let cases: Vec<usize> = (0..problem.cases.len())
            .filter(|case| problem.cases[*case].purpose == Purpose::Performance)
            .collect();
        let scalars = cases
            .iter()
            .map(|case| Ok(problem.instance(&problem.cases[*case])?.scalars))
            .collect::<Result<Vec<_>>>()?;

        let defaults: Vec<Option<Vec<i64>>> = scalars
            .iter()
            .map(|scalars| {
                plan.resolve(scalars, &device)
                    .ok()
                    .map(|resolved| resolved.configuration.tuned.into_values().collect())
            })
            .collect();
        let mut points: IndexMap<Vec<i64>, Vec<bool>> =
            defaults.iter().flatten().map(|values| (values.clone(), vec![false; cases.len()])).collect();
        for (case, (scalars, default)) in scalars.iter().zip(&defaults).enumerate() {
            // The same stream for every case, so that sampled spaces overlap and share their compiles.
            let space = plan.space(scalars, &device, MAX_POINTS, &mut Random::new(setup.seed, "space"))?;
            for values in space.into_iter().chain(default.clone()) {
                points.entry(values).or_insert_with(|| vec![false; cases.len()])[case] = true;
            }
        }
        let strategy = |case: usize| {
            let own: Vec<usize> = (0..points.len()).filter(|point| points[*point][case]).collect();
            let values: Vec<Vec<i64>> = points
                .iter()
                .filter(|(_, applies)| applies[case])
                .map(|(values, _)| values.clone())
                .collect();
            (Strategy::new(&values, setup.seed + case as u64), own)
        };
        let strategies = (0..cases.len()).map(strategy).collect();
        let parameters = plan.tunables().map(|(name, values)| (name.into(), values.into())).collect();
        let defaults = defaults.iter().map(|values| points.get_index_of(values.as_ref()?)).collect();
        let sweep = Sweep {
            source,
            knobs,
            parameters,
            cases,
            defaults,
            space: points.len(),
            trials: Vec::new(),
            seconds: 0.0,
        };
        Ok(Self {
            setup,
            device,
            tester,
            sweep,
            scalars,
            taken: vec![false; points.len()],
            points,
            strategies,
            codes: HashMap::new(),
            start,
        })
    }

    /// Waiting for the device does not count, or a busy one would leave kernels untuned.
    fn elapsed(&self) -> Duration {
        self.start.0.elapsed().saturating_sub(self.tester.waited() - self.start.1)
    }

    fn pinned(&self, values: &[i64]) -> String {
        Plan::with_picks(
            &self.sweep.source,
            &[(self.sweep.parameters.keys().cloned().zip(values.iter().copied()).collect(), None)],
        )
    }

    fn point(&self, point: usize) -> (&[i64], &[bool]) {
        self.points.get_index(point).map_or((&[], &[]), |(values, applies)| (values, applies))
    }

    /// The point's launches in each case where it applies and can launch. The error is for one that can nowhere.
    fn plans(&self, point: usize) -> Result<(Plan, Vec<(usize, Resolved)>)> {
        let (values, applies) = self.point(point);
        let plan =
            Plan::parse(&self.pinned(values), &self.setup.problem.signature)?.aligned_as(self.setup.problem);
        let tried = (0..applies.len())
            .filter(|case| applies[*case])
            .map(|case| Ok((case, plan.resolve(&self.scalars[case], &self.device)?)));
        let (launchable, refused): (Vec<Result<_>>, Vec<_>) = tried.partition(Result::is_ok);
        let plans =
            if launchable.is_empty() { refused } else { launchable }.into_iter().collect::<Result<_>>()?;
        Ok((plan, plans))
    }

    /// The cases take turns to propose.
    fn propose(&mut self, turn: usize) -> Option<usize> {
        let (count, taken) = (self.strategies.len(), &self.taken);
        let point = (0..count).find_map(|offset| {
            let (strategy, own) = &mut self.strategies[(turn + offset) % count];
            std::iter::from_fn(|| strategy.propose()).map(|index| own[index]).find(|point| !taken[*point])
        })?;
        self.taken[point] = true;
        Some(point)
    }

    /// The defaults are always tried, however short the time.
    fn screen_all(&mut self, deadline: Duration) -> Result<()> {
        let (mut pool, mut ready) =
            (CompilePool::new(self.setup.compile.clone(), self.setup.cores), VecDeque::<Compiled>::new());
        let default_points = std::mem::replace(&mut self.sweep.defaults, vec![None; self.scalars.len()]);
        let defaults = default_points.iter().flatten().max().map_or(0, |last| last + 1);
        self.taken[..defaults].fill(true);
        let (mut submitted, mut defaults_left) = (0, defaults);
        // A compile's limit runs on while the search waits for the device, so it gets a second chance.
        let (mut cut_short, mut again) = (HashSet::new(), Vec::new());
        loop {
            let left = deadline.saturating_sub(self.elapsed());
            let failing = self.sweep.trials.len() >= GIVE_UP_AFTER
                && self.sweep.trials.iter().all(|trial| trial.failure.is_some());
            let over = left.is_zero() || failing;
            if over && defaults_left == 0 {
                return Ok(());
            }
            // Only so much waits for the GPU, so that proposals can still learn from it.
            while pool.has_room() && ready.len() < self.setup.cores {
                let next = if submitted < defaults {
                    Some(submitted)
                } else {
                    (!over).then(|| again.pop().or_else(|| self.propose(submitted))).flatten()
                };
                let Some(point) = next else { break };
                submitted += 1;
                match self.plans(point) {
                    Ok((plan, plans)) => {
                        let units = plans
                            .iter()
                            .map(|(_, each)| {
                                Unit::new(&plan, &each.configuration, each.kernels(), self.setup.limits)
                            })
                            .collect();
                        pool.submit(point, units, if point < defaults { Duration::MAX } else { left });
                    }
                    Err(cause) => {
                        ready.push_back((point, Err(Fault::kernel(Verdict::CompileError, cause.to_string()))))
                    }
                }
            }
            ready.extend(pool.finished(ready.is_empty()));
            // The defaults go first, so that twins count as theirs and the leader's time is known early.
            let at = ready.iter().position(|(point, _)| *point < defaults);
            if at.is_none() && defaults_left > 0 && !ready.is_empty() {
                ready.extend(pool.finished(true));
                continue;
            }
            let Some((point, images)) = ready.remove(at.unwrap_or(0)) else { return Ok(()) };
            if point < defaults {
                defaults_left -= 1;
                let own = default_points
                    .iter()
                    .zip(&mut self.sweep.defaults)
                    .filter(|(default, _)| **default == Some(point));
                own.for_each(|(_, trial)| *trial = Some(self.sweep.trials.len()));
            } else if self.elapsed() >= deadline {
                continue;
            } else if matches!(&images, Err(Fault::Kernel(rejection)) if rejection.verdict == Verdict::Timeout)
                && cut_short.insert(point)
            {
                again.push(point);
                continue;
            }
            self.record(point, images)?;
        }
    }

    fn record(&mut self, point: usize, images: Result<Vec<Image>, Fault>) -> Result<()> {
        let blank = vec![None; self.scalars.len()];
        let mut trial = Trial {
            values: self.point(point).0.into(),
            millis: blank.clone(),
            raced: blank,
            ..Trial::default()
        };
        match images {
            Ok(images) => self.measure(point, &images, &mut trial)?,
            Err(Fault::Kernel(rejection)) => trial.fail(self.failure(&trial, rejection)),
            Err(Fault::Harness(error)) => return Err(error),
            Err(Fault::OutOfMemory(_)) => anyhow::bail!("the compiler ran out of memory"),
        }
        for (case, (strategy, own)) in self.strategies.iter_mut().enumerate() {
            if let Ok(index) = own.binary_search(&point) {
                let Trial { registers, spill_bytes, occupancy, .. } = trial;
                strategy.observe(
                    index,
                    Observation { millis: trial.millis[case], registers, spill_bytes, occupancy },
                );
            }
        }
        self.sweep.trials.push(trial);
        self.tester.progress(format!(
            "tuning: {} of {} configurations",
            self.sweep.trials.len(),
            self.sweep.space
        ));
        Ok(())
    }

    fn failure(&self, trial: &Trial, rejection: Rejection) -> Failure {
        Failure { check: Check::Compile, rejection, tuned: self.sweep.tuned(trial) }
    }

    fn measure(&mut self, point: usize, images: &[Image], trial: &mut Trial) -> Result<()> {
        let ((plan, plans), mut code) = (self.plans(point)?, String::new());
        let mut occupancies = Vec::new();
        for ((case, resolved), image) in plans.iter().zip(images) {
            // Screening says why one cannot launch.
            let conventions = Kernel::conventions(&image.kernels);
            let compiled = plan.resolve_compiled(resolved, &conventions, &self.scalars[*case], &self.device);
            let resolved = compiled.as_ref().unwrap_or(resolved);
            let launches: Vec<_> = resolved
                .launches
                .iter()
                .map(|launch| (&launch.kernel, launch.geometry, &launch.arguments))
                .collect();
            code += &format!(
                "{case} {} {launches:?} {:?} {:?}\n",
                blob::hash(&image.bytes),
                resolved.scratch,
                resolved.tensor_maps
            );
            for launch in &resolved.launches {
                let used = image
                    .kernels
                    .iter()
                    .find(|kernel| kernel.name == launch.kernel)
                    .and_then(|kernel| kernel.resources)
                    .unwrap_or_default();
                (trial.registers, trial.spill_bytes) =
                    (trial.registers.max(used.registers), trial.spill_bytes.max(used.spill_store_bytes));
                occupancies.push(self.setup.device.occupancy(used, launch.geometry));
            }
        }
        trial.occupancy = occupancies.into_iter().fold(1.0, f64::min);
        let first = *self.codes.entry(blob::hash(code.as_bytes())).or_insert(self.sweep.trials.len());
        if let Some(twin) = self.sweep.trials.get(first) {
            (trial.millis, trial.failure, trial.duplicate) =
                (twin.millis.clone(), twin.failure.clone(), true);
            return Ok(());
        }
        let source = self.pinned(&trial.values);
        for (case, _) in plans {
            let leader =
                self.sweep.trials.iter().filter_map(|other| other.millis[case]).min_by(f64::total_cmp);
            match self.tester.screen(&source, self.sweep.cases[case], leader)? {
                Ok(millis) => trial.millis[case] = Some(millis),
                Err(failure) => {
                    let ran = failure.rejection.verdict != Verdict::CompileError;
                    let check = if ran { Check::Cases } else { Check::Compile };
                    trial.fail(Failure { check, tuned: self.sweep.tuned(trial), ..failure });
                    break;
                }
            }
        }
        Ok(())
    }

    /// The default always runs, since a pick must be seen to beat it.
    fn race(&mut self, case: usize, mut left_ms: f64) -> Result<()> {
        for (places, behind, launches) in ROUNDS {
            let (ranking, trials) = (self.sweep.ranking(case), &self.sweep.trials);
            let close = ranking.iter().take(places).filter(|(_, millis)| *millis <= behind * ranking[0].1);
            let default = self.sweep.defaults[case].filter(|trial| trials[*trial].millis[case].is_some());
            let field: indexmap::IndexSet<usize> = close.map(|(trial, _)| *trial).chain(default).collect();
            let lap_ms: f64 = field.iter().filter_map(|trial| trials[*trial].millis[case]).sum();
            // Two more laps warm up.
            let launches = launches.min((left_ms / lap_ms - 2.0) as usize);
            if field.len() < 2 || launches < LEAST_LAUNCHES {
                break;
            }
            left_ms -= (launches + 2) as f64 * lap_ms;
            let sources = field.iter().map(|trial| self.pinned(&trials[*trial].values)).collect();
            // A kernel that fails only now and then has no race times, and meets the full checks next.
            let Ok(times) = self.tester.race(sources, self.sweep.cases[case], launches)? else { break };
            self.sweep.trials.iter_mut().for_each(|trial| trial.raced[case] = None);
            field
                .into_iter()
                .zip(times)
                .for_each(|(trial, millis)| self.sweep.trials[trial].raced[case] = Some(millis));
        }
        Ok(())
    }
}
