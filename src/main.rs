//! kopt turns a description of a GPU operation into the fastest CUDA kernel that it can show to be right.
//!
//! Each module uses only those that come before it here.

/// Files, text and secrets.
mod support;

/// Every flag's value.
mod settings;

/// Providers.
mod model;

/// What to compute, and on which inputs.
mod workload;

/// A run's events and state.
mod journal;

/// Findings, moves and the guide.
mod advice;

/// What a model is told, and what its reply means.
mod prompts;

/// The files that are derived from a journal.
mod report;

/// A winner as code that needs no kopt.
mod export;

/// Workers, leased to runs.
mod pool;

/// One run.
mod engine;

/// Many runs.
mod batch;

/// Runs as tools for a coding agent.
mod mcp;

/// Parses, calls and prints.
mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
