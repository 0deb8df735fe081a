//! Names for immutable content.

use std::io::{Read, Result, Write};

use sha2::{Digest, Sha256};

/// The SHA-256 of `bytes`, in lower-case hex.
pub fn hash(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

/// Copies a stream of any length, and returns its [`hash`].
pub fn copy(mut from: impl Read, mut to: impl Write) -> Result<String> {
    let (mut hasher, mut part) = (Sha256::new(), Vec::new());
    while from.by_ref().take(1 << 20).read_to_end(&mut part)? > 0 {
        hasher.update(&part);
        to.write_all(&part)?;
        part.clear();
    }
    Ok(hex(&hasher.finalize()))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether `name` could have come from [`hash`], and so is safe as a file's name.
pub fn is_hash(name: &str) -> bool {
    name.len() == 64 && name.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
