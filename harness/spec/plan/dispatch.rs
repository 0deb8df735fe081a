//! A plan as code outside kopt must carry it out: a few compiled variants, and a test of the scalars for each.
//!
//! [`Plan::resolve`] says which configurations and launches a wide sample of shapes reaches. Each is then
//! stated in expressions over the scalars alone, with the device's constants fixed.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, bail};

use super::choose::Configuration;
use super::names::DEVICE_NAMES;
use super::resolve::Resolved;
use super::{Argument, Jit, Meaning, Passes, Phase, Plan};
use crate::spec::scan::words;
use crate::spec::{DType, DeviceInfo, Expr, Limits, Number, Problem, Scalars};
use crate::support::random::Random;

const SAMPLED_SHAPES: usize = 5000;

#[derive(Debug)]
pub struct Dispatch {
    pub variants: Vec<Variant>,
    /// The first whose test holds names the variant to run. If none does, the shape is not served.
    pub routes: Vec<(Expr, usize)>,
}

#[derive(Debug)]
pub struct Variant {
    pub configuration: Configuration,
    /// What its launches name.
    pub kernels: Vec<String>,
    pub carveout: Option<u32>,
    /// Each one's name, its bytes, and whether it is zeroed.
    pub scratch: Vec<(String, Expr, bool)>,
    /// The passes that use each of `scratch`, in the same order.
    pub scratch_passes: Vec<Passes>,
    pub maps: Vec<MapStep>,
    /// Those that prepare, then the forward pass, then the backward pass.
    pub launches: Vec<LaunchStep>,
}

#[derive(Debug)]
pub struct MapStep {
    pub condition: Expr,
    pub name: String,
    pub tensor: String,
    pub dtype: DType,
    pub dims: Vec<Expr>,
    pub strides: Vec<Expr>,
    pub tile: Vec<Expr>,
    pub swizzle: Expr,
}

#[derive(Debug)]
pub struct LaunchStep {
    pub condition: Expr,
    /// An index into the variant's kernels. Absent if no sampled shape reaches it, since it then may not exist.
    pub kernel: Option<usize>,
    /// The grid, the block, the dynamic shared memory and the cluster: 3 + 3 + 1 + 3.
    pub geometry: Vec<Expr>,
    pub cooperative: bool,
    pub prepares: bool,
    pub backward: bool,
    pub arguments: Vec<Passed>,
    /// Of a Triton function that has yet to be compiled. Of `geometry`, only the grid then counts.
    pub jit: Option<Jit>,
}

#[derive(Debug)]
pub enum Passed {
    Buffer(String),
    TensorMap(String),
    FloatScalar(String),
    Float(f64),
    Integer(Expr),
    Struct(Vec<Passed>),
    Null,
}

impl Problem {
    /// Holds for the integer scalars that a kernel was made for: in their ranges, or else as some case lists them.
    pub fn promise(&self) -> Expr {
        let integers =
            || self.signature.scalars().filter(|scalar| !scalar.dtype.is_float()).map(|scalar| &scalar.name);
        let compare =
            |name: &str, operator, value: i64| Expr::apply(operator, [Expr::name(name), value.into()]);
        let ranged =
            integers().filter_map(|name| Some((name, self.ranges.get(name)?))).flat_map(|(name, range)| {
                let off_step = Expr::apply("%", [Expr::name(name), range.step().into()]);
                let on_step = (range.step() > 1).then(|| Expr::apply("!", [off_step]));
                [compare(name, ">=", range.snap(i64::MIN)), compare(name, "<=", range.snap(i64::MAX))]
                    .into_iter()
                    .chain(on_step)
            });
        let listed = self.cases.iter().map(|case| {
            let fixed = integers().filter(|name| !self.ranges.contains_key(*name));
            // An export holds a scalar in 64 signed bits, so the largest unsigned ones wrap there too.
            let exact = |value: &Number| match value {
                Number::Int(value) => *value as i64,
                Number::Float(value) => *value as i64,
            };
            Expr::all(fixed.filter_map(|name| Some(compare(name, "==", exact(case.scalars.get(name)?)))))
        });
        Expr::all(
            ranged
                .chain(listed.reduce(|any, next| Expr::apply("||", [any, next])))
                .chain(self.constraints.clone()),
        )
    }

    /// Holds where there is no output element. It never holds for a workload whose cases restate shapes.
    pub fn emptiness(&self) -> Expr {
        let outputs = self.signature.tensors().filter(|tensor| tensor.role == crate::spec::Role::Output);
        Expr::all(outputs.map(|output| {
            let extents =
                self.tensors.get(&output.name).and_then(|spec| spec.shape.clone()).unwrap_or_default();
            Expr::apply("!", [Expr::all(extents)])
        }))
    }
}

