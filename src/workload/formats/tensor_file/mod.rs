//! Reads a tensor from a `.npy`, safetensors or raw file into a blob of its raw bytes.

mod npy;
mod safetensors;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use kopt_harness::spec::{DType, Tensor};

use crate::support::{Blobs, unreadable};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TensorFile {
    pub hash: String,
    pub bytes: u64,
    /// A raw file states neither.
    pub dtype: Option<DType>,
    pub shape: Option<Vec<usize>>,
}

/// Which tensor of a safetensors file is meant.
#[derive(Clone, Copy)]
pub(super) enum Key<'a> {
    /// The one that follows the path, as in `weights.safetensors:layer.0`.
    Stated(&'a str),
    /// The one with this operand's name, else the file's only one.
    Operand(&'a str),
}

struct Header {
    start: u64,
    dtype: DType,
    shape: Vec<usize>,
}

/// `None` for raw bytes.
fn header(path: &Path, file: &mut File, key: Key) -> Result<Option<Header>> {
    match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        "npy" => npy::header(file).map(Some),
        "safetensors" => safetensors::header(file, key).map(Some),
        "npz" | "pt" | "pth" => {
            bail!("archives cannot be read\nhelp: save the tensor with numpy.save or safetensors")
        }
        _ => Ok(None),
    }
}

impl TensorFile {
    /// `key` picks the tensor out of a safetensors file that holds several.
    pub(super) fn import(path: &Path, key: Key, blobs: &Blobs) -> Result<Self> {
        // Asked first, because opening a pipe would wait for a writer.
        let metadata = path.metadata().map_err(|error| unreadable(path, &error))?;
        ensure!(
            metadata.is_file(),
            "{}: it is not a plain file\nhelp: name the tensor's file",
            path.display()
        );
        let mut file = File::open(path).map_err(|error| unreadable(path, &error))?;
        let read = || -> Result<Self> {
            let header = header(path, &mut file, key)?;
            let size = |header: &Header| {
                header
                    .shape
                    .iter()
                    .fold(header.dtype.size() as u64, |size, extent| size.saturating_mul(*extent as u64))
            };
            let (start, bytes) =
                header.as_ref().map_or((0, metadata.len()), |header| (header.start, size(header)));
            ensure!(
                start.saturating_add(bytes) <= metadata.len(),
                "it is cut short: its header promises {bytes} bytes of data\nhelp: save or copy the file again"
            );
            file.seek(SeekFrom::Start(start))?;
            let (dtype, shape) = header.map(|header| (header.dtype, header.shape)).unzip();
            Ok(Self { hash: blobs.put_from(file.take(bytes))?, bytes, dtype, shape })
        };
        read().with_context(|| path.display().to_string())
    }

    pub(super) fn check(&self, tensor: &Tensor) -> Result<()> {
        let Tensor { name, dtype, shape, .. } = tensor;
        if let Some(found) = self.dtype.filter(|found| found != dtype) {
            bail!("it holds {found}, but `{name}` is {dtype}\nhelp: convert the array before saving it");
        }
        if let Some(found) = self.shape.as_ref().filter(|found| found.len() == shape.len() && *found != shape)
        {
            bail!(
                "its shape is {found:?}, but `{name}` is {shape:?} in this case\nhelp: make the case's scalars match the file"
            );
        }
        let (found, wanted) = (self.bytes, tensor.bytes() as u64);
        ensure!(
            found == wanted,
            "it holds {found} bytes, but `{name}` takes {wanted} in this case\nhelp: make the case match the file"
        );
        Ok(())
    }
}
