//! The compiler of each language, for one card.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{CUDA, Image, LANGUAGES, Language, Unit};
use crate::spec::{ComputeCapability, Outcome};

/// What a compiler must fit.
pub(super) struct Wanted<'a> {
    pub card: ComputeCapability,
    /// The CUDA version of the driver that loads its images, if there is a driver.
    pub driver: Option<(u32, u32)>,
    /// Forbids a download of what is missing.
    pub offline: bool,
    /// Is told of a download.
    pub notice: &'a dyn Fn(&str),
}

/// One that was found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Compiler {
    /// With its version.
    pub name: String,
    /// Where the libraries that came with it may be.
    pub library_folders: Vec<PathBuf>,
    /// What its language needs to run it.
    pub details: serde_json::Value,
}

/// It is sent to the process that compiles, and is part of the key of every cached image.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Compilers {
    capability: ComputeCapability,
    by_language: BTreeMap<String, Compiler>,
}

impl Compilers {
    /// Those that know the card, and whose images `driver` loads. Unless `offline`, what is missing is downloaded.
    pub(crate) fn find(
        capability: ComputeCapability,
        driver: Option<(u32, u32)>,
        offline: bool,
        notice: &dyn Fn(&str),
    ) -> Result<Self> {
        let wanted = Wanted { card: capability, driver, offline, notice };
        let find = |language: &&Language| {
            Some((language.one_shot?.find)(&wanted).map(|found| (language.name.into(), found)))
        };
        Ok(Self { capability, by_language: LANGUAGES.iter().filter_map(find).collect::<Result<_>>()? })
    }

    pub(crate) fn capability(&self) -> ComputeCapability {
        self.capability
    }

    /// That of CUDA's, which every run needs for kopt's own kernels.
    pub(crate) fn name(&self) -> String {
        self.by_language[CUDA.name].name.clone()
    }

    /// Where cuBLAS may be.
    pub(crate) fn library_folders(&self) -> Vec<PathBuf> {
        self.by_language[CUDA.name].library_folders.clone()
    }

    /// Confines this process for good, to what the unit's compiler needs.
    pub(crate) fn confine_and_compile(&self, unit: &Unit) -> Outcome<Image> {
        let language = unit.source.language;
        let one_shot = language.one_shot.context("this language has a compiler of its own")?;
        (one_shot.compile)(&self.by_language[language.name], unit, self.capability)
    }
}
