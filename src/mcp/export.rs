//! `kopt export`, for a client.

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use kopt_harness::spec::{ComputeCapability, suggestion};
use serde_json::{Value, json};

use super::{Tools, arguments};
use crate::export::{Export, Request, Target, function_name};
use crate::journal::Run;
use crate::settings::Settings;
use crate::support::require_unused;

impl Tools {
    pub(super) fn export(&self, run: &Run, asked: &arguments::Export) -> Result<Value> {
        let target = Target::from_str(&asked.to, false).map_err(|_| {
            let known: Vec<_> =
                Target::value_variants().iter().filter_map(Target::to_possible_value).collect();
            let hint = suggestion(&asked.to, known.iter().map(|target| target.get_name()));
            anyhow!("no target is named `{}`{hint}", asked.to)
        })?;
        ensure!(
            asked.arch.is_none_or(|arch| (50..1000).contains(&arch)),
            "`arch` must be a number such as 89"
        );
        ensure!(
            asked.sm_count.is_none_or(|count| (1..10_000).contains(&count)),
            "`sm_count` must be from 1 to 9999"
        );
        let request = Request {
            target,
            name: function_name(run, asked.name.as_deref())?,
            capability: asked.arch.map(ComputeCapability::from_number),
            sm_count: asked.sm_count,
            offline: Settings::default().with(&self.given)?.offline,
            python: self.given.python.as_deref(),
            notice: &|text| self.context.reporter.note(text),
        };
        let folder = match &asked.out {
            Some(out) => {
                self.folders.check_new(out).and_then(|()| require_unused(out)).map(|()| out.clone())?
            }
            None => target.folder_in(&run.dir)?,
        };
        let export = Export::of(run, &request)?;
        let warnings = [export.warnings.clone(), export.write(&folder)?].concat();
        let files: Vec<_> = export.files.iter().map(|(name, _)| name).collect();
        Ok(json!({"folder": folder.display().to_string(), "files": files, "warnings": warnings}))
    }
}
