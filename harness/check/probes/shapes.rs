//! Runs the kernel on hidden shapes.

use super::prober::Prober;
use super::{sampler, wide};
use crate::exec::Layout;
use crate::spec::{Check, Outcome};

const FEW_SHAPES: usize = 6;

pub(super) fn run(prober: &mut Prober) -> Outcome<()> {
    let chosen = sampler::choose(prober.workload, prober.program)?;
    let plans: Vec<_> =
        chosen.instances.iter().filter_map(|instance| prober.program.resolve(instance).ok()).collect();
    prober
        .program
        .build(&plans)
        .map_err(|fault| fault.at("a configuration that only hidden shapes reach"))?;
    let mut ran = Vec::new();
    for instance in chosen.instances {
        let inputs = prober.inputs_of(instance);
        if let Some(data) = prober.data(&inputs)? {
            prober.workload.trial(prober.program, &data, Layout::USUAL, "")?;
            prober.workload.check_repeatable(prober.program, &data)?;
            ran.push(inputs);
        }
    }
    let mut note = format!("{} shapes", ran.len());
    if ran.len() < FEW_SHAPES && !prober.workload.task.problem.constraints.is_empty() {
        note += "; few were found that meet the `constraints`, so list more cases";
    }
    if chosen.unreached > 0 {
        note += &format!("; {} of the plan's branches need shapes too large to try", chosen.unreached);
    }
    note += wide::run(prober)?;
    prober.record(Check::ShapeProbes, ran.len(), note, "the workload has no `ranges` to draw shapes from");
    prober.shapes = ran;
    Ok(())
}
