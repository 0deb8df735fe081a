//! kopt turns a description of a GPU operation into the fastest CUDA kernel that it can show to be right.

mod advice;
mod batch;
mod cli;
mod export;
mod input;
mod mcp;
mod model;
mod owned;
mod places;
mod prompts;
mod report;
mod run;
mod search;
mod settings;
mod trust;
mod workload;

fn main() -> std::process::ExitCode {
    cli::main()
}
