//! The messages that kopt's processes send each other.

mod client;
mod runner;

pub(super) use client::{Answer, Done, Envelope, HEARTBEAT, Job, Request, Response};
pub use client::{DeviceChoice, Listener, Machine, NoCounters, NoGpu, Options, Update};
pub(super) use runner::{EXCHANGE, FromRunner, ToRunner};
