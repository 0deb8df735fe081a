//! Every integration test that needs no GPU. They share one binary, since each binary is a link of its own.

#[path = "../common/mod.rs"]
mod common;

mod agent;
#[cfg(unix)]
mod agent_programs;
mod batch;
mod cache;
mod cards;
mod confine;
mod costs;
mod delays;
mod drafting;
mod durability;
mod emulator;
mod export;
mod first_kernel;
mod formats;
mod gauntlet;
mod gradients;
mod input;
mod interpreter;
mod layers;
mod library;
mod nothing_lost;
mod nothing_unasked;
mod nvrtc;
mod original;
mod outages;
mod precision;
mod processes;
mod products;
mod properties;
mod real;
mod real_values;
mod remote;
mod replies;
mod report;
mod scalars;
mod scanner;
mod search;
mod terminal;
mod trust;
mod turns;
mod untrusted;
mod updates;
mod verdicts;
mod watch;
