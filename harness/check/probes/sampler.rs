//! Chooses hidden shapes from `ranges`: edges, ragged sizes, and one for every branch of the plan.

use std::cmp::Reverse;
use std::collections::HashSet;

use indexmap::IndexMap;

use super::resize::{base_case, instance_at};
use super::settings;
use crate::check::workload::LoadedWorkload;
use crate::exec::Program;
use crate::spec::{
    Case, Instance, Outcome, Plan, Problem, Range, Resolved, Specialized, describe_scalars, words,
};
use crate::support::random::Random;

const RANDOM_SHAPES: usize = 16;
/// Shapes that are only resolved, to find the plan's branches and the gaps between them.
const SURVEYED_SHAPES: usize = 2000;
const MAX_BRANCHES: usize = 64;
const LARGEST_TILE: i64 = 4096;

/// What a shape may cost. The product of the sizes stands in for arithmetic, which few workloads state.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cost {
    bytes: f64,
    pub(super) product: f64,
    threads: f64,
}

impl Cost {
    /// Small enough for a sanitizer or the emulator, and large enough for several blocks and tiles.
    pub(super) const SMALL: Self = Self { bytes: 1e6, product: 2e6, threads: 3e5 };
    const MEDIUM: Self = Self { bytes: 3e7, product: 1e9, threads: f64::INFINITY };
    /// For a shape that many sets of values are tried at.
    pub(super) const PATTERN: Self = Self { bytes: 1e6, product: 2e7, threads: f64::INFINITY };
    pub(super) const EMULATED_PATTERN: Self = Self { bytes: 7e4, product: 1e5, threads: 2e4 };
    /// The most that the emulator spends on the one shape that reaches a branch.
    const EMULATED_BRANCH: Self = Self { bytes: 1.6e7, product: 3.2e7, threads: 4.8e6 };
    /// The small shape, the pattern and the branch for Triton's interpreter, whose time goes by the programs: 64, 16 and 2,048 of four warps.
    const INTERPRETED: Self = Self { bytes: 2.7e5, product: 2e6, threads: 8192.0 };
    pub(super) const INTERPRETED_PATTERN: Self = Self { threads: 2048.0, ..Self::EMULATED_PATTERN };
    const INTERPRETED_BRANCH: Self = Self { bytes: 4e6, threads: 262_144.0, ..Self::EMULATED_BRANCH };

    pub(super) fn of(problem: &Problem, instance: &Instance, resolved: Option<&Resolved>) -> Self {
        let size = |name: &str| instance.scalars[name].as_f64().abs().max(1.0);
        let in_a_shape = |name: &&str| {
            problem
                .tensors
                .values()
                .flat_map(|spec| spec.shape.iter().flatten())
                .any(|extent| extent.names().contains(name))
        };
        let launches = resolved.iter().flat_map(|resolved| &resolved.launches);
        Self {
            bytes: instance.bytes() as f64,
            product: problem.sizes().map(|(name, _)| name).filter(in_a_shape).map(size).product(),
            threads: launches
                .map(|launch| launch.geometry.blocks() as f64 * launch.geometry.threads_per_block() as f64)
                .sum(),
        }
    }

    /// How many times over this budget `cost` is.
    pub(super) fn load(self, cost: Self) -> f64 {
        (cost.bytes / self.bytes).max(cost.product / self.product).max(cost.threads / self.threads)
    }
}

/// What tells one path through a plan from another.
pub(super) fn branch(resolved: &Resolved) -> String {
    let lines: Vec<usize> = resolved.launches.iter().map(|launch| launch.line).collect();
    // In Triton, a `tl.constexpr` flag chooses code as a launch's `if` does.
    let arguments = resolved.configuration.entries.iter().flat_map(|entry| &entry.arguments);
    let is_off = |argument: &Specialized| matches!(argument, Specialized::Constant { value } if value == "0" || value == "False");
    let flags: String = arguments.map(|argument| if is_off(argument) { '0' } else { '1' }).collect();
    format!("{:?} {lines:?} {} {flags}", resolved.configuration.tuned, resolved.tensor_maps.len())
}

