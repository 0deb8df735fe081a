//! Runs kernels in other processes, so that no crash or hang can take a run down.
//!
//! A [`Worker`] talks to `kopt worker`, the supervisor, in JSON lines on its stdio. The supervisor
//! owns deadlines, the GPU lock, compile processes and replays under other tools. Kernels run in its child,
//! the runner, which keeps the context and the tensors resident. A fault poisons a CUDA context and a
//! hung kernel cannot be cancelled, so the supervisor kills the runner and starts another.
//!
//! A bad kernel is an `Ok` evaluation. `Err` means that kopt cannot go on.

mod protocol;

mod cache;
mod client;

mod compiler;
mod runner;
mod sharing;

mod supervisor;

pub use client::{LinkLost, Worker};
pub use compiler::compile_for;
pub use protocol::{DeviceChoice, Listener, Machine, NoCounters, NoGpu, Options, Update};

/// The processes that `kopt worker` can be.
#[derive(Debug, Clone, Copy, Default, clap::ValueEnum)]
pub enum Role {
    #[default]
    Supervisor,
    Runner,
    Compiler,
    Replay,
    Confined,
}

/// Serves one role on this process's stdin and stdout. Call it before any thread is started, since
/// a process can only confine the threads that it has yet to start.
pub fn serve(role: Role) -> anyhow::Result<()> {
    match role {
        Role::Supervisor => supervisor::serve(),
        Role::Runner => runner::serve(),
        Role::Compiler => compiler::confined::serve(),
        Role::Replay => runner::replay::serve(),
        Role::Confined => crate::support::process::become_confined(),
    }
}
