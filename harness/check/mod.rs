//! Decides whether a kernel is right: inputs, the oracle, tolerances and hidden probes.

mod bench;
mod binder;
mod compare;
mod conditioning;
mod contender;
mod fill;
mod fixture;
mod kit;
mod listed;
mod memory;
mod mismatch;
mod oracle;
mod probes;
mod program;
mod repeat;
mod replay;
mod rig;
mod selftest;
mod shapes;
mod shrink;
mod spread;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod tolerance;
mod torch;
mod values;
mod wide;
mod workspace;

pub use bench::Task;
pub(crate) use bench::{Bench, Listed};
pub(crate) use contender::Contender;
pub use contender::Entrant;
pub(crate) use fixture::Fixture;
pub(crate) use memory::Layout;
pub use probes::{Dropped, Probed};
pub(crate) use program::Program;
pub(crate) use replay::Replay;
pub use rig::Check;
pub(crate) use rig::{Access, Host, Rig, Stage, Subject};
pub use selftest::{Blame, Concern, Severity};
pub use tolerance::default_rtol;
pub(crate) use torch::TorchOrder;
pub(crate) use workspace::Workspace;
