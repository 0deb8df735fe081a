//! Has the emulator look for races in global memory, in both orders of the blocks.

use std::collections::HashSet;

use super::prober::{HEAVY_WORK, Prober};
use super::sampler::{Cost, branch};
use crate::device::Schedule::{self, Backwards, Usual};
use crate::exec::{InputSpec, Layout};
use crate::spec::{Check, CheckRecord, Fault, Outcome};

/// Looking for races takes one core, where other runs take up to this many.
const TIME_FACTOR: f64 = 16.0;
/// Of the hidden shapes' total size. The few largest make up most of it, and have no edge that the rest lack.
const SHARE_OF_SHAPES: f64 = 0.15;
const HELP: &str = "\nhelp: blocks run in any order, and a volatile read may give an old value; call \
                    __threadfence() between writing data and signalling, and wait for the signal";
const PROGRAMS_HELP: &str = "\nhelp: programs run in any order; produce what others use in an earlier launch";
const OLD_COMPILER: &str = "global memory was not checked, since this C++ compiler cannot tell which accesses \
                            are `volatile`\nhelp: use GCC 11, Clang 13 or later, or check the kernel on a GPU";

pub(super) fn run(prober: &mut Prober) -> Outcome<()> {
    let workload = prober.workload;
    if !workload.context.emulated() {
        return Ok(());
    }
    workload.context.host.begin(Check::Racecheck);
    let mut saw_global = true;
    for (inputs, schedule) in runs(prober) {
        saw_global &= watch(prober, inputs, schedule)?;
    }
    let memory = if saw_global { "shared and global" } else { "only shared" };
    let note = match workload.is_interpreted {
        true => "Triton's interpreter checked global memory for races".into(),
        false => format!("the emulator checked {memory} memory for races"),
    };
    prober.result.checks.push(CheckRecord::passed(Check::Racecheck, note));
    if !saw_global {
        prober.weaken(Check::Racecheck, OLD_COMPILER.into());
    }
    Ok(())
}

/// Either order shows a race, so most inputs take one. Only a missing wait needs the opposite order.
fn runs<'a>(prober: &'a Prober) -> Vec<(&'a InputSpec, Schedule)> {
    let plan = |inputs: &InputSpec| prober.program.resolve(&inputs.instance).ok();
    let load = |inputs: &InputSpec| {
        Cost::SMALL.load(Cost::of(&prober.workload.task.problem, &inputs.instance, plan(inputs).as_ref()))
    };
    let (mut runs, mut reached) = (Vec::new(), HashSet::new());
    let mut is_new_branch = |inputs: &InputSpec| reached.insert(plan(inputs).as_ref().map(branch));
    let (light, heavy): (Vec<_>, Vec<_>) =
        prober.workload.cases.iter().partition(|case| case.work <= HEAVY_WORK);
    for case in light {
        runs.extend(is_new_branch(&case.inputs).then_some((&case.inputs, Usual)));
        runs.push((&case.inputs, Backwards));
    }
    let heavy = heavy.into_iter().map(|case| &case.inputs);
    for inputs in prober.shapes.iter().rev().chain(heavy).filter(|inputs| is_new_branch(inputs)) {
        runs.push((inputs, Backwards));
    }
    let mut budget = SHARE_OF_SHAPES * prober.shapes.iter().map(load).sum::<f64>();
    for (inputs, schedule) in prober.shapes.iter().zip([Usual, Backwards].into_iter().cycle()) {
        if load(inputs) <= budget {
            budget -= load(inputs);
            runs.push((inputs, schedule));
        }
    }
    runs
}

/// Returns whether the device could watch global memory.
fn watch(prober: &Prober, inputs: &InputSpec, schedule: Schedule) -> Outcome<bool> {
    let (workload, data) = (prober.workload, prober.workload.try_data(inputs)?);
    let mut workspace = workload.workspace(prober.program, &data, Layout::USUAL)?;
    workspace.stage.time_factor *= TIME_FACTOR;
    if schedule == Backwards {
        workspace.stage.place += ", with its blocks in the opposite order";
    }
    for call in [&mut workspace.call].into_iter().chain(&mut workspace.preparation) {
        (call.schedule, call.finds_races) = (schedule, true);
    }
    workload.context.watched(workspace.stage.clone(), |device| device.run(&workspace.call))?;
    let help = if workload.is_interpreted { PROGRAMS_HELP } else { HELP };
    workload.verify(&data, &workspace).map_err(|fault| with_help(fault, help))?;
    // It runs last, since the call's check wants what it wrote the first time.
    if let Some(preparation) = &workspace.preparation {
        workload.context.watched(workspace.stage.untimed("`prepare`"), |device| device.run(preparation))?;
    }
    Ok(workload.context.device.finds_races_in(workspace.call.module))
}

pub(super) fn with_help(mut fault: Fault, help: &str) -> Fault {
    if let Fault::Kernel(rejection) = &mut fault {
        rejection.reason += help;
    }
    fault
}