impl Plan {
    pub fn dispatch(&self, problem: &Problem, device: &DeviceInfo, limits: Limits) -> Result<Dispatch> {
        let device = limits.narrow(device);
        // In the order that `choose` tries them, with every launch that each was seen to make.
        let mut seen: BTreeMap<Vec<Option<usize>>, Resolved> = BTreeMap::new();
        for mut resolved in
            self.sample(problem)?.iter().filter_map(|scalars| self.resolve(scalars, &device).ok())
        {
            let place = |(name, values): (&str, &[i64])| {
                values.iter().position(|value| *value == resolved.configuration.tuned[name])
            };
            let key = self.tunables().map(place).collect();
            let mut launches =
                [std::mem::take(&mut resolved.prepares), std::mem::take(&mut resolved.launches)].concat();
            // How a Triton function is specialized differs within a variant.
            for (launch, entry) in
                launches.iter_mut().zip(std::mem::take(&mut resolved.configuration.entries))
            {
                launch.kernel = entry.function;
            }
            let known = &mut seen.entry(key).or_insert(resolved).launches;
            let lines: HashSet<usize> = known.iter().map(|launch| launch.line).collect();
            known.extend(launches.into_iter().filter(|launch| !lines.contains(&launch.line)));
        }
        if seen.is_empty() {
            let unserved = format!(
                "the plan serves no shape of the workload on {}",
                device.compute_capability.architecture()
            );
            for case in &problem.cases {
                self.resolve(&problem.instance(case)?.scalars, &device).context(unserved.clone())?;
            }
            bail!(unserved);
        }

        let (mut variants, mut routes) = (Vec::new(), Vec::new());
        for resolved in seen.values() {
            let (names, tuned) =
                (self.names(&resolved.configuration, &device)?, &resolved.configuration.tuned);
            let applies = self.applies(&names, &resolved.configuration)?;
            for (rank, pick) in self.picks.iter().enumerate() {
                if pick.item.iter().all(|(name, value)| tuned[name] == *value) {
                    routes.push((
                        rank,
                        Expr::all([names.test(&pick.condition)?, applies.clone()]),
                        variants.len(),
                    ));
                }
            }
            routes.push((usize::MAX, applies, variants.len()));
            variants.push(self.variant(resolved, &names)?);
        }
        routes.retain(|(_, test, _)| test.constant() != Some(0));
        routes.sort_by_key(|(rank, ..)| *rank);
        routes.truncate(
            routes
                .iter()
                .position(|(_, test, _)| test.constant().is_some())
                .map_or(usize::MAX, |last| last + 1),
        );
        Ok(Dispatch {
            variants,
            routes: routes.into_iter().map(|(_, test, variant)| (test, variant)).collect(),
        })
    }

    /// The listed shapes, and others from the ranges' ends, the powers of two and the plan's own numbers.
    pub(super) fn sample(&self, problem: &Problem) -> Result<Vec<Scalars>> {
        let listed = problem
            .cases
            .iter()
            .map(|case| Ok(problem.instance(case)?.scalars))
            .collect::<Result<Vec<_>>>()?;
        let (lines, mut random) = (Self::lines_of(&self.source), Random::new(0, "dispatch"));
        let marks: Vec<i64> =
            words(&lines).filter_map(|word| word.parse().ok()).chain([0, i64::MAX]).collect();
        let mut shapes = listed.clone();
        for _ in 0..if problem.ranges.is_empty() { 0 } else { SAMPLED_SHAPES } {
            let mut scalars = listed[random.index(listed.len())].clone();
            for (name, value) in &mut scalars {
                let (Some(range), Some(own)) = (problem.ranges.get(name), value.as_i64()) else { continue };
                let spread = (range.snap(i64::MAX).max(1) as f64).powf(random.unit()) as i64;
                let near = [own, marks[random.index(marks.len())], 1 << spread.max(1).ilog2(), spread]
                    [random.index(4)];
                *value = Number::Int(
                    range.snap(near.saturating_add(range.step() * [0, 0, -1, 1][random.index(4)])).into(),
                );
            }
            problem.constrain(&mut scalars, None);
            shapes.push(scalars);
        }
        Ok(shapes)
    }

