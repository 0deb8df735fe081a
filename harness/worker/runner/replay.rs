//! The process that a sanitizer or a profiler watches. It makes a few calls of a kernel, and no others.

use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::check::Replay;
use crate::device::cuda::Cuda;
use crate::exec::{DeviceContext, Host};
use crate::lang::{Image, Unit};
use crate::spec::Outcome;
use crate::support::process::{self, Ended};

#[derive(Serialize, Deserialize)]
pub(crate) struct ReplayRequest {
    pub(crate) gpu: u32,
    pub(crate) blobs: PathBuf,
    pub(crate) replay: Replay,
    /// One for each of the replay's units.
    pub(crate) images: Vec<Image>,
}

impl ReplayRequest {
    /// `tool` takes the program to watch as its last arguments.
    pub(crate) fn run_under(&self, mut tool: Command, limit: Duration) -> Result<Ended> {
        tool.arg(process::this_program()?).args(["worker", "--role", "replay"]);
        process::run(tool, serde_json::to_vec(self)?, limit)
    }
}

impl Host for ReplayRequest {
    fn compile(&self, units: &[Unit]) -> Outcome<Vec<Image>> {
        let image = |wanted: &Unit| {
            let serves = |unit: &Unit| {
                (&unit.source, &unit.entries) == (&wanted.source, &wanted.entries)
                    && wanted.kernels.iter().all(|name| unit.kernels.contains(name))
            };
            let (_, image) = self
                .replay
                .units
                .iter()
                .zip(&self.images)
                .find(|(unit, _)| serves(unit))
                .context("the kernel was not compiled")?;
            let kernel = |name: &String| image.kernels.iter().find(|kernel| kernel.name == *name).cloned();
            Ok(Image { kernels: wanted.kernels.iter().filter_map(kernel).collect(), ..image.clone() })
        };
        units.iter().map(image).collect()
    }

    fn blob(&self, hash: &str) -> PathBuf {
        self.blobs.join(hash)
    }
}

pub(crate) fn serve() -> Result<()> {
    let request: Rc<ReplayRequest> = Rc::new(serde_json::from_reader(std::io::stdin().lock())?);
    let context = DeviceContext { device: Rc::new(Cuda::open(request.gpu)?), host: request.clone() };
    request.replay.run(&context).map_err(|fault| anyhow!("{fault:?}"))
}
