//! A launch of a Triton function, and what its arguments' values settle before it is compiled.
//!
//! The rules are those of Triton's own launcher, so the code is what that would run. Each shape gets the build
//! whose hints hold for it.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::choose::Scope;
use super::resolve::within;
use super::{Argument, Launch, Meaning, Plan, Value};
use crate::spec::python::python_functions;
use crate::spec::{DType, Expr, Number, Problem, USUAL_ALIGN, suggestion};

/// The one multiple that Triton is told of, in bytes for a pointer.
pub const HINTED_MULTIPLE: i64 = 16;
const USUAL_WARPS: i64 = 4;

/// What a grid-only launch has in place of a block.
#[derive(Debug, Clone, Default)]
pub struct Jit {
    /// Each is the launch's own clause, or else the plan's `NUM_WARPS`, `NUM_STAGES` or `NUM_CTAS`.
    pub warps: Option<Expr>,
    pub stages: Option<Expr>,
    pub ctas: Option<Expr>,
    /// For each argument, whether its parameter is a `tl.constexpr`.
    pub constexpr: Vec<bool>,
    /// For each argument, whether it is a Python `bool`. The plan's own arithmetic has it as 1 or 0.
    pub boolean: Vec<bool>,
}

impl Jit {
    pub(super) fn options(&self) -> [&Option<Expr>; 3] {
        [&self.warps, &self.stages, &self.ctas]
    }
}

/// One launch's function, as it is compiled.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    /// That of its kernel: the function's, with a number if an earlier launch has that.
    pub name: String,
    pub function: String,
    pub warps: Option<u32>,
    pub stages: Option<u32>,
    pub ctas: Option<u32>,
    pub cooperative: bool,
    /// One for each of the launch's. Parameters past them have their defaults.
    pub arguments: Vec<Specialized>,
    /// Whether a card can hold its blocks and warps back, as a race probe needs.
    pub delayed: bool,
    /// An index into the plan's launches.
    pub(super) launch: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Specialized {
    /// Compiled in. It is a Python literal: a number, `True`, `False` or `None`.
    Constant {
        value: String,
    },
    Pointer {
        dtype: DType,
        aligned: bool,
    },
    /// The parameter's annotation overrides the type.
    Scalar {
        dtype: DType,
        aligned: bool,
    },
    /// `block` starts at the outermost dimension, as Triton's lists do. `map` is an index into the plan's maps.
    Descriptor {
        dtype: DType,
        block: Vec<u32>,
        map: usize,
    },
}

impl Plan {
    /// Lets Triton assume the alignment of those tensors that have it in every case. It assumes none otherwise.
    pub fn aligned_as(mut self, problem: &Problem) -> Self {
        let is_aligned = |name: &String| {
            problem.specs_of(name).all(|spec| spec.align.is_none_or(|bytes| bytes >= USUAL_ALIGN))
        };
        self.aligned =
            problem.signature.tensors().map(|tensor| tensor.name.clone()).filter(is_aligned).collect();
        self
    }

    /// Fits each grid-only launch to its function, and gives it the plan's options.
    pub(super) fn complete_jit_launches(&mut self) -> Result<()> {
        let functions = if self.is_triton { python_functions(&self.source) } else { return Ok(()) };
        let defined =
            |name: &str| self.definitions.iter().any(|line| line.item.name == name).then(|| Expr::name(name));
        let complete = |Launch { kernel, arguments, block, jit, .. }: &mut Launch| {
            let Some(jit) = jit else { return Ok(()) };
            for (option, name) in
                [(&mut jit.warps, "NUM_WARPS"), (&mut jit.stages, "NUM_STAGES"), (&mut jit.ctas, "NUM_CTAS")]
            {
                *option = option.take().or_else(|| defined(name));
            }
            *block = vec![Expr::apply("*", [32.into(), jit.warps.clone().unwrap_or(USUAL_WARPS.into())])];
            jit.constexpr = vec![false; arguments.len()];
            let (_, parameters) = functions.iter().rfind(|(name, _)| name == kernel).with_context(|| {
                format!(
                    "the file has no function `{kernel}`{}",
                    suggestion(kernel, functions.iter().map(|(name, _)| name))
                )
            })?;
            // The compiler has the better words for a syntax error.
            let Some(parameters) = parameters else { return Ok(()) };
            let (given, taken) = (arguments.len(), parameters.len());
            ensure!(
                given <= taken && parameters[given..].iter().all(|parameter| parameter.has_default),
                "`{kernel}` takes {taken} arguments, but the launch line gives {given}\n\
                 help: give them by position, `tl.constexpr` ones too: {}",
                Vec::from_iter(parameters.iter().map(|parameter| &*parameter.name)).join(", ")
            );
            jit.constexpr = parameters[..given].iter().map(|parameter| parameter.is_constexpr).collect();
            Ok(())
        };
        self.launches
            .iter_mut()
            .try_for_each(|line| complete(&mut line.item).map_err(|cause| line.blame(cause)))
    }

