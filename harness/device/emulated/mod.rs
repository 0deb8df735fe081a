//! Runs CUDA source on the CPU, checking every memory access. `docs/emulator.md` is its manual.
//!
//! [`HostCompiler`] builds a kernel file into a shared library, with the CUDA stand-ins of
//! `include/` and the scheduler and checks of `runtime/`. [`Emulator`] loads and runs that library.
//! It hands a Triton file's launches to Triton's interpreter.

mod abi;
mod compiler;
mod diagnose;
mod emulator;
mod explain;
mod headers;
mod inspect;
mod interpreted;
mod launch;
mod layout;
mod library;
mod memory;
mod rewrite;
mod survey;
mod toolchain;

pub(crate) use compiler::CompilerKilled;
pub use emulator::Emulator;
pub(crate) use interpreted::InterpreterLink;
pub use toolchain::HostCompiler;

const NEEDS_UNIX: &str = "the CPU emulator runs only on Linux and other Unix systems\n\
                          help: on Windows, run kopt under WSL";
