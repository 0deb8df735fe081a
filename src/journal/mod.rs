//! A run's only state: its events, the file that holds them, and their fold.

mod attempts;
mod event;
mod file;
mod migrations;
mod run;
mod spending;
mod standing;
mod state;
mod stored;
mod timeline;

pub(crate) use event::{Bottleneck, Conclusion, Event, Judgement, Move, Part, Proposal, Start, Topic, Turn};
pub(crate) use run::Run;
pub(crate) use spending::{Spending, Termination};
pub(crate) use state::{Call, Candidate, Outcome, State};
pub(crate) use stored::as_stored;
pub(crate) use timeline::Moment;
