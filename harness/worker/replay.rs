//! The process that a sanitizer or a profiler watches. It makes a few calls of a kernel, and no others.

use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::orders::Trouble;
use super::process::{self, Ended};
use crate::check::{Check, Host, Replay, Rig, Stage};
use crate::compile::{Image, Unit};
use crate::device::cuda::Cuda;
use crate::evaluation::CheckRecord;
use crate::spec::Tuned;
use crate::verdict::Outcome;

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) gpu: u32,
    pub(super) blobs: PathBuf,
    pub(super) replay: Replay,
    /// One for each of the replay's units.
    pub(super) images: Vec<Image>,
}

impl Order {
    /// `tool` takes the program to watch as its last arguments.
    pub(super) fn run_under(&self, mut tool: Command, limit: Duration) -> Result<Ended> {
        tool.arg(process::this_program()?).args(["worker", "--role", "replay"]);
        process::run(tool, serde_json::to_vec(self)?, limit)
    }
}

impl Host for Order {
    fn begin(&self, _: Check) {}

    fn using(&self, _: Tuned) {}

    fn watch(&self, _: Option<Stage>) {}

    fn compile(&self, units: &[Unit]) -> Outcome<Vec<Image>> {
        let image = |wanted: &Unit| {
            let serves = |unit: &Unit| {
                unit.source == wanted.source && wanted.kernels.iter().all(|name| unit.kernels.contains(name))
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

    fn sanitize(&self, _: Replay) -> Outcome<Vec<CheckRecord>> {
        Err(anyhow!("a replay cannot start another").into())
    }

    fn blob(&self, hash: &str) -> PathBuf {
        self.blobs.join(hash)
    }
}

pub(super) fn serve() -> Result<()> {
    let order: Rc<Order> = Rc::new(serde_json::from_reader(std::io::stdin().lock())?);
    let rig = Rig { device: Rc::new(Cuda::open(order.gpu)?), host: order.clone() };
    order.replay.run(&rig).map_err(|fault| anyhow!("{:?}", Trouble::from(fault)))
}
