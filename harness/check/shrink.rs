//! Cuts a case down, within `ranges`, when the emulator cannot afford it.

use super::fixture::Recipe;
use super::oracle::Reference;
use super::{Bench, Contender, Subject};
use crate::spec::{Case, Instance, Number, Tensor, describe_scalars};
use crate::verdict::Outcome;

/// A few tenths of a second, which probes then take many times over. A case up to here runs as listed.
const AFFORDABLE_WORK: f64 = 1.2e8;
/// A case that must shrink is no longer the listed one, so it may as well be quick.
const QUICK_WORK: f64 = 1e7;

/// A guess, for a reference that the emulator cannot trace.
const WORK_PER_ELEMENT: f64 = 4.0;

/// Returns the work of the case as it will run.
pub(super) fn to_fit(bench: &Bench, case: &Case, recipe: &mut Recipe) -> Outcome<f64> {
    let work_of = |instance: &Instance| -> Outcome<f64> {
        let elements: usize = instance.tensors.iter().map(Tensor::span).sum();
        let flops = bench.task.problem.flops_of(instance)?.unwrap_or(0);
        let guess = WORK_PER_ELEMENT * elements as f64 + flops as f64;
        let Reference::Kernel(reference) = &bench.oracle.reference else { return Ok(guess) };
        let call = reference.dry_call(instance).map_err(|fault| fault.at(&recipe.place))?;
        let traced = bench.rig.watched(recipe.stage(Subject::Reference), |device| device.survey(&call))?.work;
        // A survey runs on zeros, which make rows and sequences empty where an input gives their lengths.
        let follows_data = bench.task.problem.setup.is_some() || instance.stated_bytes.is_some();
        Ok(if follows_data { traced.max(guess) } else { traced })
    };
    let (mut case, mut instance) = (case.clone(), recipe.instance.clone());
    let mut work = work_of(&instance)?;
    if work > AFFORDABLE_WORK || !bench.has_room_for(&instance) {
        while let Some(smaller) =
            halved(bench, &case).filter(|_| work > QUICK_WORK || !bench.has_room_for(&instance))
        {
            (case, instance) = smaller;
            work = work_of(&instance)?;
        }
    }
    if instance != recipe.instance {
        recipe.place += &format!(", shrunk to {}", describe_scalars(&instance.scalars));
        recipe.instance = instance;
    }
    recipe.patience = (2.0 * work / AFFORDABLE_WORK).max(1.0);
    Ok(work)
}

/// The case with its largest size halved. An odd size stays odd, so a ragged case stays ragged.
fn halved(bench: &Bench, case: &Case) -> Option<(Case, Instance)> {
    let problem = &bench.task.problem;
    let bytes = problem.instance(case).ok().filter(|_| case.resizable())?.bytes();
    let options = super::shapes::sizes(problem).filter_map(|(name, range)| {
        let value = case.scalars.get(name)?.as_i64()?;
        let mut smaller = case.clone();
        smaller.scalars.insert(name.into(), Number::Int(range.snap((value / 2) | (value & 1)).into()));
        problem.constrain(&mut smaller.scalars, Some(name));
        let instance = problem.instance(&smaller).ok().filter(|instance| instance.bytes() < bytes)?;
        bench.oracle.reference.has_plan_for(&instance).then_some((value, smaller, instance))
    });
    options.max_by_key(|(value, ..)| *value).map(|(_, smaller, instance)| (smaller, instance))
}
