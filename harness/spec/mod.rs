//! Signatures, cases, launch plans, expressions, a device's limits and verdicts. Pure: no I/O and no CUDA.

mod call;
mod checks;
mod constraints;
mod definition;
mod device;
mod dtype;
mod expr;
mod fill;
mod gemm;
mod geometry;
mod gradients;
mod instance;
mod limits;
mod number;
mod operations;
mod plan;
mod problem;
mod product_type;
mod python;
mod resources;
mod scan;
mod signature;
mod suggestion;
mod task;
mod validate;
mod values;
mod verdict;

pub use call::PythonCall;
pub use checks::{Check, CheckRecord, Failure, Status};
pub use definition::DefinitionCall;
pub use device::{ComputeCapability, DeviceInfo};
pub use dtype::DType;
pub use expr::{Expr, Language};
pub use fill::{Data, Fill};
pub use gemm::GemmForm;
pub use geometry::{Geometry, TensorMapLayout};
pub(crate) use instance::coordinates;
pub use instance::{Instance, Tensor, USUAL_ALIGN};
pub use limits::Limits;
pub use number::{Number, Scalars, describe_scalars};
pub use operations::{Operation, Work};
pub(crate) use plan::{CARVEOUT_PARAMETER, REGISTERS_PARAMETER, guards};
pub use plan::{
    Configuration, Convention, Dispatch, Entry, HINTED_MULTIPLE, Jit, MAX_SOURCE_BYTES, NoLaunchLine, Passed,
    Passes, Plan, Resolved, ResolvedLaunch, ResolvedMap, ResolvedScratch, Slot, Specialized, Tuned, Value,
    Variant, describe_tuned,
};
pub use problem::{Case, Precision, Problem, Purpose, Range, TensorSpec, Timing};
pub use product_type::ProductType;
pub use python::{JitParameter, is_triton, python_functions, python_lines, without_python_comments};
pub use resources::{Code, Resources};
pub use scan::{
    Token, blank_comments, blank_only_comments, code_tokens, directive, directives, group_length, tokens,
    words,
};
pub(crate) use scan::{comma_separated, parenthesized};
pub use signature::{Operand, Role, Signature};
pub use suggestion::suggestion;
pub use task::{Sampling, Task};
pub use values::ValueKind;
pub use verdict::{Fault, Outcome, Rejection, Verdict};
