//! Gives Slurm the workloads that are due.

use anyhow::{Context, Result};

use super::Batch;
use super::member::Member;
use super::slurm::{Array, Task, job_under_way};
use crate::settings::Device;

impl Batch {
    /// Submits what is due, unless the last job is still there, and returns the job that is under way.
    pub(crate) fn submit(&self, members: &[Member], sbatch: Option<&str>) -> Result<Option<String>> {
        let (reporter, logs) = (&self.context.reporter, self.home.join("slurm"));
        crate::support::refuse_links(&self.home, "slurm")?;
        let due: Vec<usize> = (0..members.len()).filter(|number| self.is_due(&members[*number])).collect();
        let mut job = job_under_way(&logs);
        if let Some(job) = &job {
            reporter.progress(&format!("Job {job} is still under way"));
        } else if !due.is_empty() {
            let task = |number: &usize| {
                let (max_tokens, max_cost) = self.budget.share(*number, due.len());
                Task { workload: members[*number].workload.clone(), max_tokens, max_cost }
            };
            let (command, options, limit) = (own_command()?, self.sbatch_options(sbatch)?, self.request.jobs);
            let number = job.insert(
                Array { command, tasks: due.iter().map(task).collect(), limit, logs: &logs, options }
                    .submit()?,
            );
            reporter.progress(&format!(
                "Submitted job {number}, with {} tasks. Its logs go to {}",
                due.len(),
                logs.display()
            ));
        } else if self.profile.is_some() {
            reporter.note("to patch the model, run this without --slurm where there is a GPU");
        }
        Ok(job)
    }

    fn sbatch_options(&self, sbatch: Option<&str>) -> Result<Vec<String>> {
        let address = self.settings.home();
        let on_node = address.command.is_none() && address.device != Some(Device::Cpu);
        let options = sbatch.unwrap_or(if on_node { "--gpus=1" } else { "" });
        shlex::split(options).context("--sbatch has an unclosed quote")
    }
}

fn own_command() -> Result<Vec<String>> {
    let program = std::env::current_exe().context("cannot find kopt's own executable")?.into_os_string();
    let words = [program].into_iter().chain(std::env::args_os().skip(1)).map(|word| word.into_string().ok());
    words.collect::<Option<_>>().context("--slurm needs arguments and paths in UTF-8")
}
