//! Cuts a case down, within `ranges`, when the emulator cannot afford it.

use super::oracle::{Oracle, Reference};
use crate::exec::{InputSpec, Launchable, Program, Subject};
use crate::spec::{Case, Fault, Instance, Number, Outcome, Problem, Tensor, Verdict, describe_scalars};

/// A few tenths of a second, which probes then take many times over. A case up to here runs as listed.
const AFFORDABLE_WORK: f64 = 1.2e8;
/// A case that must shrink is no longer the listed one, so it may as well be quick.
const QUICK_WORK: f64 = 1e7;

/// A guess, for a reference that the emulator cannot trace.
const WORK_PER_ELEMENT: f64 = 4.0;

/// What Triton's interpreter runs in a tenth of a second or less. It takes about a millisecond for a program.
const INTERPRETED_BYTES: f64 = 2.7e5;
const INTERPRETED_PROGRAMS: f64 = 32.0;
/// In multiples of that: a case that runs as listed, and one that is too large if it cannot shrink.
const LISTED_LOAD: f64 = 4.0;
const MOST_LOAD: f64 = 128.0;

fn interpreted_load(program: &Program, instance: &Instance) -> f64 {
    let launches = program.resolve(instance).map(|resolved| resolved.launches).unwrap_or_default();
    let programs = launches.iter().map(|launch| launch.geometry.blocks()).max().unwrap_or(0);
    (instance.bytes() as f64 / INTERPRETED_BYTES).max(programs as f64 / INTERPRETED_PROGRAMS)
}

/// Returns the work of the case as it will run, with the kernel that the interpreter runs if there is one.
pub(super) fn to_fit(
    oracle: &Oracle,
    problem: &Problem,
    case: &Case,
    inputs: &mut InputSpec,
    interpreted: Option<&Program>,
) -> Outcome<f64> {
    let work_of = |instance: &Instance| -> Outcome<f64> {
        let elements: usize = instance.tensors.iter().map(Tensor::span).sum();
        let flops = problem.flops_of(instance)?.unwrap_or(0);
        let guess = WORK_PER_ELEMENT * elements as f64 + flops as f64;
        let Reference::Kernel(reference) = &oracle.reference else { return Ok(guess) };
        let call = reference.dry_call(instance).map_err(|fault| fault.at(&inputs.place))?;
        let traced =
            oracle.context.watched(inputs.stage(Subject::Reference), |device| device.survey(&call))?.work;
        // A survey runs on zeros, which make rows and sequences empty where an input gives their lengths.
        Ok(if problem.work_follows_data() { traced.max(guess) } else { traced })
    };
    let (mut case, mut instance) = (case.clone(), inputs.instance.clone());
    let load = |instance: &Instance| interpreted.map_or(0.0, |program| interpreted_load(program, instance));
    if load(&instance) > LISTED_LOAD {
        while let Some(smaller) = halved(oracle, problem, &case).filter(|_| load(&instance) > 1.0) {
            (case, instance) = smaller;
        }
    }
    if load(&instance) > MOST_LOAD {
        let reason =
            "it is too large for Triton's interpreter, and `ranges` allows no smaller shape; it needs a GPU";
        return Err(Fault::kernel(Verdict::Unsupported, reason).at(&inputs.place));
    }
    let mut work = work_of(&instance)?;
    if work > AFFORDABLE_WORK || !oracle.has_room_for(&instance) {
        while let Some(smaller) =
            halved(oracle, problem, &case).filter(|_| work > QUICK_WORK || !oracle.has_room_for(&instance))
        {
            (case, instance) = smaller;
            work = work_of(&instance)?;
        }
    }
    let load = load(&instance);
    if instance != inputs.instance {
        inputs.place += &format!(", shrunk to {}", describe_scalars(&instance.scalars));
        inputs.instance = instance;
    }
    inputs.time_factor = (2.0 * work / AFFORDABLE_WORK).max(load / LISTED_LOAD).max(1.0);
    // A case that stayed large counts as heavy, and so gets few probes.
    Ok(if load > LISTED_LOAD { work.max(AFFORDABLE_WORK) } else { work })
}

/// The case with its largest size halved. An odd size stays odd, so a ragged case stays ragged.
fn halved(oracle: &Oracle, problem: &Problem, case: &Case) -> Option<(Case, Instance)> {
    let bytes = problem.instance(case).ok().filter(|_| case.resizable())?.bytes();
    let options = problem.sizes().filter_map(|(name, range)| {
        let value = case.scalars.get(name)?.as_i64()?;
        let mut smaller = case.clone();
        smaller.scalars.insert(name.into(), Number::Int(range.snap((value / 2) | (value & 1)).into()));
        problem.constrain(&mut smaller.scalars, Some(name));
        let instance = problem.instance(&smaller).ok().filter(|instance| instance.bytes() < bytes)?;
        oracle.reference.has_plan_for(&instance).then_some((value, smaller, instance))
    });
    options.max_by_key(|(value, ..)| *value).map(|(_, smaller, instance)| (smaller, instance))
}
