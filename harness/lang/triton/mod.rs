//! Triton: how it is read and taught, and how the user's own Python compiles it.

mod compiler;
pub mod import;
mod installation;
mod interpret;
mod language;
mod script;

pub(crate) use compiler::TritonCompiler;
pub use compiler::try_compiler;
pub use installation::Installation;
pub(crate) use interpret::{Interpreted, TritonInterpreter, without_hints};
pub use language::TRITON;
pub use script::{Script, Unanswered};