    pub(super) fn names(&self, configuration: &Configuration, device: &DeviceInfo) -> Result<Names<'_>> {
        let mut names = Names(
            DEVICE_NAMES.into_iter().zip(super::choose::device_values(device).map(Expr::from)).collect(),
        );
        for line in &self.definitions {
            let value = match &line.item.meaning {
                Meaning::Tune(_) => configuration.tuned[&line.item.name].into(),
                Meaning::Let(value) => names.apply(value)?,
            };
            names.0.insert(&line.item.name, value);
        }
        Ok(names)
    }

    /// Every `require` holds, and so does the `if` of each `tune` that is off its default.
    fn applies(&self, names: &Names, configuration: &Configuration) -> Result<Expr> {
        let moved = self.definitions.iter().filter(|line| {
            matches!(&line.item.meaning, Meaning::Tune(values) if values[0] != configuration.tuned[&line.item.name])
        });
        let tests = moved
            .map(|line| names.test(&line.condition))
            .chain(self.requirements.iter().map(|line| names.apply(&line.item)));
        Ok(Expr::all(tests.collect::<Result<Vec<_>>>()?))
    }

    pub(super) fn variant(&self, resolved: &Resolved, names: &Names) -> Result<Variant> {
        let (configuration, kernels) = (resolved.configuration.clone(), resolved.kernels());
        let carveout = resolved.launches.iter().map(|launch| launch.geometry.carveout).min().flatten();
        let (scratch, scratch_passes, maps, launches) = Default::default();
        let mut variant =
            Variant { configuration, kernels, carveout, scratch, scratch_passes, maps, launches };
        for scratch in self.scratch.iter().map(|line| &line.item) {
            let bytes =
                Expr::apply("*", [names.apply(&scratch.elements)?, (scratch.dtype.size() as i64).into()]);
            variant.scratch.push((scratch.name.clone(), bytes, scratch.zeroed));
            variant.scratch_passes.push(self.passes_of(&scratch.name));
        }
        for line in &self.maps {
            let map = &line.item;
            variant.maps.push(MapStep {
                condition: names.test(&line.condition)?,
                name: map.name.clone(),
                tensor: map.tensor.clone(),
                dtype: self.element_type(&map.tensor).context("the tensor is unknown")?,
                dims: names.each(&map.dims)?,
                strides: names.each(&map.strides)?,
                tile: names.each(&map.tile)?,
                swizzle: names.apply(&map.swizzle)?,
            });
        }
        for line in &self.launches {
            let launch = &line.item;
            let three =
                |list: &[Expr]| list.iter().cloned().chain(std::iter::repeat(1.into())).take(3).collect();
            let cluster = launch.cluster.as_deref().unwrap_or_default();
            let geometry: [Vec<Expr>; 4] =
                [three(&launch.grid), three(&launch.block), vec![launch.shared.clone()], three(cluster)];
            variant.launches.push(LaunchStep {
                condition: names.test(&line.condition)?,
                kernel: variant.kernels.iter().position(|name| *name == launch.kernel),
                geometry: names.each(&geometry.concat())?,
                cooperative: launch.cooperative,
                prepares: launch.phase == Phase::Prepare,
                backward: launch.phase == Phase::Backward,
                arguments: launch
                    .arguments
                    .iter()
                    .map(|argument| self.passed(argument, names))
                    .collect::<Result<_>>()?,
                jit: launch.jit.as_ref().map(|jit| names.options(jit)).transpose()?,
            });
        }
        variant.maps.retain(|map| map.condition.constant() != Some(0));
        variant.launches.retain(|launch| launch.condition.constant() != Some(0));
        Ok(variant)
    }

    pub(super) fn passed(&self, argument: &Argument, names: &Names) -> Result<Passed> {
        let expr = match argument {
            Argument::Null => return Ok(Passed::Null),
            Argument::Float(value) => return Ok(Passed::Float(*value)),
            Argument::Struct(fields) => {
                return fields
                    .iter()
                    .map(|field| self.passed(field, names))
                    .collect::<Result<_>>()
                    .map(Passed::Struct);
            }
            Argument::Expr(expr) => expr,
        };
        let is_float = |name| self.signature.operand(name).is_some_and(|scalar| scalar.dtype.is_float());
        Ok(match expr.as_name() {
            Some(name) if self.element_type(name).is_some() => Passed::Buffer(name.into()),
            Some(name) if self.maps.iter().any(|line| line.item.name == name) => {
                Passed::TensorMap(name.into())
            }
            Some(name) if is_float(name) => Passed::FloatScalar(name.into()),
            _ => Passed::Integer(names.apply(expr)?),
        })
    }
}

/// What each name that is no scalar stands for, in one configuration.
pub(super) struct Names<'a>(HashMap<&'a str, Expr>);

impl Names<'_> {
    pub(super) fn apply(&self, expr: &Expr) -> Result<Expr> {
        expr.specialized(&|name| self.0.get(name).cloned())
    }

    fn options(&self, jit: &Jit) -> Result<Jit> {
        let [warps, stages, ctas] =
            jit.options().map(|option| option.as_ref().map(|expr| self.apply(expr)).transpose());
        Ok(Jit { warps: warps?, stages: stages?, ctas: ctas?, ..jit.clone() })
    }

    fn each(&self, list: &[Expr]) -> Result<Vec<Expr>> {
        list.iter().map(|expr| self.apply(expr)).collect()
    }

    pub(super) fn test(&self, condition: &Option<Expr>) -> Result<Expr> {
        condition.as_ref().map_or(Ok(1.into()), |condition| self.apply(condition))
    }
}
