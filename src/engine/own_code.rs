//! Refuses a reference of the user's that does not compile, while nothing has been paid for.

use anyhow::Result;
use kopt_harness::lang::cuda::{lacks_a_declaration, several_kernels};
use kopt_harness::lang::{CUDA, Language};
use kopt_harness::spec::{Plan, Rejection, Verdict};
use regex_lite::Regex;

use super::Context;
use crate::pool::WorkerLease;
use crate::support::BadInput;
use crate::workload::Loaded;

/// While a model has yet to draft the rest of the workload.
pub(super) async fn check(loaded: &Loaded, lease: &mut WorkerLease, context: &Context) -> Result<()> {
    let source = loaded.brief.reference.as_ref();
    let Some((source, file)) = source.zip(loaded.reference_file.as_ref()) else { return Ok(()) };
    context.reporter.step("compiling your file");
    let Some(Rejection { verdict, reason }) = lease.worker().await?.compile(source).await? else {
        return Ok(());
    };
    let mut fixes = Vec::new();
    if verdict == Verdict::Unsupported {
        fixes.push("use a GPU, with --device or --worker-command".into());
    } else if !reason.contains("help:") && Language::of(source) == &CUDA {
        fixes.push("give the headers and macros that it needs with -I and -D".into());
    }
    let others = several_kernels(source).filter(|_| !Plan::has_launch(source));
    fixes.extend(others.map(|names| format!("name the one kernel that you mean with --function: {names}")));
    let help = if fixes.is_empty() { String::new() } else { format!("\nhelp: {}", fixes.join(", or ")) };
    let reason = with_first_line(reason.trim_end(), source)?;
    let message = format!("{}: its device code cannot be used ({verdict}): {reason}{help}", file.display());
    Err(with_lost_headers(BadInput(message).into(), loaded))
}

/// A name that the reference lacks may be from a header that its file does include.
pub(super) fn with_lost_headers(error: anyhow::Error, loaded: &Loaded) -> anyhow::Error {
    let message = format!("{error:#}");
    let log = message.split_once(&format!("({})", Verdict::CompileError)).map_or("", |(_, log)| log);
    match &loaded.left_out {
        Some(headers) if lacks_a_declaration(&log.replace("reference.cu", "kernel.cu")) => {
            BadInput(format!(
                "{message}\nhelp: kopt left out {headers}, since it compiles device code without the host's headers; \
                 declare in your file what the kernel needs of those"
            ))
            .into()
        }
        _ => error,
    }
}

/// The log counts the lines of a file that the user has not seen, so the first that it names is shown.
fn with_first_line(log: &str, source: &str) -> Result<String> {
    let places = Regex::new(r"kernel\.cu[:(](\d+)")?;
    let numbers = log.lines().skip_while(|line| log.contains("error") && !line.contains("error"));
    let number = numbers.filter_map(|line| places.captures(line)?[1].parse::<usize>().ok()).next();
    let line = number.and_then(|number| Some((number, source.lines().nth(number.checked_sub(1)?)?.trim())));
    Ok(match line.filter(|(_, line)| !log.contains(line)) {
        Some((number, line)) => format!("{log}\nline {number} of what kopt keeps is: {line:.200}"),
        None => log.into(),
    })
}
