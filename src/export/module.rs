//! One kernel file of an export.

use kopt_harness::lang::{Image, Unit};
use kopt_harness::spec::Dispatch;

/// A kernel file, and where the files that launch it go.
pub(super) struct Module<'a> {
    pub name: &'a str,
    pub folder: &'a str,
    pub source: &'a str,
    pub dispatch: &'a Dispatch,
    /// One for each variant.
    pub units: &'a [Unit],
    /// The same, or none where it holds source.
    pub images: &'a [Image],
}

impl Module<'_> {
    /// For a target that keeps them in files, beside the source.
    pub(super) fn cubin_files(&self) -> impl Iterator<Item = (String, Vec<u8>)> {
        let numbered = self.images.iter().enumerate();
        numbered.map(|(number, image)| (format!("{}{number}.cubin", self.folder), image.bytes.clone()))
    }
}
