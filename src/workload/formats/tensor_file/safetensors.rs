//! safetensors files, which may hold several tensors.

use std::fs::File;
use std::io::{BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use kopt_harness::spec::{DType, suggestion};
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::{Header, Key};

const MAX_HEADER_BYTES: u64 = 100 << 20;

pub(super) fn header(file: &mut File, key: Key) -> Result<Header> {
    const INVALID: &str = "it is not a valid safetensors file\nhelp: save or copy the file again";
    let mut length = [0; 8];
    file.read_exact(&mut length).context(INVALID)?;
    let length = u64::from_le_bytes(length);
    ensure!(length <= MAX_HEADER_BYTES, INVALID);
    let metadata: Metadata = serde_json::from_reader(BufReader::new(file.take(length))).context(INVALID)?;
    let tensors = metadata.tensors();
    let (key, only) = match key {
        Key::Stated(key) => (key, None),
        Key::Operand(key) => (key, tensors.values().next().filter(|_| tensors.len() == 1)),
    };
    let info = tensors.get(key).or(only).with_context(|| {
        let mut names: Vec<&String> = tensors.keys().collect();
        names.sort_by_cached_key(|name| (strsim::levenshtein(key, name), *name));
        format!(
            "it has no tensor `{key}`{}\nhelp: name one after the path, as in weights.safetensors:NAME",
            suggestion(key, names.iter().take(20))
        )
    })?;
    let dtype = match info.dtype {
        Dtype::BOOL => DType::Bool,
        Dtype::I8 => DType::Int8,
        Dtype::U8 => DType::Uint8,
        Dtype::I16 => DType::Int16,
        Dtype::U16 => DType::Uint16,
        Dtype::I32 => DType::Int32,
        Dtype::U32 => DType::Uint32,
        Dtype::I64 => DType::Int64,
        Dtype::U64 => DType::Uint64,
        Dtype::F16 => DType::Float16,
        Dtype::BF16 => DType::Bfloat16,
        Dtype::F32 => DType::Float32,
        Dtype::F64 => DType::Float64,
        Dtype::F8_E4M3 => DType::Float8E4m3,
        Dtype::F8_E5M2 => DType::Float8E5m2,
        other => bail!("its type {other:?} cannot be read\nhelp: save the tensor as bytes"),
    };
    Ok(Header {
        start: (8 + length).saturating_add(info.data_offsets.0 as u64),
        dtype,
        shape: info.shape.clone(),
    })
}
