//! Runs the kernel on hidden shapes.

use super::prober::Prober;
use super::{sampler, wide};
use crate::exec::Layout;
use crate::spec::{Check, Outcome};

pub(super) fn run(prober: &mut Prober) -> Outcome<()> {
    prober.workload.context.host.begin(Check::ShapeProbes);
    let chosen = sampler::choose(prober.workload, prober.program)?;
    let plans: Vec<_> =
        chosen.instances.iter().filter_map(|instance| prober.program.resolve(instance).ok()).collect();
    prober
        .program
        .build(&plans)
        .map_err(|fault| fault.at("a configuration that only hidden shapes reach"))?;
    let (mut ran, tried) = (Vec::new(), chosen.instances.len());
    for instance in chosen.instances {
        let inputs = prober.inputs_of(instance);
        if let Some(data) = prober.data(&inputs)? {
            prober.workload.trial(prober.program, &data, Layout::USUAL, "")?;
            prober.workload.check_repeatable(prober.program, &data)?;
            ran.push(inputs);
        }
    }
    let mut note = format!("{} shapes", ran.len());
    if chosen.unreached > 0 {
        note += &format!("; {} of the plan's branches need shapes too large to try", chosen.unreached);
    }
    note += wide::run(prober)?;
    prober.record(Check::ShapeProbes, ran.len(), note, "the workload allows no other shape");
    prober.weaken_if_mostly_dropped(Check::ShapeProbes, ran.len(), tried);
    prober.shapes = ran;
    Ok(())
}
