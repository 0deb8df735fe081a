//! Signatures, tensors, cases, launch plans and expressions. Pure: no I/O and no CUDA.

mod constraints;
mod dtype;
mod expr;
mod fill;
mod gemm;
mod geometry;
mod instance;
mod limits;
mod number;
mod plan;
mod problem;
mod signature;
mod text;
mod validate;

pub use dtype::DType;
pub use expr::{Expr, Language};
pub use fill::{Data, Fill};
pub use gemm::GemmForm;
pub use geometry::{Geometry, TensorMapLayout};
pub use instance::{Instance, Tensor, USUAL_ALIGN};
pub use limits::Limits;
pub use number::{Number, Scalars, describe_scalars};
pub(crate) use plan::{BLOCKS_HEADER, CARVEOUT_KNOB, REGISTERS_KNOB};
pub use plan::{
    Configuration, Dispatch, MAX_SOURCE_BYTES, NoLaunchLine, Passed, Plan, Resolved, ResolvedLaunch,
    ResolvedMap, ResolvedScratch, Tuned, Value, Variant, describe_tuned, fold_header, inline_header,
};
pub use problem::{Case, Precision, Problem, Purpose, Range, TensorSpec, Timing};
pub use signature::{Operand, Role, Signature};
pub use text::{blank_comments, directive, suggestion, tokens, words};
