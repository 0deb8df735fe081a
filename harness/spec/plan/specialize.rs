//! A dispatch over compiled Triton, which has a variant for each way that its arguments were specialized.

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;

use super::dispatch::{Names, Passed};
use super::entry::{Entry, HINTED_MULTIPLE, Specialized};
use super::{Configuration, Convention, Dispatch, Plan, Resolved, Variant};
use crate::spec::{DType, DeviceInfo, Expr, Limits, Problem, Scalars};

const MAX_VARIANTS: usize = 512;

impl Plan {
    /// Like [`Plan::dispatch`], with plain launches. `compile` gives each configuration's conventions.
    pub(crate) fn dispatch_specialized(
        &self,
        problem: &Problem,
        device: &DeviceInfo,
        limits: Limits,
        compile: impl FnOnce(&[&Resolved]) -> Result<Vec<Vec<Convention>>>,
    ) -> Result<Dispatch> {
        let (by_picks, device) = (self.dispatch(problem, device, limits)?, limits.narrow(device));
        let mut seen: IndexMap<(Vec<i64>, Vec<Entry>), (Resolved, Scalars)> = IndexMap::new();
        for scalars in self.sample(problem)? {
            let Ok(resolved) = self.resolve(&scalars, &device) else { continue };
            let Configuration { tuned, entries, .. } = resolved.configuration.clone();
            seen.entry((tuned.into_values().collect(), entries)).or_insert((resolved, scalars));
        }
        ensure!(
            seen.len() <= MAX_VARIANTS,
            "the workload's shapes need over {MAX_VARIANTS} builds of this kernel\n\
             help: pass sizes as ordinary arguments, not as `tl.constexpr` ones, or narrow the workload's ranges"
        );
        seen.sort_by_cached_key(|(_, entries), _| generality(entries));

        let conventions = compile(&Vec::from_iter(seen.values().map(|(resolved, _)| resolved)))?;
        let (mut variants, mut tests): (Vec<Variant>, Vec<Expr>) = Default::default();
        for ((Resolved { configuration, .. }, scalars), conventions) in seen.values().zip(&conventions) {
            let names = self.names(configuration, &device)?;
            let lowered = self.lowered(&configuration.entries, &Vec::from_iter(conventions), &device)?;
            let resolved =
                Resolved { configuration: configuration.clone(), ..lowered.resolve(scalars, &device)? };
            variants.push(lowered.variant(&resolved, &names)?);
            tests.push(self.fits(&configuration.entries, &names)?);
        }
        let mut routes = Vec::new();
        for (picked, variant) in &by_picks.routes {
            let tuned = &by_picks.variants[*variant].configuration.tuned;
            let own = (0..variants.len()).filter(|at| variants[*at].configuration.tuned == *tuned);
            routes.extend(own.map(|at| (Expr::all([picked.clone(), tests[at].clone()]), at)));
        }
        Ok(Dispatch { variants, routes })
    }

    /// Holds where just these launches run, and all that was compiled into them is true.
    fn fits(&self, entries: &[Entry], names: &Names) -> Result<Expr> {
        let mut tests = Vec::new();
        for (at, line) in self.launches.iter().enumerate() {
            let runs = names.test(&line.condition)?;
            let Some(entry) = entries.iter().find(|entry| entry.launch == at) else {
                tests.push(Expr::apply("!", [runs]));
                continue;
            };
            tests.push(runs);
            let options = line.item.jit.iter().flat_map(|jit| jit.options());
            for (expr, value) in options.zip([entry.warps, entry.stages, entry.ctas]) {
                if let Some((expr, value)) = expr.as_ref().zip(value) {
                    tests.push(compare(&names.apply(expr)?, "==", value.into()));
                }
            }
            for (argument, specialized) in line.item.arguments.iter().zip(&entry.arguments) {
                let passed = self.passed(argument, names)?;
                tests.extend(self.assumed(passed, specialized, names).map_err(|cause| line.blame(cause))?);
            }
        }
        let mut distinct = IndexMap::new();
        distinct.extend(tests.into_iter().map(|test| (test.to_string(), test)));
        Ok(Expr::all(distinct.into_values()))
    }

    fn assumed(&self, passed: Passed, specialized: &Specialized, names: &Names) -> Result<Vec<Expr>> {
        Ok(match (passed, specialized) {
            (Passed::FloatScalar(name), Specialized::Constant { .. }) => {
                bail!(
                    "`{name}` can have any value, so it cannot be compiled in\nhelp: drop its `tl.constexpr`"
                )
            }
            (Passed::Integer(expr), Specialized::Constant { value }) => {
                let value = match value.as_str() {
                    "True" => 1,
                    "False" => 0,
                    number => number.parse()?,
                };
                vec![compare(&expr, "==", value)]
            }
            (Passed::Integer(expr), Specialized::Scalar { dtype, aligned }) => {
                let off = Expr::apply("%", [expr.clone(), HINTED_MULTIPLE.into()]);
                let narrow = [compare(&expr, ">=", i32::MIN.into()), compare(&expr, "<=", i32::MAX.into())];
                let narrow = narrow.into_iter().filter(|_| *dtype == DType::Int32);
                narrow.chain(aligned.then(|| compare(&off, "==", 0))).collect()
            }
            (_, Specialized::Descriptor { block, map, .. }) => {
                let line = &self.maps[*map];
                let mut tests = vec![names.test(&line.condition)?];
                for earlier in self.maps[..*map].iter().filter(|other| other.item.name == line.item.name) {
                    tests.push(Expr::apply("!", [names.test(&earlier.condition)?]));
                }
                for (expr, extent) in line.item.tile.iter().rev().zip(block) {
                    tests.push(compare(&names.apply(expr)?, "==", (*extent).into()));
                }
                tests
            }
            _ => Vec::new(),
        })
    }
}

fn compare(expr: &Expr, operator: &'static str, value: i64) -> Expr {
    Expr::apply(operator, [expr.clone(), value.into()])
}

/// The least for the build that assumes the most, which is tried first.
fn generality(entries: &[Entry]) -> usize {
    let unassumed = |argument: &Specialized| match argument {
        Specialized::Scalar { dtype, aligned } => usize::from(!aligned) + usize::from(dtype.size() > 4),
        _ => 0,
    };
    entries.iter().flat_map(|entry| &entry.arguments).map(unassumed).sum()
}
