//! Turns grid-only launches into plain ones, once the compiler has said how each kernel must be launched.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::entry::{Entry, Specialized};
use super::{Argument, Launch, Line, Plan, Resolved, Scratch, TensorMap};
use crate::spec::{DType, DeviceInfo, Expr, Scalars};

/// Above this, Triton's loader asks that all of L1 be shared memory.
const UNASKED_SHARED_BYTES: u32 = 48 << 10;
/// Scratch of such a size starts at such an address, also where it ends at unmapped memory.
const SCRATCH_ALIGN: i64 = 256;

/// How a compiled Triton function is launched.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Convention {
    /// More than its warps, where some were given roles of their own.
    pub threads: u32,
    /// Dynamic.
    pub shared_bytes: u32,
    /// The blocks that run one program. They are a cluster along x.
    pub ctas: u32,
    /// Of global memory for each block, which holds the descriptors that it makes.
    pub scratch_bytes: u32,
    /// What each of the kernel's parameters takes.
    pub slots: Vec<Slot>,
}

/// `argument` is a position in the plan's launch. An `axis` counts from the outermost.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Slot {
    Argument {
        argument: usize,
    },
    /// A descriptor for TMA, with the box and the swizzle that the code expects. `tile` starts at the innermost.
    Map {
        argument: usize,
        tile: Vec<u32>,
        swizzle_bytes: u32,
    },
    /// A descriptor's tensor, on a card with no TMA.
    Base {
        argument: usize,
    },
    Extent {
        argument: usize,
        axis: usize,
    },
    /// In elements.
    Stride {
        argument: usize,
        axis: usize,
    },
    /// A flag that is false.
    Off,
    Scratch,
    Null,
}

impl Plan {
    /// `resolved` as a card launches it. `conventions` has one for each of its entries, or none to change nothing.
    pub fn resolve_compiled(
        &self,
        resolved: &Resolved,
        conventions: &[&Convention],
        scalars: &Scalars,
        device: &DeviceInfo,
    ) -> Result<Resolved> {
        if conventions.is_empty() {
            return Ok(resolved.clone());
        }
        let lowered = self.lowered(&resolved.configuration.entries, conventions, device)?;
        Ok(Resolved { configuration: resolved.configuration.clone(), ..lowered.resolve(scalars, device)? })
    }

    /// A plan with just these entries' launches, each as it would be written for a CUDA kernel.
    pub(super) fn lowered(
        &self,
        entries: &[Entry],
        conventions: &[&Convention],
        device: &DeviceInfo,
    ) -> Result<Self> {
        ensure!(entries.len() == conventions.len(), "the compiler did not describe every kernel");
        let mut plan = Self { launches: Vec::new(), maps: Vec::new(), ..self.clone() };
        for (entry, convention) in entries.iter().zip(conventions) {
            let line = &self.launches[entry.launch];
            let item = self.lower(entry, convention, device, &mut plan).map_err(|cause| line.blame(cause))?;
            plan.launches.push(Line { item, ..line.clone() });
        }
        Ok(plan)
    }

    /// Adds the launch's maps and scratch to `plan`.
    fn lower(
        &self,
        entry: &Entry,
        convention: &Convention,
        device: &DeviceInfo,
        plan: &mut Self,
    ) -> Result<Launch> {
        let (shared, most) = (convention.shared_bytes, device.max_shared_memory_per_block_optin_bytes);
        ensure!(
            shared <= most,
            "`{}` needs {shared} bytes of shared memory, and a block can have {most}\nhelp: use smaller blocks, or a lower NUM_STAGES",
            entry.function
        );
        let Line { number, item: launch, .. } = &self.launches[entry.launch];
        let (mut grid, ctas) = (launch.grid.clone(), literal(convention.ctas));
        grid[0] = Expr::apply("*", [grid[0].clone(), ctas.clone()]);
        let bytes = grid
            .iter()
            .fold(literal(convention.scratch_bytes), |all, extent| Expr::apply("*", [all, extent.clone()]));
        let scratch = format!("kopt_scratch_{}", entry.launch);
        if convention.scratch_bytes > 0 {
            let elements = Expr::apply(
                "*",
                [Expr::apply("ceil_div", [bytes, SCRATCH_ALIGN.into()]), SCRATCH_ALIGN.into()],
            );
            let item = Scratch { name: scratch.clone(), dtype: DType::Uint8, elements, zeroed: false };
            plan.scratch.push(Line { number: *number, item, condition: None });
        }
        let argument = |slot| self.fill(slot, entry, &scratch, plan);
        Ok(Launch {
            kernel: entry.name.clone(),
            grid: if convention.ctas > 1 { grid } else { launch.grid.clone() },
            block: vec![literal(convention.threads)],
            shared: literal(shared),
            arguments: convention.slots.iter().map(argument).collect::<Result<_>>()?,
            cluster: (convention.ctas > 1).then(|| vec![ctas]),
            carveout: (shared > UNASKED_SHARED_BYTES).then_some(100),
            jit: None,
            ..*launch
        })
    }

    fn fill(&self, slot: &Slot, entry: &Entry, scratch: &str, plan: &mut Self) -> Result<Argument> {
        let map_of = |argument: &usize| match entry.arguments.get(*argument) {
            Some(Specialized::Descriptor { dtype, map, .. }) => Ok((&self.maps[*map], dtype.size() as i64)),
            _ => bail!("argument {} is no tensor map", argument + 1),
        };
        let outermost = |list: &[Expr], axis: &usize| list.iter().rev().nth(*axis).cloned();
        Ok(Argument::Expr(match slot {
            Slot::Null => return Ok(Argument::Null),
            Slot::Argument { argument } => {
                let given = self.launches[entry.launch].item.arguments.get(*argument);
                return given.cloned().context("the launch has too few arguments");
            }
            Slot::Off => 0.into(),
            Slot::Scratch => Expr::name(scratch),
            Slot::Base { argument } => Expr::name(&map_of(argument)?.0.item.tensor),
            Slot::Extent { argument, axis } => {
                outermost(&map_of(argument)?.0.item.dims, axis).context("no such axis")?
            }
            Slot::Stride { argument, axis } => {
                let (line, size) = map_of(argument)?;
                outermost(&line.item.strides, axis)
                    .map_or(1.into(), |bytes| Expr::apply("/", [bytes, size.into()]))
            }
            Slot::Map { argument, tile, swizzle_bytes } => {
                let (line, name) = (map_of(argument)?.0, format!("kopt_map_{}_{argument}", entry.launch));
                ensure!(
                    tile.len() == line.item.dims.len(),
                    "the compiler changed the rank of `{}`",
                    line.item.name
                );
                let (tile, swizzle) = (tile.iter().copied().map(literal).collect(), literal(*swizzle_bytes));
                let item = TensorMap { name: name.clone(), tile, swizzle, ..line.item.clone() };
                plan.maps.push(Line { number: line.number, item, condition: None });
                Expr::name(&name)
            }
        }))
    }
}

fn literal(value: u32) -> Expr {
    i64::from(value).into()
}
