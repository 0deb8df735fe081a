//! Turns a plan into the launches for one set of scalars on one device.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use super::choose::{Configuration, Scope};
use super::space::CARVEOUT_PARAMETER;
use super::{Argument, Launch, Phase, Plan, Scratch, TensorMap};
use crate::spec::{DType, DeviceInfo, Expr, Geometry, Number, Scalars, TensorMapLayout};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Resolved {
    pub configuration: Configuration,
    pub scratch: Vec<ResolvedScratch>,
    pub tensor_maps: Vec<ResolvedMap>,
    /// Those of the forward pass, and then those of the backward pass.
    pub launches: Vec<ResolvedLaunch>,
    /// These run once, untimed, before any call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prepares: Vec<ResolvedLaunch>,
}

impl Resolved {
    /// Each kernel that it launches, once.
    pub fn kernels(&self) -> Vec<String> {
        let kernels = self.all_launches().map(|launch| launch.kernel.clone());
        indexmap::IndexSet::<String>::from_iter(kernels).into_iter().collect()
    }

    pub fn all_launches(&self) -> impl Iterator<Item = &ResolvedLaunch> {
        self.prepares.iter().chain(&self.launches)
    }

    /// Whether some `prepare` launch is given this tensor or scratch.
    pub(crate) fn is_prepared(&self, name: &str) -> bool {
        self.prepares.iter().flat_map(ResolvedLaunch::buffers).any(|given| given == name)
    }
}

impl ResolvedLaunch {
    /// Its arguments, with a struct's fields in place of the struct.
    fn values(&self) -> impl Iterator<Item = &Value> {
        self.arguments.iter().flat_map(|value| {
            if let Value::Struct(fields) = value { fields } else { std::slice::from_ref(value) }
        })
    }

