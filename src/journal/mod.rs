//! A run's only state: its events, the file that holds them, and their fold.

mod call;
mod candidate;
mod event;
mod file;
mod fold;
mod languages;
mod migrations;
mod run;
mod spending;
mod state;
mod stored;
mod termination;
mod timeline;
mod turns;

pub(crate) use call::{Call, Outcome};
pub(crate) use candidate::Candidate;
pub(crate) use event::{
    Bottleneck, CandidateResult, Conclusion, Event, Move, Part, Proposal, Refutation, Start, Topic, Turn,
};
pub(crate) use run::Run;
pub(crate) use spending::Spending;
pub(crate) use state::State;
pub(crate) use stored::as_stored;
pub(crate) use termination::Termination;
pub(crate) use timeline::Moment;