pub(super) struct Shapes {
    /// Smallest first.
    pub(super) instances: Vec<Instance>,
    /// Branches that only shapes beyond the budget take.
    pub(super) unreached: usize,
}

struct Sampler<'a> {
    workload: &'a LoadedWorkload,
    program: &'a Program,
    base: &'a Case,
    ranges: Vec<(&'a str, &'a Range)>,
    /// For each of `ranges`.
    adds_cost: Vec<bool>,
    small: Cost,
    random: Random,
}

impl Sampler<'_> {
    fn instance(&self, values: &[i64]) -> Option<Instance> {
        instance_at(&self.workload.task.problem, self.base, values, None)
    }

    fn load(&self, budget: Cost, instance: &Instance) -> f64 {
        let cost =
            Cost::of(&self.workload.task.problem, instance, self.program.resolve(instance).ok().as_ref());
        if self.workload.oracle.has_room_for(instance) { budget.load(cost) } else { f64::INFINITY }
    }

    /// Least where the sizes are odd and above 1, so that tiles leave tails.
    fn roundness(&self, instance: &Instance) -> u32 {
        let sizes = self.ranges.iter().filter_map(|(name, _)| instance.scalars[*name].as_i64());
        sizes.map(|size| if size > 1 { size.trailing_zeros() } else { i64::BITS }).sum()
    }

    /// Spread evenly over the orders of magnitude, and as likely to be aligned, or just off, as ragged.
    fn size(&mut self, axis: usize) -> i64 {
        let range = self.ranges[axis].1;
        let (least, most) = (range.snap(i64::MIN), range.snap(i64::MAX));
        let floor = least.max(1) as f64;
        let value = (floor * (most.max(1) as f64 / floor).powf(self.random.unit())) as i64;
        let aligned = (value >> 1).max(1).ilog2() + 1;
        match self.random.index(6) {
            0 => (1 << aligned) + range.step() * (self.random.below(3) as i64 - 1),
            1 | 2 => value & !((1 << self.random.below(u64::from(aligned.min(8)) + 1)) - 1),
            3 if least < 0 => least + self.random.below(least.unsigned_abs()) as i64,
            _ => value | 1,
        }
    }

    /// A random shape within the budget, with one size fixed if asked. The others shrink to make room.
    fn draw(&mut self, budget: Cost, fixed: Option<(usize, i64)>) -> Option<Instance> {
        let values = (0..self.ranges.len()).map(|axis| self.size(axis)).collect();
        self.fit(values, budget, fixed)
    }

    /// Shapes that press against the constraints, which random ones reach only by luck: each size
    /// that one names is held small, while the others grow as far as they may.
    fn at_limits(&self) -> Vec<Option<Instance>> {
        let constraints = &self.workload.task.problem.constraints;
        let named = |name: &str| constraints.iter().any(|constraint| constraint.names().contains(&name));
        let most: Vec<i64> = self.ranges.iter().map(|(_, range)| range.snap(i64::MAX)).collect();
        let held = self.ranges.iter().enumerate().filter(|(_, (name, _))| named(name));
        held.flat_map(|(axis, (_, range))| {
            let least = range.snap(1);
            [least, least.saturating_add(range.step().saturating_mul(2))].map(|value| (axis, value))
        })
        .map(|fixed| self.fit(most.clone(), self.small, Some(fixed)))
        .collect()
    }

    /// Each size just short of a tile and just past one, with the others at their least, so that the number of
    /// elements is too.
    fn beside_tiles(&self) -> Vec<Option<Instance>> {
        let least: Vec<i64> = self.ranges.iter().map(|(_, range)| range.snap(1)).collect();
        let sizes = |(axis, (_, range)): (usize, &(&str, &Range))| {
            [(256, -1), (256, 1), (LARGEST_TILE, -1)].map(|(tile, side)| (axis, tile + side * range.step()))
        };
        let fixed = self.ranges.iter().enumerate().flat_map(sizes);
        let within = fixed.filter(|(axis, size)| self.ranges[*axis].1.snap(*size) == *size);
        within.map(|fixed| self.fit(least.clone(), self.small, Some(fixed))).collect()
    }

    /// Halves the largest of `values`, but for a fixed one, until the shape is within the budget. Those that add no
    /// cost go last.
    fn fit(&self, mut values: Vec<i64>, budget: Cost, fixed: Option<(usize, i64)>) -> Option<Instance> {
        fixed.into_iter().for_each(|(axis, value)| values[axis] = value);
        loop {
            let found = instance_at(
                &self.workload.task.problem,
                self.base,
                &values,
                fixed.map(|(axis, _)| self.ranges[axis].0),
            );
            if let Some(instance) = found.filter(|instance| self.load(budget, instance) <= 1.0) {
                return Some(instance);
            }
            let free = (0..values.len())
                .filter(|axis| fixed.is_none_or(|(fixed, _)| fixed != *axis) && values[*axis] > 1);
            let largest = free.max_by_key(|axis| (self.adds_cost[*axis], values[*axis]))?;
            values[largest] = (values[largest] / 2) | (values[largest] & 1);
        }
    }
}