    /// The tensors and scratch that it is given.
    pub fn buffers(&self) -> impl Iterator<Item = &String> {
        self.values().filter_map(|value| if let Value::Buffer(name) = value { Some(name) } else { None })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ResolvedScratch {
    pub name: String,
    pub dtype: DType,
    pub bytes: usize,
    pub zeroed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ResolvedMap {
    pub name: String,
    pub tensor: String,
    pub layout: TensorMapLayout,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ResolvedLaunch {
    pub line: usize,
    pub kernel: String,
    #[serde(flatten)]
    pub geometry: Geometry,
    pub arguments: Vec<Value>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub backward: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    /// A tensor or scratch.
    Buffer(String),
    /// All zeros where its `if` does not hold.
    TensorMap(String),
    Scalar(Number),
    Struct(Vec<Value>),
    Null,
}

impl Plan {
    /// Evaluation, tuning and export all get their launches here.
    pub fn resolve(&self, scalars: &Scalars, device: &DeviceInfo) -> Result<Resolved> {
        let (configuration, scope) = self.choose(scalars, device)?;
        let carveout = configuration
            .tuned
            .get(CARVEOUT_PARAMETER)
            .filter(|percent| (0..=100).contains(*percent))
            .map(|percent| *percent as u32);
        let mut resolved = Resolved { configuration, ..Resolved::default() };
        for line in &self.scratch {
            resolved.scratch.push(scratch(&line.item, &scope).map_err(|cause| line.blame(cause))?);
        }
        for line in &self.maps {
            if scope.holds(line)? && resolved.tensor_maps.iter().all(|map| map.name != line.item.name) {
                resolved
                    .tensor_maps
                    .push(self.tensor_map(&line.item, &scope).map_err(|cause| line.blame(cause))?);
            }
        }
        for (at, line) in self.launches.iter().enumerate() {
            if scope.holds(line)? {
                let geometry = geometry(&line.item, &scope, device).map_err(|cause| line.blame(cause))?;
                let geometry = Geometry { carveout: carveout.or(line.item.carveout), ..geometry };
                let arguments =
                    line.item.arguments.iter().map(|argument| self.value(argument, scalars, &scope));
                let arguments = arguments.collect::<Result<Vec<_>>>().map_err(|cause| line.blame(cause))?;
                let (mut kernel, entries) = (line.item.kernel.clone(), &mut resolved.configuration.entries);
                if let Some(jit) = &line.item.jit {
                    let entry = self
                        .entry(at, jit, &arguments, &scope, entries)
                        .map_err(|cause| line.blame(cause))?;
                    kernel.clone_from(&entry.name);
                    entries.push(entry);
                }
                let prepares = line.item.phase == Phase::Prepare;
                if prepares {
                    self.check_preparation(&line.item).map_err(|cause| line.blame(cause))?;
                }
                let list = if prepares { &mut resolved.prepares } else { &mut resolved.launches };
                list.push(ResolvedLaunch {
                    line: line.number,
                    kernel,
                    geometry,
                    arguments,
                    backward: line.item.phase == Phase::Backward,
                });
            }
        }
        let runs = |backward| resolved.launches.iter().any(|launch| launch.backward == backward);
        ensure!(runs(false), "no launch line's `if` holds, so nothing would run");
        ensure!(
            runs(true) || self.launches.iter().all(|line| line.item.phase != Phase::Backward),
            "no `backward` line's `if` holds, so no gradient would be written"
        );
        Ok(resolved)
    }

    /// The element type of a tensor or of scratch.
    pub fn element_type(&self, buffer: &str) -> Option<DType> {
        let scratch = self.scratch.iter().find(|line| line.item.name == buffer).map(|line| line.item.dtype);
        scratch.or_else(|| {
            self.signature.tensors().find(|tensor| tensor.name == buffer).map(|tensor| tensor.dtype)
        })
    }

    /// Which tensors are constant is the case's to say.
    fn check_preparation(&self, launch: &Launch) -> Result<()> {
        for name in launch.names() {
            let varies =
                self.signature.scalars().any(|scalar| scalar.name == name && scalar.dtype.is_float())
                    || self.maps.iter().any(|line| line.item.name == name);
            ensure!(
                !varies,
                "`prepare` takes constant inputs, scratch and integers, and `{name}` is none of those"
            );
        }
        Ok(())
    }

    fn value(&self, argument: &Argument, scalars: &Scalars, scope: &Scope) -> Result<Value> {
        let expr = match argument {
            Argument::Null => return Ok(Value::Null),
            Argument::Float(value) => return Ok(Value::Scalar(Number::Float(*value))),
            Argument::Struct(fields) => {
                return fields
                    .iter()
                    .map(|field| self.value(field, scalars, scope))
                    .collect::<Result<_>>()
                    .map(Value::Struct);
            }
            Argument::Expr(expr) => expr,
        };
        Ok(match expr.as_name() {
            Some(name) if self.element_type(name).is_some() => Value::Buffer(name.into()),
            Some(name) if self.maps.iter().any(|line| line.item.name == name) => {
                Value::TensorMap(name.into())
            }
            Some(name) if scalars.contains_key(name) => Value::Scalar(scalars[name]),
            _ => Value::Scalar(Number::Int(scope.eval(expr)?.into())),
        })
    }

    /// The limits are those of `cuTensorMapEncodeTiled`, whose own error names none of them.
    pub(super) fn tensor_map(&self, map: &TensorMap, scope: &Scope) -> Result<ResolvedMap> {
        let dtype = self.element_type(&map.tensor).context("the tensor is unknown")?;
        let all = |list: &[Expr], what: &str, most: u64| -> Result<Vec<u64>> {
            list.iter().map(|expr| within(scope, expr, what, 1, most)).collect()
        };
        let layout = TensorMapLayout {
            dtype,
            dims: all(&map.dims, "the dimension", 1 << 32)?,
            stride_bytes: all(&map.strides, "the stride", (1 << 40) - 1)?,
            tile: all(&map.tile, "the box extent", 256)?.into_iter().map(|extent| extent as u32).collect(),
            swizzle_bytes: within(scope, &map.swizzle, "the swizzle", 0, 128)? as u32,
        };
        if let Some(stride) = layout.stride_bytes.iter().find(|stride| *stride % 16 != 0) {
            bail!(
                "a stride is {stride} bytes, and TMA needs multiples of 16\n\
                 help: strides count bytes; guard the map and its launch with `if`, and handle other shapes without it"
            );
        }
        let (row, swizzle) = (layout.tile[0] * dtype.size() as u32, layout.swizzle_bytes);
        ensure!(
            matches!(swizzle, 0 | 32 | 64 | 128),
            "the swizzle must be 0, 32, 64 or 128 bytes, not {swizzle}"
        );
        ensure!(row % 16 == 0, "the box's innermost extent is {row} bytes, and must be a multiple of 16");
        ensure!(
            swizzle == 0 || row <= swizzle,
            "the box's innermost extent is {row} bytes, more than its swizzle of {swizzle}"
        );
        Ok(ResolvedMap { name: map.name.clone(), tensor: map.tensor.clone(), layout })
    }
}

pub(super) fn within(scope: &Scope, expr: &Expr, what: &str, least: u64, most: u64) -> Result<u64> {
    let value = scope.eval(expr)?;
    let fitting = u64::try_from(value).ok().filter(|value| (least..=most).contains(value));
    fitting.ok_or_else(|| anyhow!("{what} `{expr}` is {value}, and must be from {least} to {most}"))
}

fn scratch(scratch: &Scratch, scope: &Scope) -> Result<ResolvedScratch> {
    let Scratch { name, dtype, elements, zeroed } = scratch;
    let elements = within(scope, elements, "the size", 0, 1 << 40)? as usize;
    Ok(ResolvedScratch { name: name.clone(), dtype: *dtype, bytes: elements * dtype.size(), zeroed: *zeroed })
}

fn geometry(launch: &Launch, scope: &Scope, device: &DeviceInfo) -> Result<Geometry> {
    let extents = |list: &[Expr], what: &str, limits: [u32; 3]| -> Result<[u32; 3]> {
        let mut extents = [1; 3];
        for (axis, expr) in list.iter().enumerate() {
            let what = format!("{what}.{}", ["x", "y", "z"][axis]);
            extents[axis] = within(scope, expr, &what, 1, limits[axis].into())? as u32;
        }
        Ok(extents)
    };
    let most_shared = device.max_shared_memory_per_block_optin_bytes.into();
    let geometry = Geometry {
        grid: extents(&launch.grid, "grid", device.max_grid_dimensions)?,
        block: extents(&launch.block, "block", device.max_block_dimensions)?,
        shared_memory_bytes: within(scope, &launch.shared, "dynamic shared memory", 0, most_shared)? as u32,
        cluster: launch.cluster.as_ref().map(|cluster| extents(cluster, "cluster", [16; 3])).transpose()?,
        cooperative: launch.cooperative,
        carveout: None,
    };
    let (threads, limit) = (geometry.threads_per_block(), device.max_threads_per_block);
    ensure!(
        threads <= limit.into(),
        "the block has {threads} threads, but {} allows {limit}\nhelp: shrink the block and grow the grid",
        device.name
    );
    if let Some(cluster) = geometry.cluster {
        let divides = geometry.grid.iter().zip(cluster).all(|(grid, cluster)| grid % cluster == 0);
        ensure!(
            divides,
            "the grid {:?} is not a multiple of the cluster {cluster:?}\nhelp: round the grid up",
            geometry.grid
        );
    }
    Ok(geometry)
}
