//! Decides whether a kernel is right: inputs, the oracle, tolerances and hidden probes.

mod bench;
mod compare;
mod conditioning;
mod contender;
mod fill;
mod fixture;
mod listed;
mod memory;
mod mismatch;
mod oracle;
mod probes;
mod program;
mod replay;
mod rig;
mod selftest;
mod shapes;
mod shrink;
mod spread;
mod tolerance;
mod values;
mod workspace;

pub use bench::Task;
pub(crate) use bench::{Bench, Listed};
pub(crate) use contender::Contender;
pub use contender::Entrant;
pub(crate) use fixture::Fixture;
pub use probes::{Dropped, Probed};
pub(crate) use program::Program;
pub(crate) use replay::Replay;
pub use rig::Check;
pub(crate) use rig::{Host, Rig, Stage, Subject};
pub use selftest::{Blame, Concern, Severity};
pub use tolerance::default_rtol;
pub(crate) use workspace::{Layout, Workspace};