/// The shapes before the branches depend on the seed alone, so their answers serve every candidate.
pub(super) fn choose(workload: &LoadedWorkload, program: &Program) -> Outcome<Shapes> {
    let problem = &workload.task.problem;
    let ranges: Vec<_> = problem.sizes().collect();
    let Some(base) = base_case(workload).filter(|_| !ranges.is_empty()) else {
        return Ok(Shapes { instances: Vec::new(), unreached: 0 });
    };
    let adds_cost = ranges.iter().map(|(name, _)| problem.adds_cost(name)).collect();
    let (small, branch_reach) = match workload.is_interpreted {
        true => (Cost::INTERPRETED, Cost::INTERPRETED_BRANCH),
        false => (Cost::SMALL, Cost::EMULATED_BRANCH),
    };
    let mut sampler = Sampler {
        workload,
        program,
        base,
        ranges,
        adds_cost,
        small,
        random: Random::new(workload.task.seed, "shapes"),
    };
    let axes = sampler.ranges.len();

    let listed = workload.cases.iter().map(|case| Cost::of(problem, &case.full, None));
    let large = listed.fold(Cost::MEDIUM, |most, case| Cost {
        bytes: most.bytes.max(case.bytes),
        product: most.product.max(case.product),
        ..most
    });
    // Weights of a fixed size may fill the usual budget before any size has grown.
    let least = sampler.instance(&vec![i64::MIN; axes]).map_or(0.0, |least| least.bytes() as f64);
    let usual = Cost { bytes: Cost::MEDIUM.bytes + least, ..Cost::MEDIUM };
    let (usual, large) = if workload.context.emulated() { (small, small) } else { (usual, large) };

    let mut chosen: Vec<Option<Instance>> =
        vec![sampler.instance(&vec![i64::MIN; axes]), sampler.instance(&vec![i64::MAX; axes])];
    for case in &workload.cases {
        // Just off each listed shape, where a kernel fitted to it breaks first.
        let value = |(name, _): &(&str, &Range)| case.full.scalars[*name].as_i64().unwrap_or(i64::MAX) - 1;
        chosen.push(sampler.instance(&sampler.ranges.iter().map(value).collect::<Vec<_>>()));
    }
    for axis in 0..axes {
        let most = sampler.ranges[axis].1.snap(i64::MAX);
        chosen.extend([i64::MIN, most - 1, most].map(|value| {
            sampler.draw(usual, Some((axis, value))).or_else(|| sampler.draw(large, Some((axis, value))))
        }));
    }
    chosen.extend(sampler.at_limits());
    chosen.extend(
        (0..RANDOM_SHAPES).map(|count| sampler.draw(if count % 2 == 0 { small } else { usual }, None)),
    );
    for axis in 0..axes {
        // One past a multiple of any tile, where the last tile holds a single element.
        let range = sampler.ranges[axis].1;
        let below = range.snap(i64::MAX).saturating_sub(range.step()).clamp(1, LARGEST_TILE);
        chosen.push(sampler.draw(small, Some((axis, (1 << below.ilog2()) + range.step()))));
    }
    chosen.extend(sampler.beside_tiles());
    let mut instances: Vec<Instance> =
        chosen.into_iter().flatten().filter(|instance| sampler.load(large, instance) <= 1.0).collect();
    instances.extend(settings::moved_alone(workload));

    let reach = if workload.context.emulated() { branch_reach } else { large };
    let unreached = cover_branches(&mut sampler, usual, reach, &mut instances)?;
    let mut seen: HashSet<String> =
        workload.cases.iter().map(|case| describe_scalars(&case.inputs.instance.scalars)).collect();
    instances.retain(|instance| seen.insert(describe_scalars(&instance.scalars)));
    instances.sort_by_key(Instance::bytes);
    Ok(Shapes { instances, unreached })
}

