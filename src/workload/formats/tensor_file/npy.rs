//! NumPy's `.npy` files.

use std::fs::File;
use std::io::{Cursor, Read};

use anyhow::{Context, Result, bail, ensure};
use kopt_harness::spec::DType;

use super::Header;

const MAX_NPY_HEADER_BYTES: u64 = 64 << 10;
const INVALID_NPY: &str =
    "it is not a valid .npy file\nhelp: write it with numpy.save, or give raw bytes another extension";

/// npyz trusts the header's length, recurses into its brackets and multiplies its extents unchecked.
fn check_npy_header(start: &[u8]) -> Result<()> {
    let header = match *start {
        [_, _, _, _, _, _, 1, _, a, b, ref rest @ ..] => rest.get(..u16::from_le_bytes([a, b]).into()),
        [_, _, _, _, _, _, _, _, a, b, c, d, ref rest @ ..] => {
            rest.get(..u32::from_le_bytes([a, b, c, d]) as usize)
        }
        _ => None,
    };
    let header = String::from_utf8_lossy(header.context(INVALID_NPY)?);
    ensure!(
        header.matches(['{', '(', '[']).count() <= 2,
        "it does not hold an array of plain numbers\nhelp: save each field of a structured array in its own file"
    );
    let mut numbers = header.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let product =
        numbers.try_fold(1u64, |product, digits| product.checked_mul(digits.parse::<u64>().ok()?.max(1)));
    product.map(drop).context(INVALID_NPY)
}

pub(super) fn header(file: &mut File) -> Result<Header> {
    let mut start = Vec::new();
    file.take(MAX_NPY_HEADER_BYTES).read_to_end(&mut start)?;
    check_npy_header(&start)?;
    let mut reader = Cursor::new(start);
    let header = npyz::NpyHeader::from_reader(&mut reader).ok().context(INVALID_NPY)?;
    let ordered =
        header.order() == npyz::Order::C || header.shape().iter().filter(|extent| **extent > 1).count() <= 1;
    ensure!(ordered, "it is in Fortran order\nhelp: save numpy.ascontiguousarray(array)");
    let descr = header.dtype().descr();
    let dtype = match descr.trim_matches('\'').trim_start_matches(['<', '|', '=']) {
        "b1" => DType::Bool,
        "i1" => DType::Int8,
        "u1" => DType::Uint8,
        "i2" => DType::Int16,
        "u2" => DType::Uint16,
        "i4" => DType::Int32,
        "u4" => DType::Uint32,
        "i8" => DType::Int64,
        "u8" => DType::Uint64,
        "f2" => DType::Float16,
        "f4" => DType::Float32,
        "f8" => DType::Float64,
        _ => bail!(
            "its type {descr} cannot be read\nhelp: save little-endian numbers; use safetensors for bfloat16 and fp8"
        ),
    };
    Ok(Header {
        start: reader.position(),
        dtype,
        shape: header.shape().iter().map(|extent| *extent as usize).collect(),
    })
}
