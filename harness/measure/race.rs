//! The tuner's two measurements: a quick one of every configuration, and a longer one of the best few.

use anyhow::Context;

use super::paired::interleave;
use super::statistics::median;
use super::timing::{Sampling, time};
use crate::check::{Bench, Contender, Listed, Subject};
use crate::random::{Random, fresh_seed};
use crate::verdict::Outcome;

/// A configuration this many times slower than the leader needs no second look.
const HOPELESS: f64 = 1.5;
const QUICK_LAUNCHES: usize = 3;

fn listed(bench: &Bench, case: usize) -> Outcome<&Listed> {
    Ok(bench.cases.iter().find(|listed| listed.index == case).context("there is no such case")?)
}

/// Checks the kernel on one case, and returns the least of a few times.
pub(crate) fn screen(bench: &Bench, source: &str, case: usize, leader_ms: Option<f64>) -> Outcome<f64> {
    let (program, fixture) = (bench.program(source)?, bench.fixture(listed(bench, case)?)?);
    let workspace = bench.timed_workspace(&*program, &fixture)?;
    // The first launch of a module pays for loading its code, so it is checked but is never the only time.
    let calls = [&workspace.call; 2];
    let first = bench.rig.watched(fixture.recipe.stage(Subject::Candidate), |device| device.time(&calls))?;
    bench.verify(&fixture, &workspace)?;
    let least = first.into_iter().fold(f64::MAX, f64::min);
    let more = if leader_ms.is_some_and(|leader| least > HOPELESS * leader) { 0 } else { QUICK_LAUNCHES };
    Ok(time(bench, &fixture, &vec![&workspace.call; more], least)?.into_iter().fold(least, f64::min))
}

/// The median time of each kernel on one case, interleaved.
pub(crate) fn race(bench: &Bench, sources: &[String], case: usize, launches: usize) -> Outcome<Vec<f64>> {
    let programs = sources.iter().map(|source| bench.program(source)).collect::<Outcome<Vec<_>>>()?;
    let contenders: Vec<&dyn Contender> =
        programs.iter().map(|program| &**program as &dyn Contender).collect();
    let (fixture, sampling) = (bench.fixture(listed(bench, case)?)?, Sampling { warmup: 1, launches });
    let samples = interleave(bench, &contenders, &fixture, sampling, &mut Random::new(fresh_seed(), "race"))?;
    Ok(samples.iter().map(|samples| median(samples)).collect())
}