/// Adds three shapes of each branch: the smallest within `budget`, and the most ragged and a random
/// one within `usual`. Fails on a shape that has no plan.
fn cover_branches(
    sampler: &mut Sampler,
    usual: Cost,
    budget: Cost,
    instances: &mut Vec<Instance>,
) -> Outcome<usize> {
    let lines = Plan::lines_of(&sampler.program.source);
    let mut marks: Vec<i64> = words(&lines).filter_map(|word| word.parse().ok()).collect();
    marks.extend([i64::MIN + 1, i64::MAX - 1]);
    let mut branches: IndexMap<String, Vec<Instance>> = IndexMap::new();
    for count in 0..SURVEYED_SHAPES {
        let axes = sampler.ranges.len();
        let size = |axis| match sampler.random.index(3) {
            0 => marks[sampler.random.index(marks.len())].saturating_add(sampler.random.below(3) as i64 - 1),
            _ => sampler.size(axis),
        };
        let mut values: Vec<i64> = (0..axes).map(size).collect();
        if count % 4 == 0 {
            // Fast paths tend to need every size aligned at once, or equal.
            let (unit, first) = (1 << sampler.random.below(9), values[0]);
            values.iter_mut().for_each(|value| {
                *value = (if count % 32 == 0 { first } else { *value } / unit).max(1) * unit
            });
        }
        let Some(instance) =
            sampler.instance(&values).filter(|instance| sampler.workload.oracle.has_room_for(instance))
        else {
            continue;
        };
        let resolved = match sampler.program.resolve(&instance) {
            Ok(resolved) => resolved,
            Err(_) if !sampler.workload.oracle.reference.has_plan_for(&instance) => continue,
            Err(fault) => {
                return Err(fault.at(format!(
                    "the shape {}, which `ranges` allows",
                    describe_scalars(&instance.scalars)
                )));
            }
        };
        let affordable =
            budget.load(Cost::of(&sampler.workload.task.problem, &instance, Some(&resolved))) <= 1.0;
        branches.entry(branch(&resolved)).or_default().extend(affordable.then_some(instance));
    }
    if branches.len() > 1 {
        for found in branches.values().take(MAX_BRANCHES) {
            let mut modest = found.iter().filter(|instance| sampler.load(usual, instance) <= 1.0);
            let ragged = modest
                .clone()
                .min_by_key(|instance| (sampler.roundness(instance), Reverse(instance.bytes())));
            let smallest = found.iter().min_by_key(|instance| instance.bytes());
            instances.extend([smallest, ragged, modest.next()].into_iter().flatten().cloned());
        }
    }
    let listed = sampler.workload.cases.iter().map(|case| &case.inputs.instance);
    let reached: HashSet<String> = instances
        .iter()
        .chain(listed)
        .filter_map(|instance| sampler.program.resolve(instance).ok())
        .map(|resolved| branch(&resolved))
        .collect();
    Ok(branches.keys().filter(|branch| !reached.contains(*branch)).count())
}