    /// The definitions must be in order.
    pub(super) fn find_booleans(&mut self) {
        let scalars = self.signature.scalars().filter(|scalar| scalar.dtype == DType::Bool);
        let mut flags: HashSet<&str> = scalars.map(|scalar| &*scalar.name).collect();
        for definition in self.definitions.iter().map(|line| &line.item) {
            let is_flag = match &definition.meaning {
                Meaning::Tune(_) => definition.lists_booleans,
                Meaning::Let(value) => value.is_boolean(&|name| flags.contains(name)),
            };
            flags.extend(is_flag.then_some(&*definition.name));
        }
        let is_boolean = |argument: &Argument| match argument {
            Argument::Expr(expr) => expr.is_boolean(&|name| flags.contains(name)),
            _ => false,
        };
        for Launch { arguments, jit, .. } in self.launches.iter_mut().map(|line| &mut line.item) {
            jit.iter_mut().for_each(|jit| jit.boolean = arguments.iter().map(is_boolean).collect());
        }
    }

    /// `values` are the arguments of the launch with this index, and `earlier` are the entries of those before it.
    pub(super) fn entry(
        &self,
        launch: usize,
        jit: &Jit,
        values: &[Value],
        scope: &Scope,
        earlier: &[Entry],
    ) -> Result<Entry> {
        let Launch { kernel, arguments, cooperative, .. } = &self.launches[launch].item;
        let option = |expr: &Option<Expr>, what: &str, least, most| {
            expr.as_ref()
                .map(|expr| within(scope, expr, what, least, most).map(|value| value as u32))
                .transpose()
        };
        let warps = option(&jit.warps, "the number of warps", 1, 32)?;
        let ctas = option(&jit.ctas, "the number of CTAs", 1, 16)?;
        if let Some(odd) = warps.into_iter().chain(ctas).find(|count| !count.is_power_of_two()) {
            bail!("the numbers of warps and of CTAs must be powers of two, and {odd} is not");
        }
        let specialize = |at: usize| {
            self.specialized(&arguments[at], &values[at], jit.constexpr[at], jit.boolean[at], scope)
                .map_err(|cause| anyhow::anyhow!("argument {} of `{kernel}`: {cause}", at + 1))
        };
        let repeats = earlier.iter().filter(|entry| entry.function == *kernel).count();
        Ok(Entry {
            name: if repeats == 0 { kernel.clone() } else { format!("{kernel}__{}", repeats + 1) },
            function: kernel.clone(),
            warps,
            stages: option(&jit.stages, "the number of stages", 0, 64)?,
            ctas,
            cooperative: *cooperative,
            arguments: (0..values.len()).map(specialize).collect::<Result<_>>()?,
            delayed: false,
            launch,
        })
    }

    fn specialized(
        &self,
        argument: &Argument,
        value: &Value,
        is_constexpr: bool,
        is_boolean: bool,
        scope: &Scope,
    ) -> Result<Specialized> {
        let expr = if let Argument::Expr(expr) = argument { Some(expr) } else { None };
        let declared = expr.and_then(Expr::as_name).and_then(|name| self.signature.operand(name));
        let is_fixed = expr.is_some_and(|expr| expr.names().iter().all(|name| self.is_macro(name)));
        let scalar = |dtype, aligned| Specialized::Scalar { dtype, aligned };
        Ok(match value {
            Value::Null => Specialized::Constant { value: "None".into() },
            Value::Struct(_) => bail!("Triton takes no struct; pass its fields one by one"),
            Value::Scalar(number) if is_constexpr && is_boolean => {
                Specialized::Constant { value: if number.as_f64() == 0.0 { "False" } else { "True" }.into() }
            }
            Value::Scalar(number) if is_constexpr => Specialized::Constant { value: number.to_string() },
            Value::Buffer(name) | Value::TensorMap(name) if is_constexpr => {
                bail!("it is `{name}`, but the parameter is a `tl.constexpr`, which takes a number")
            }
            Value::Scalar(Number::Float(_)) => scalar(DType::Float32, false),
            Value::Scalar(_) if is_boolean => scalar(DType::Bool, false),
            // A stride of 1 makes loads contiguous. A size that happens to be 1 is not worth a build of its own.
            Value::Scalar(Number::Int(1)) if is_fixed => Specialized::Constant { value: "1".into() },
            Value::Scalar(number @ Number::Int(value)) => {
                let narrowest =
                    [DType::Int32, DType::Int64].into_iter().find(|dtype| number.convert(*dtype).is_ok());
                scalar(narrowest.unwrap_or(DType::Uint64), value % i128::from(HINTED_MULTIPLE) == 0)
            }
            Value::Buffer(name) => Specialized::Pointer {
                dtype: self.element_type(name).context("the tensor is unknown")?,
                aligned: declared.is_none() || self.aligned.contains(name),
            },
            Value::TensorMap(name) => self.descriptor(name, scope)?,
        })
    }

    fn descriptor(&self, name: &str, scope: &Scope) -> Result<Specialized> {
        for (map, line) in self.maps.iter().enumerate().filter(|(_, line)| line.item.name == name) {
            if scope.holds(line)? {
                let layout = self.tensor_map(&line.item, scope)?.layout;
                let block = layout.tile.into_iter().rev().collect();
                return Ok(Specialized::Descriptor { dtype: layout.dtype, block, map });
            }
        }
        bail!("the `if` of the tensor map `{name}` does not hold\nhelp: give the launch the same `if`")
    }
}
