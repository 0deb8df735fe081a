//! The command line. This is the only place that prints or exits.

mod batch;
mod batch_table;
mod closing;
mod console;
mod doctor;
mod eval;
mod export;
mod flags;
mod manual;
mod mcp;
mod narration;
mod optimize;
mod profile;
mod profile_table;
mod report;
mod runtime;
mod tune;
mod verify;
mod workloads;

use std::process::ExitCode;
use std::sync::Arc;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use kopt_harness::spec::suggestion;
use kopt_harness::support::cancel::CancellationToken;
use kopt_harness::worker;
use kopt_harness::worker::Role;

use crate::engine;
use crate::engine::Reporter;
use crate::support::{Cause, Env, Failure};
use console::Console;

/// Turns a description of a GPU operation into the fastest CUDA or Triton kernel that it can show to be right.
#[derive(Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    arg_required_else_help = true,
    max_term_width = 110
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    optimize: optimize::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Go on with a run from where it stopped
    Resume(optimize::ResumeArgs),
    /// Check and time one kernel, with no model
    Eval(eval::Args),
    /// Search one kernel's `tune` space, with no model
    Tune(tune::Args),
    /// Recheck and retime a run's best kernel, and fail on a regression
    Verify(verify::Args),
    /// Turn a run's best kernel into C++, a PyTorch package or a Rust crate
    Export(export::Args),
    /// Rank the parts of a PyTorch model or program by what they could gain, and write them as workloads
    Profile(profile::Args),
    /// Optimize many workloads at once under one budget, here or through Slurm
    Batch(batch::Args),
    /// Rebuild runs' report.html, index and score them, or write their calls out as training data
    Report(report::Args),
    /// Serve the evaluator to a coding agent, by the Model Context Protocol on stdio
    Mcp(mcp::Args),
    /// List the built-in workloads
    Workloads(workloads::Args),
    /// Report what this machine has, and how to get what it lacks
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
    /// Serve kernels on this machine's GPU over stdio; see --worker-command
    Worker {
        #[arg(long, hide = true, value_enum, default_value_t)]
        role: Role,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Exit {
    Done = 0,
    Failed = 1,
    BadInput = 2,
    Waiting = 75,
    Interrupted = 130,
}

impl From<Cause> for Exit {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Failed => Self::Failed,
            Cause::BadInput => Self::BadInput,
            Cause::Interrupted => Self::Interrupted,
        }
    }
}

/// What every command has.
struct Context {
    console: Console,
    env: Arc<Env>,
    cancel: CancellationToken,
}

impl Context {
    fn for_engine(&self) -> engine::Context {
        engine::Context {
            env: self.env.clone(),
            cancel: self.cancel.clone(),
            reporter: Arc::new(self.console.clone()),
        }
    }
}

pub(crate) fn main() -> ExitCode {
    std::panic::set_hook(Box::new(|panic| {
        console::last_words(&format!(
            "internal error: {panic}\nhelp: this is a bug in kopt; a run can be resumed"
        ))
    }));
    let exit = std::panic::catch_unwind(|| {
        let parsed = manual::command().try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches));
        execute(parsed.unwrap_or_else(|error| blame_command(error).exit()))
    })
    .unwrap_or(Exit::Failed);
    ExitCode::from(exit as u8)
}

/// clap takes a misspelt command for the positional config, and then blames whatever follows it.
fn blame_command(error: clap::Error) -> clap::Error {
    let (cli, word) = (Cli::command(), std::env::args_os().nth(1).unwrap_or_default());
    let name = word.to_string_lossy();
    let is_word = !name.is_empty() && name.chars().all(char::is_alphabetic);
    if !is_word
        || cli.find_subcommand(&word).is_some()
        || std::fs::metadata(&word).is_ok()
        || !error.use_stderr()
    {
        return error;
    }
    let hint = suggestion(&name, cli.get_subcommands().map(clap::Command::get_name));
    clap::Error::raw(ErrorKind::InvalidSubcommand, format!("no command is named `{name}`{hint}\n"))
}

fn execute(cli: Cli) -> Exit {
    let refuse = |error: anyhow::Error, exit| {
        console::last_words(&format!("{error:#}"));
        exit
    };
    runtime::start_logging();
    if let Some(Command::Worker { role }) = cli.command {
        return worker::serve(role).map_or_else(|error| refuse(error, Exit::Failed), |()| Exit::Done);
    }
    let (env, notices) = Env::load(".".as_ref());
    let context =
        Context { console: Console::new(env.secrets()), cancel: CancellationToken::new(), env: env.into() };
    notices.iter().for_each(|notice| Reporter::note(&context.console, notice));
    let (cancel, work) = (context.cancel.clone(), async move || {
        let result = dispatch(cli, &context)
            .await
            .and_then(|exit| Ok(context.console.check_printed().map(|()| exit)?));
        result.unwrap_or_else(|failure| {
            context.console.error(&failure.error);
            failure.cause.into()
        })
    });
    runtime::run(cancel, work).unwrap_or_else(|error| refuse(error, Exit::Failed))
}

async fn dispatch(cli: Cli, context: &Context) -> Result<Exit, Failure> {
    match cli.command {
        None => optimize::run(cli.optimize, context).await,
        Some(Command::Resume(args)) => optimize::resume(args, context).await,
        Some(Command::Eval(args)) => eval::run(args, context).await,
        Some(Command::Tune(args)) => tune::run(args, context).await,
        Some(Command::Verify(args)) => verify::run(args, context).await,
        Some(Command::Batch(args)) => batch::run(args, context).await,
        Some(Command::Mcp(args)) => mcp::run(args, context).await,
        Some(Command::Export(args)) => export::run(&args, context),
        Some(Command::Profile(args)) => profile::run(&args, context),
        Some(Command::Report(args)) => report::run(&args, context),
        Some(Command::Workloads(args)) => Ok(workloads::run(&args, context)),
        Some(Command::Doctor(args)) => Ok(doctor::run(&args, context)),
        Some(Command::Completions { shell }) => Ok(manual::completions(shell, context)),
        Some(Command::Man) => manual::page(context),
        Some(Command::Worker { .. }) => Ok(Exit::Done),
    }
}
