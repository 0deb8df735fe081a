//! The list of kernel languages: how each one's compiler is found, confined and run for a card.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::cuda::{self, Nvrtc, Toolkit};
use super::image::Image;
use super::unit::{Language, Unit};
use crate::spec::{ComputeCapability, Outcome};
use crate::support::confine::{self, Policy};

/// It is sent to the process that compiles, and is part of the key of every cached image.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Compilers {
    capability: ComputeCapability,
    cuda: Toolkit,
}

impl Compilers {
    /// Those whose images `driver` loads. With a CUDA `release`, what is missing is downloaded.
    pub(crate) fn find(
        capability: ComputeCapability,
        driver: Option<(u32, u32)>,
        release: Option<(u32, u32)>,
        notice: &dyn Fn(&str),
    ) -> Result<Self> {
        Ok(Self { capability, cuda: cuda::find_or_install(driver, release, notice)? })
    }

    pub(crate) fn name(&self) -> String {
        format!("NVRTC {}.{}", self.cuda.version.0, self.cuda.version.1)
    }

    /// Where cuBLAS may be: beside NVRTC in a toolkit or in CUDA 13's wheels, and in a package of its own in CUDA 12's.
    pub(crate) fn library_folders(&self) -> Vec<PathBuf> {
        let Some(folder) = self.cuda.library.parent() else { return Vec::new() };
        vec![folder.into(), folder.join("../../cublas/lib"), folder.join("../../cublas/bin")]
    }

    /// Confines this process for good, to what the unit's compiler needs.
    pub(crate) fn confine_and_compile(&self, unit: &Unit) -> Outcome<Image> {
        match unit.source.language {
            Language::Cuda => {
                let nvrtc = Nvrtc::open(&self.cuda)?;
                confine::this_process(&Policy {
                    read: self.cuda.readable(),
                    write: Vec::new(),
                    spawn: false,
                });
                nvrtc.compile(unit, self.capability)
            }
        }
    }
}
