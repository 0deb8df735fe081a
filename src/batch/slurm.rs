//! Hands a batch to Slurm as a job array, with a task for each workload.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kopt_harness::support::child::{Child, Kind, keyless};
use serde::{Deserialize, Serialize};

/// The number of the last job, among its logs.
const JOB_FILE: &str = "job";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    pub workload: String,
    pub max_tokens: Option<u64>,
    pub max_cost: Option<f64>,
}

/// The job that was last submitted with these logs, if Slurm still has it queued or running.
pub(crate) fn job_under_way(logs: &Path) -> Option<String> {
    let job = std::fs::read_to_string(logs.join(JOB_FILE)).ok()?;
    let listed =
        run(keyless("squeue").args(["--noheader", "--name=kopt", &format!("--jobs={job}")]), "").ok()?;
    (!listed.stdout.is_empty()).then_some(job)
}

fn run(command: &mut Command, input: &str) -> io::Result<Output> {
    fn read(pipe: Option<impl Read>) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ = pipe.map(|mut pipe| pipe.read_to_end(&mut bytes));
        bytes
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = Child::spawn(command, Kind::Prompting)?;
    // One that refuses its options stops reading, and says why on stderr.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    let errors = child.stderr.take();
    let errors = std::thread::spawn(|| read(errors));
    let stdout = read(child.stdout.take());
    let status = child.wait_for(Duration::MAX).ok_or(io::ErrorKind::TimedOut)?;
    Ok(Output { status, stdout, stderr: errors.join().unwrap_or_default() })
}

pub(crate) struct Array<'a> {
    /// What each task runs, with its own `Task` as a last argument.
    pub command: Vec<String>,
    pub tasks: Vec<Task>,
    /// How many tasks may run at once.
    pub limit: Option<u32>,
    pub logs: &'a Path,
    /// These come last, and so override the others.
    pub options: Vec<String>,
}

impl Array<'_> {
    /// Returns the job's number.
    pub(crate) fn submit(&self) -> Result<String> {
        std::fs::create_dir_all(self.logs)
            .with_context(|| format!("cannot create {}", self.logs.display()))?;
        let tasks = self.tasks.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
        let script = format!(
            "#!/bin/sh\nset -- {}\nshift \"$SLURM_ARRAY_TASK_ID\"\nexec {} --slurm-task=\"$1\"\n",
            shlex::try_join(tasks.iter().map(String::as_str))?,
            shlex::try_join(self.command.iter().map(String::as_str))?
        );
        let limit = self.limit.map(|limit| format!("%{limit}")).unwrap_or_default();
        // It passes its environment on to the tasks, which need the keys to call the model.
        let mut sbatch = Command::new("sbatch");
        sbatch.args(["--parsable", "--requeue", "--open-mode=append", "--job-name=kopt"]);
        sbatch.arg(format!("--array=0-{}{limit}", tasks.len() - 1));
        sbatch.arg(format!("--output={}/%A_%a.log", self.logs.display().to_string().replace('%', "%%")));
        let output = run(sbatch.args(&self.options), &script)
            .ok()
            .context("cannot start `sbatch`\nhelp: run this on a login node of the cluster")?;
        let [said, error] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).trim().to_owned());
        ensure!(
            output.status.success(),
            "Slurm refused the job: {error}\nhelp: give what your cluster needs with --sbatch"
        );
        let job = said.lines().last().and_then(|line| line.split(';').next()).unwrap_or_default();
        crate::support::write_atomically(&self.logs.join(JOB_FILE), job.as_bytes()).map(|()| job.into())
    }
}
