//! Runs the kernel on hidden values.

use indexmap::IndexMap;

use super::prober::{HEAVY_WORK, Prober};
use super::sampler::{Cost, branch};
use super::variants::Depth;
use super::{settings, variants};
use crate::exec::{InputSpec, Layout};
use crate::spec::{Check, Outcome};

/// How many branches that no listed case takes get value probes of their own.
const PROBED_BRANCHES: usize = 8;

/// For each branch that no listed case takes, its largest small shape, or else its smallest.
pub(super) fn unlisted_branches(prober: &Prober) -> Vec<InputSpec> {
    let resolve = |inputs: &InputSpec| prober.program.resolve(&inputs.instance).ok();
    let mut found = IndexMap::new();
    for (inputs, resolved) in prober.shapes.iter().filter_map(|inputs| Some((inputs, resolve(inputs)?))) {
        let cost = Cost::of(&prober.workload.task.problem, &inputs.instance, Some(&resolved));
        let chosen = found.entry(branch(&resolved)).or_insert(inputs);
        if Cost::SMALL.load(cost) <= 1.0 {
            *chosen = inputs;
        }
    }
    for resolved in prober.workload.cases.iter().filter_map(|case| resolve(&case.inputs)) {
        found.shift_remove(&branch(&resolved));
    }
    found.into_values().take(PROBED_BRANCHES).cloned().collect()
}

pub(super) fn run(prober: &mut Prober) -> Outcome<()> {
    prober.workload.context.host.begin(Check::ValueProbes);
    let (workload, program, mut count) = (prober.workload, prober.program, 0);
    let listed = workload.cases.iter().enumerate().map(|(rank, case)| match rank {
        _ if case.work > HEAVY_WORK => (&case.inputs, Depth::MostTelling),
        0 => (&case.inputs, Depth::All),
        _ => (&case.inputs, Depth::Usual),
    });
    let branches = unlisted_branches(prober);
    let unlisted = branches.iter().map(|inputs| (inputs, Depth::Usual));
    let mut probes: Vec<_> =
        listed.chain(unlisted).flat_map(|(base, depth)| variants::probes(prober, base, depth)).collect();
    let is_small = |inputs: &&InputSpec| {
        Cost::PATTERN.load(Cost::of(&workload.task.problem, &inputs.instance, None)) <= 0.1
    };
    probes.extend(prober.shapes.iter().filter(is_small).filter_map(variants::spiked_tail));
    let tried = probes.len();
    for alternatives in probes {
        for inputs in alternatives {
            if let Some(data) = prober.data(&inputs)? {
                workload.trial(program, &data, Layout::USUAL, "")?;
                prober.tried.push(inputs);
                count += 1;
                break;
            }
        }
    }
    let mut zeros = 0;
    for inputs in settings::at_zero(workload) {
        if let Some(data) =
            prober.optional(&inputs)?.filter(|data| data.non_finite_share <= prober.usual_non_finite)
        {
            workload.trial(program, &data, Layout::USUAL, "")?;
            zeros += 1;
        }
    }
    let (count, tried) = (count + zeros, tried + zeros);
    prober.record(Check::ValueProbes, count, format!("{count} sets of values"), "no tensor may be probed");
    prober.weaken_if_mostly_dropped(Check::ValueProbes, count, tried);
    Ok(())
}
