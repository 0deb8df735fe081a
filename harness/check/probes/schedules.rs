//! Runs the kernel on a card with its blocks and warps held back, so that a race has the other outcome.

use super::prober::Prober;
use super::races::with_help;
use crate::device::Schedule;
use crate::exec::{InputSpec, Layout, Program};
use crate::spec::{Check, Fault, Outcome, Resolved, Verdict};
use crate::support::random::Random;

/// With no more than this, registers never limit how many blocks an SM holds.
const FREE_REGISTERS: u32 = 32;
/// An SM hands out registers in multiples of this for each thread.
const REGISTER_STEP: u32 = 8;
const HELP: &str = "\nhelp: the result depends on which block or warp runs first; use atomics where several update one \
                    element, clear or produce what other blocks use in an earlier launch, and check the barriers";

pub(super) fn run(prober: &mut Prober) -> Outcome<()> {
    let workload = prober.workload;
    if workload.context.emulated() {
        return Ok(());
    }
    workload.context.host.begin(Check::Racecheck);
    let note = match run_delayed(prober)? {
        0 => "; no run with delays, which this kernel cannot take".into(),
        count => format!("; {count} runs with blocks and warps delayed"),
    };
    if let Some(record) = prober.result.checks.iter_mut().find(|record| record.check == Check::Racecheck) {
        record.note += &note;
    }
    Ok(())
}

fn run_delayed(prober: &Prober) -> Outcome<usize> {
    let (workload, Some(delayed)) = (prober.workload, prober.program.with_delays()) else { return Ok(0) };
    let all_inputs = workload.cases.iter().map(|case| &case.inputs).chain(&prober.shapes);
    let plans: Vec<(&InputSpec, Resolved)> =
        all_inputs.filter_map(|inputs| Some((inputs, delayed.resolve(&inputs.instance).ok()?))).collect();
    if unless_refused(prober, delayed.build(plans.iter().map(|(_, plan)| plan)))?.is_none() {
        return Ok(0);
    }
    let (mut random, mut count) = (Random::new(workload.task.seed, "schedules"), 0);
    for (rank, (inputs, plan)) in plans.iter().enumerate() {
        if !fits_as_well(&delayed, prober.program, plan) {
            continue;
        }
        let seed = random.below(1 << 32) as u32;
        let all = [
            Schedule::Backwards,
            Schedule::RandomWarps(seed),
            Schedule::Staggered,
            Schedule::RandomBlocks(seed),
        ];
        let schedules = if inputs.hidden { &all[rank % 2 * 2..][..2] } else { &all };
        count += unless_refused(prober, trials(prober, &delayed, inputs, schedules))?
            .map_or(0, |()| schedules.len());
    }
    Ok(count)
}

fn trials(prober: &Prober, delayed: &Program, inputs: &InputSpec, schedules: &[Schedule]) -> Outcome<()> {
    let (workload, data) = (prober.workload, prober.workload.try_data(inputs)?);
    let mut workspace = workload.workspace(delayed, &data, Layout::USUAL)?;
    workspace.stage = workspace.stage.untimed("a run with its blocks and warps delayed");
    for schedule in schedules {
        workspace.call.schedule = *schedule;
        workload.context.watched(workspace.stage.clone(), |device| device.run(&workspace.call))?;
        workload.verify(&data, &workspace).map_err(|fault| with_help(fault, HELP))?;
    }
    drop(workspace);
    if inputs.hidden { Ok(()) } else { workload.check_repeatable(delayed, &data) }
}

/// Blocks that wait for each other must all be on the card at once, so the delays may not make room for fewer.
fn fits_as_well(delayed: &Program, original: &Program, plan: &Resolved) -> bool {
    let registers = |program: &Program, name: &str| {
        let used = program.kernels(plan).into_iter().find(|kernel| kernel.name == name)?.resources?;
        Some(used.registers.max(FREE_REGISTERS).next_multiple_of(REGISTER_STEP))
    };
    plan.launches.iter().all(|launch| {
        let [delayed, original] = [delayed, original].map(|program| registers(program, &launch.kernel));
        delayed.zip(original).is_some_and(|(delayed, original)| delayed <= original)
    })
}

/// The kernel as written compiles and launches, so a refusal or a slow compiler here is the doing of the delays.
fn unless_refused(prober: &Prober, outcome: Outcome<()>) -> Outcome<Option<()>> {
    match outcome {
        Err(Fault::Kernel(rejection))
            if matches!(rejection.verdict, Verdict::CompileError | Verdict::Timeout) =>
        {
            prober.workload.context.host.watch(None);
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
