//! Triton: how it is read and taught, and how the user's own Python compiles it.

mod compiler;
mod installation;
mod language;
mod script;

pub(crate) use compiler::TritonCompiler;
pub use installation::Installation;
pub use language::TRITON;
pub use script::{Script, Unanswered};
