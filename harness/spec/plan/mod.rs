//! The launch plan that a kernel file carries in its `// kopt:` comments.

mod choose;
mod dispatch;
mod entry;
mod lower;
mod macros;
mod names;
mod parse;
mod passes;
mod resolve;
mod space;
mod specialize;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod triton_tests;

use anyhow::{Result, anyhow, ensure};

pub use choose::Configuration;
pub use dispatch::{Dispatch, Passed, Variant};
pub use entry::{Entry, HINTED_MULTIPLE, Jit, Specialized};
pub use lower::{Convention, Slot};
pub use parse::NoLaunchLine;
pub use passes::Passes;
pub use resolve::{Resolved, ResolvedLaunch, ResolvedMap, ResolvedScratch, Value};

pub(crate) use macros::guards;
pub(crate) use space::{CARVEOUT_PARAMETER, REGISTERS_PARAMETER};
pub use space::{Tuned, describe_tuned};

use super::{DType, Expr, Signature, is_triton};

pub const MAX_SOURCE_BYTES: usize = 1 << 20;
const MAX_LINES: usize = 1000;

#[derive(Debug, Clone)]
pub struct Plan {
    pub(crate) source: String,
    signature: Signature,
    /// Then each launch gives only a grid.
    is_triton: bool,
    /// The tensors that Triton may take to be aligned.
    aligned: Vec<String>,
    /// Ordered so that each follows the names that it uses.
    definitions: Vec<Line<Definition>>,
    requirements: Vec<Line<Expr>>,
    picks: Vec<Line<Pick>>,
    scratch: Vec<Line<Scratch>>,
    maps: Vec<Line<TensorMap>>,
    launches: Vec<Line<Launch>>,
}

/// A statement with its line number and its trailing `if`.
#[derive(Debug, Clone)]
struct Line<T> {
    number: usize,
    item: T,
    condition: Option<Expr>,
}

impl<T> Line<T> {
    fn blame(&self, cause: anyhow::Error) -> anyhow::Error {
        anyhow!("plan line {}: {cause}", self.number)
    }
}

#[derive(Debug, Clone)]
struct Definition {
    name: String,
    meaning: Meaning,
    is_macro: bool,
    /// Whether it is a `tune` that lists only `True` and `False`.
    lists_booleans: bool,
}

#[derive(Debug, Clone)]
enum Meaning {
    Tune(Vec<i64>),
    Let(Expr),
}

type Pick = Vec<(String, i64)>;

#[derive(Debug, Clone)]
struct Scratch {
    name: String,
    dtype: DType,
    elements: Expr,
    zeroed: bool,
}

#[derive(Debug, Clone)]
struct TensorMap {
    name: String,
    tensor: String,
    dims: Vec<Expr>,
    strides: Vec<Expr>,
    tile: Vec<Expr>,
    swizzle: Expr,
}

#[derive(Debug, Clone)]
struct Launch {
    kernel: String,
    grid: Vec<Expr>,
    block: Vec<Expr>,
    shared: Expr,
    arguments: Vec<Argument>,
    cluster: Option<Vec<Expr>>,
    cooperative: bool,
    phase: Phase,
    /// Unless the plan tunes one.
    carveout: Option<u32>,
    jit: Option<Jit>,
}

/// Whether a line is a `prepare`, a `launch` or a `backward`. They run in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Prepare,
    Forward,
    Backward,
}

#[derive(Debug, Clone)]
enum Argument {
    Null,
    Float(f64),
    /// A tensor, scratch, a tensor map or a float scalar when it is a bare name.
    Expr(Expr),
    /// A struct's fields in order, with those of inner structs and arrays spliced in.
    Struct(Vec<Argument>),
}

impl Argument {
    /// Its fields, or else itself.
    fn parts(&self) -> &[Self] {
        if let Self::Struct(fields) = self { fields } else { std::slice::from_ref(self) }
    }
}

impl Plan {
    pub fn parse(source: &str, signature: &Signature) -> Result<Self> {
        ensure!(source.len() <= MAX_SOURCE_BYTES, "the kernel file is larger than the limit of 1 MiB");
        let mut plan = Self {
            source: source.into(),
            signature: signature.clone(),
            is_triton: is_triton(source),
            aligned: Vec::new(),
            definitions: Vec::new(),
            requirements: Vec::new(),
            picks: Vec::new(),
            scratch: Vec::new(),
            maps: Vec::new(),
            launches: Vec::new(),
        };
        for (count, (number, statement)) in parse::statements(source).enumerate() {
            ensure!(count < MAX_LINES, "the plan has more than {MAX_LINES} lines");
            plan.add(number, statement).map_err(|cause| anyhow!("plan line {number}: {cause}"))?;
        }
        ensure!(
            plan.launches.iter().any(|line| line.item.phase == Phase::Forward),
            NoLaunchLine { example: plan.in_own_words(&Self::example_launch(signature)) }
        );
        plan.launches.sort_by_key(|line| line.item.phase);
        plan.complete_jit_launches()?;
        plan.check_names()?;
        plan.find_booleans();
        Ok(plan)
    }

    /// Whether the source has a `launch` line, valid or not.
    pub fn has_launch(source: &str) -> bool {
        parse::statements(source).any(|(_, statement)| statement.starts_with("launch"))
    }

    pub(crate) fn is_pick(line: &str) -> bool {
        parse::statements(line).any(|(_, statement)| statement.starts_with("pick"))
    }

    /// Whether some launch is given a struct, which the compiler must then describe.
    pub(crate) fn passes_struct(source: &str) -> bool {
        parse::statements(source).any(|(_, statement)| statement.contains('{'))
    }

    pub fn example_launch(signature: &Signature) -> String {
        let size = signature.scalars().find(|scalar| !scalar.dtype.is_float());
        let grid = size.map_or("1".into(), |size| format!("ceil_div({}, 256)", size.name));
        let arguments: Vec<&str> = signature.operands.iter().map(|operand| operand.name.as_str()).collect();
        format!("// kopt: launch {}<<<{grid}, 256>>>({})", signature.name, arguments.join(", "))
    }

    /// Plan lines that were written for CUDA, as they are in this file's language.
    fn in_own_words(&self, lines: &str) -> String {
        if self.is_triton { Self::in_tritons_words(lines) } else { lines.into() }
    }

    /// An example or a form of plan lines that was written for CUDA.
    pub fn in_tritons_words(lines: &str) -> String {
        let changes = [
            ("// kopt:", "# kopt:"),
            (", 256>>>", ">>>"),
            (", BLOCK[, SHARED]>>>(ARGS)", ">>>(ARGS) [warps(N)] [stages(N)] [ctas(N)]"),
            (" [cluster(x, y, z)]", ""),
            (" [swizzle(N)]", ""),
        ];
        changes.iter().fold(lines.into(), |text, (old, new)| text.replace(old, new))
    }

    /// The source's `// kopt:` lines alone.
    pub fn lines_of(source: &str) -> String {
        parse::statements(source).map(|(_, statement)| format!("// kopt: {statement}\n")).collect()
    }
}
