//! The shapes at which real values are tried: small ones, that take the branches of the listed cases and the others.

use super::super::prober::Prober;
use super::super::resize::{base_case, instance_at};
use super::super::sampler::{Cost, branch};
use super::super::values::unlisted_branches;
use crate::spec::{Data, Instance, Tensor};

/// Sizes are not halved below this while another can be, so that every pattern of rows has its turn.
const FEW_ROWS: i64 = 8;
/// A shape that stays this many times over the budget gets one probe of each kind.
const COSTLY: f64 = 8.0;

/// How many probes a shape is worth.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Reach {
    OnePerKind,
    LargestTensor,
    EveryTensor,
}

fn cost(prober: &Prober, instance: &Instance) -> Cost {
    Cost::of(&prober.workload.task.problem, instance, prober.program.resolve(instance).ok().as_ref())
}

fn load(prober: &Prober, instance: &Instance) -> f64 {
    let budget = match prober.workload {
        workload if workload.is_interpreted => Cost::INTERPRETED_PATTERN,
        workload if workload.context.emulated() => Cost::EMULATED_PATTERN,
        _ => Cost::PATTERN,
    };
    budget.load(cost(prober, instance))
}

fn branch_of(prober: &Prober, instance: &Instance) -> Option<String> {
    prober.program.resolve(instance).ok().map(|resolved| branch(&resolved))
}

/// For each size that can be halved within the branch: its name, its value and the smaller shape.
pub(super) fn halved<'a>(prober: &Prober<'a>, instance: &Instance) -> Vec<(&'a str, i64, Instance)> {
    let problem = &prober.workload.task.problem;
    let Some(mut case) = base_case(prober.workload).cloned() else { return Vec::new() };
    let fits = |tensor: &Tensor| {
        case.blobs().any(|(name, hash)| name == tensor.name && tensor.data == Some(Data::Blob(hash.into())))
    };
    if instance.tensors.iter().any(|tensor| tensor.is_file() && !fits(tensor)) {
        return Vec::new();
    }
    case.scalars = instance.scalars.clone();
    let sizes: Vec<i64> =
        problem.sizes().map(|(name, _)| instance.scalars[name].as_i64().unwrap_or(0)).collect();
    let own = branch_of(prober, instance);
    let half = |(axis, (name, _))| {
        let mut values = sizes.clone();
        values[axis] = (values[axis] / 2) | (values[axis] & 1);
        let smaller = instance_at(problem, &case, &values, Some(name))?;
        (smaller.bytes() < instance.bytes() && branch_of(prober, &smaller) == own).then_some((
            name,
            sizes[axis],
            smaller,
        ))
    };
    problem.sizes().enumerate().filter_map(half).collect()
}

/// An operation on rows keeps their length for as long as it can, since its faults grow with it. A product
/// keeps its proportions, so that it still has whole tiles.
fn reduced(prober: &Prober, mut instance: Instance) -> Instance {
    while load(prober, &instance) > 1.0 {
        let Some(main) = instance.tensors.iter().max_by_key(|tensor| tensor.elements()) else { break };
        let is_by_rows = cost(prober, &instance).product <= main.elements() as f64;
        let row =
            prober.workload.task.problem.specs_of(&main.name).find_map(|spec| spec.shape.as_ref()?.last());
        let is_kept = |name: &str| is_by_rows && row.is_some_and(|extent| extent.names().contains(&name));
        let choices = halved(prober, &instance).into_iter();
        match choices.max_by_key(|(name, size, _)| (*size > FEW_ROWS, !is_kept(name), *size)) {
            Some((_, _, smaller)) => instance = smaller,
            None => break,
        }
    }
    instance
}

/// With rows so short that most lanes of a warp hold only their starting values.
fn tiny(prober: &Prober, mut instance: Instance) -> Instance {
    while let Some((.., smaller)) =
        halved(prober, &instance).into_iter().find(|(_, size, _)| *size > FEW_ROWS)
    {
        instance = smaller;
    }
    instance
}

/// From the smallest listed case on, and then a tiny shape.
pub(super) fn choose(prober: &Prober) -> Vec<(Instance, Reach)> {
    let listed = prober.workload.cases.iter().map(|case| case.inputs.instance.clone());
    let unlisted = unlisted_branches(prober).into_iter().map(|inputs| inputs.instance);
    let mut all: Vec<Instance> = listed.chain(unlisted).map(|instance| reduced(prober, instance)).collect();
    all.sort_by_key(Instance::bytes);
    all.dedup();
    let mut chosen: Vec<(Instance, Reach)> = Vec::new();
    for instance in all {
        let own = branch_of(prober, &instance);
        let alike = chosen.iter().filter(|(other, _)| branch_of(prober, other) == own).count();
        let reach = match (load(prober, &instance) > COSTLY, alike) {
            (true, 0) => Reach::OnePerKind,
            (true, _) | (false, 3..) => continue,
            (false, 0 | 1) => Reach::EveryTensor,
            (false, _) => Reach::LargestTensor,
        };
        chosen.push((instance, reach));
    }
    let tiny = chosen.first().map(|(smallest, _)| tiny(prober, smallest.clone()));
    let tiny = tiny.filter(|tiny| chosen.iter().all(|(other, _)| other != tiny));
    chosen.into_iter().chain(tiny.map(|tiny| (tiny, Reach::LargestTensor))).collect()
}
