//! Checks that every name in a plan means one thing, and orders the definitions.

use std::collections::HashSet;

use anyhow::{Result, anyhow, bail, ensure};

use super::{Argument, Definition, Line, Meaning, Plan};
use crate::spec::{Expr, suggestion};

pub(super) const DEVICE_NAMES: [&str; 3] = ["SM_COUNT", "ARCH", "MAX_SHARED"];
const MAX_CONFIGURATIONS: u64 = 1_000_000_000;

impl Line<Definition> {
    fn uses(&self) -> Vec<&str> {
        let value = if let Meaning::Let(value) = &self.item.meaning { Some(value) } else { None };
        value.into_iter().chain(&self.condition).flat_map(Expr::names).collect()
    }
}

impl Plan {
    pub(super) fn check_names(&mut self) -> Result<()> {
        self.check_unique()?;
        self.check_uses()?;
        self.check_tuning()?;
        self.order_definitions()?;
        self.check_macros_are_free()
    }

    fn check_unique(&self) -> Result<()> {
        let operands = self.signature.operands.iter().map(|operand| operand.name.as_str());
        let mut taken: HashSet<&str> = operands.chain(DEVICE_NAMES).collect();
        // Tensor maps may share a name, under different conditions.
        let mut maps = HashSet::new();
        let declared = (self.definitions.iter().map(|line| (line.number, &line.item.name)))
            .chain(self.scratch.iter().map(|line| (line.number, &line.item.name)))
            .chain(
                self.maps
                    .iter()
                    .map(|line| (line.number, &line.item.name))
                    .filter(|(_, name)| maps.insert(*name)),
            );
        for (number, name) in declared {
            ensure!(
                taken.insert(name),
                "plan line {number}: the name `{name}` is already taken; choose another"
            );
        }
        Ok(())
    }

    fn check_uses(&self) -> Result<()> {
        let scalars = self.signature.scalars().filter(|scalar| !scalar.dtype.is_float());
        let defined = self.definitions.iter().map(|line| line.item.name.as_str());
        let integers: Vec<&str> =
            scalars.map(|scalar| scalar.name.as_str()).chain(defined).chain(DEVICE_NAMES).collect();
        let mut buffers: Vec<&str> = self.signature.tensors().map(|tensor| tensor.name.as_str()).collect();
        buffers.extend(self.scratch.iter().map(|line| line.item.name.as_str()));
        let mut whole = buffers.clone();
        whole.extend(self.signature.scalars().map(|scalar| scalar.name.as_str()));
        whole.extend(self.maps.iter().map(|line| line.item.name.as_str()));

        let check =
            |number: usize, names: Vec<&str>| match names.into_iter().find(|name| !integers.contains(name)) {
                Some(name) if whole.contains(&name) => bail!(
                    "plan line {number}: `{name}` is not an integer, so it cannot be part of an expression\n\
                 help: pass it as a whole argument, and do the arithmetic in the kernel"
                ),
                Some(name) => bail!(
                    "plan line {number}: unknown name `{name}`{}\n\
                 help: the plan cannot see the source's macros or constants; define it with `let` or `tune`",
                    suggestion(name, integers.iter().chain(&whole).collect::<indexmap::IndexSet<_>>())
                ),
                None => Ok(()),
            };
        self.definitions.iter().try_for_each(|line| check(line.number, line.uses()))?;
        self.requirements.iter().try_for_each(|line| check(line.number, line.item.names()))?;
        self.picks.iter().try_for_each(|line| check(line.number, names_in(&line.condition)))?;
        self.scratch.iter().try_for_each(|line| check(line.number, line.item.elements.names()))?;
        for line @ Line { item: map, .. } in &self.maps {
            if !buffers.contains(&map.tensor.as_str()) {
                return Err(line.blame(anyhow!(
                    "no tensor is named `{}`{}",
                    map.tensor,
                    suggestion(&map.tensor, &buffers)
                )));
            }
            let all = map.dims.iter().chain(&map.strides).chain(&map.tile).chain([&map.swizzle]);
            check(line.number, names_in(all.chain(&line.condition)))?;
        }
        for line @ Line { item: launch, .. } in &self.launches {
            let arguments =
                launch.arguments.iter().flat_map(Argument::parts).filter_map(|argument| match argument {
                    Argument::Expr(expr) if !expr.as_name().is_some_and(|name| whole.contains(&name)) => {
                        Some(expr)
                    }
                    _ => None,
                });
            let geometry = launch.grid.iter().chain(&launch.block).chain(launch.cluster.iter().flatten());
            let geometry = geometry.chain(launch.jit.iter().flat_map(|jit| jit.options()).flatten());
            check(
                line.number,
                names_in(geometry.chain([&launch.shared]).chain(arguments).chain(&line.condition)),
            )?;
        }
        Ok(())
    }

    fn check_tuning(&self) -> Result<()> {
        let size = self.tunables().fold(1u64, |size, (_, values)| size.saturating_mul(values.len() as u64));
        ensure!(
            size <= MAX_CONFIGURATIONS,
            "the `tune` lines span more than a billion configurations; list fewer values"
        );
        for line in &self.picks {
            for (name, value) in &line.item {
                let cause = match self.tunables().find(|(known, _)| known == name) {
                    None => anyhow!(
                        "`{name}` has no `tune` line{}",
                        suggestion(name, self.tunables().map(|(known, _)| known))
                    ),
                    Some((_, values)) if !values.contains(value) => {
                        anyhow!("the `tune` line of `{name}` does not list {value}")
                    }
                    Some(_) => continue,
                };
                return Err(line.blame(cause));
            }
        }
        Ok(())
    }

    /// Each `tune` name with its values.
    pub fn tunables(&self) -> impl Iterator<Item = (&str, &[i64])> {
        self.definitions.iter().filter_map(|line| match &line.item.meaning {
            Meaning::Tune(values) => Some((line.item.name.as_str(), values.as_slice())),
            Meaning::Let(_) => None,
        })
    }

    /// Keeps the file's order wherever a definition's names allow it.
    fn order_definitions(&mut self) -> Result<()> {
        let mut waiting = std::mem::take(&mut self.definitions);
        let mut undefined: HashSet<String> = waiting.iter().map(|line| line.item.name.clone()).collect();
        let mut constants: HashSet<String> = DEVICE_NAMES.map(String::from).into();
        while let Some(first) = waiting.first() {
            let Some(ready) =
                waiting.iter().position(|line| line.uses().iter().all(|name| !undefined.contains(*name)))
            else {
                return Err(first.blame(anyhow!("`{}` depends on a circular definition", first.item.name)));
            };
            let mut line = waiting.remove(ready);
            line.item.is_macro |= line.uses().iter().all(|name| constants.contains(*name));
            undefined.remove(&line.item.name);
            constants.extend(line.item.is_macro.then(|| line.item.name.clone()));
            self.definitions.push(line);
        }
        Ok(())
    }
}

fn names_in<'a>(expressions: impl IntoIterator<Item = &'a Expr>) -> Vec<&'a str> {
    expressions.into_iter().flat_map(Expr::names).collect()
}
