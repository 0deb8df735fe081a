//! Text files in UTF-8 or UTF-16, with any line ending.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};

const SAVE_AS_UTF8: &str = "help: save it as UTF-8 text";

/// The file's text with LF line endings. Reading stops one byte past the limit, even on a device.
pub(crate) fn read_text(path: &Path, limit_bytes: u64) -> Result<String> {
    let name = path.display();
    ensure!(!path.is_dir(), "{name}: this is a folder, not a file\nhelp: name a file inside it");
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit_bytes.saturating_add(1)).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path, &error))?;
    ensure!(
        bytes.len() as u64 <= limit_bytes,
        "{name}: the file is larger than the limit of {}\nhelp: check that it is the right file, or shorten it",
        size(limit_bytes)
    );
    decode(&bytes).map_err(|error| anyhow!("{name}: {error}"))
}

/// Decodes UTF-8 or UTF-16, drops the byte order mark, and turns CRLF and CR into LF.
pub(crate) fn decode(bytes: &[u8]) -> Result<String> {
    let text = match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => bail!("the text is UTF-32\n{SAVE_AS_UTF8}"),
        [0xEF, 0xBB, 0xBF, rest @ ..] => utf8(rest)?,
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ if is_ascii_utf16(bytes, u16::from_le_bytes) => utf16(bytes, u16::from_le_bytes)?,
        _ if is_ascii_utf16(bytes, u16::from_be_bytes) => utf16(bytes, u16::from_be_bytes)?,
        _ => utf8(bytes)?,
    };
    reject_binary(text.as_bytes())?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf8(bytes: &[u8]) -> Result<String> {
    str::from_utf8(bytes).map(str::to_owned).or_else(|error| {
        reject_binary(bytes)?;
        let at = error.valid_up_to();
        bail!(
            "line {} is not valid UTF-8 (byte 0x{:02X})\n{SAVE_AS_UTF8}",
            line_after(&bytes[..at]),
            bytes[at]
        )
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, odd) = bytes.as_chunks();
    let invalid =
        |before: &str| anyhow!("line {} is not valid UTF-16\n{SAVE_AS_UTF8}", line_after(before.as_bytes()));
    let mut text = String::with_capacity(pairs.len());
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.map_err(|_| invalid(&text))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(invalid(&text)) }
}

/// Without a byte order mark, UTF-16 is evident when most units are printable ASCII. Such a unit
/// holds a zero byte, which UTF-8 text never does.
fn is_ascii_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> bool {
    let (pairs, odd) = bytes.as_chunks();
    let ascii = pairs.iter().filter(|pair| matches!(unit(**pair), 0x09 | 0x0A | 0x0D | 0x20..=0x7E)).count();
    odd.is_empty() && ascii * 2 > pairs.len()
}

fn reject_binary(bytes: &[u8]) -> Result<()> {
    let Some(at) = bytes.iter().position(|&byte| byte == 0) else { return Ok(()) };
    bail!(
        "line {} has a zero byte, so this is binary data, not text\n\
         help: check that it is the right file, and save it as UTF-8 text",
        line_after(&bytes[..at])
    )
}

/// The number of the line on which `before` ends.
fn line_after(before: &[u8]) -> usize {
    let ends_line = |at: &usize| match before[*at] {
        b'\r' => before.get(at + 1) != Some(&b'\n'),
        byte => byte == b'\n',
    };
    1 + (0..before.len()).filter(ends_line).count()
}

/// Why a file could not be opened or read, with the fix.
pub(crate) fn unreadable(path: &Path, error: &io::Error) -> anyhow::Error {
    let name = path.to_string_lossy();
    // "C:\new\test.cu" is valid JSON, but holds a newline and a tab.
    if name.contains(char::is_control) {
        return anyhow!(
            "{name:?}: no such file; the path holds a control character\n\
             help: in JSON, write a Windows path with / or with doubled backslashes"
        );
    }
    match error.kind() {
        ErrorKind::NotFound => {
            let full = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
            anyhow!("{name}: no such file\nhelp: check the path; kopt looked for {}", full.display())
        }
        ErrorKind::PermissionDenied => anyhow!("{name}: permission denied\nhelp: make the file readable"),
        _ => anyhow!("{name}: cannot read the file: {error}\nhelp: check the path"),
    }
}

fn size(bytes: u64) -> String {
    match bytes.trailing_zeros() {
        20..64 => format!("{} MiB", bytes >> 20),
        10..20 => format!("{} KiB", bytes >> 10),
        _ => format!("{bytes} bytes"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_and_line_ending_gives_the_same_text() {
        for mark in ["", "\u{FEFF}"] {
            let text = format!("{mark}one µs\r\ntwo 😀\rthree\n");
            let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [text.as_bytes(), &little, &big] {
                assert_eq!(decode(bytes).unwrap(), "one µs\ntwo 😀\nthree\n");
            }
        }
        assert_eq!(decode(b"").unwrap(), "");
    }

    #[test]
    fn what_is_not_text_is_refused_with_its_line() {
        let cases: [(&[u8], &str); 6] = [
            (b"a\r\nb\rcaf\xE9", "line 3 is not valid UTF-8 (byte 0xE9)"),
            (b"\x89PNG\r\n\0\0\0\0", "binary"),
            (&[0; 64], "binary"),
            (b"\xFF\xFEa\0\n\0b", "line 2 is not valid UTF-16"),
            (b"\xFF\xFE\x00\xD8a\0", "line 1 is not valid UTF-16"),
            (b"\xFF\xFE\0\0a\0\0\0", "UTF-32"),
        ];
        for (bytes, cause) in cases {
            let error = decode(bytes).unwrap_err().to_string();
            assert!(error.contains(cause) && error.contains("\nhelp: "), "{error}");
        }
    }

    #[test]
    fn file_errors_name_the_cause_and_the_fix() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("five.txt");
        std::fs::write(&file, "12345").unwrap();
        assert_eq!(read_text(&file, 5).unwrap(), "12345");
        let cases = [
            (file, "five.txt: the file is larger than the limit of 4 bytes"),
            (dir.path().join("gone.cu"), "gone.cu: no such file"),
            (dir.path().join("C:\new"), "doubled backslashes"),
            (dir.path().to_owned(), "folder"),
        ];
        for (path, cause) in cases {
            let error = read_text(&path, 4).unwrap_err().to_string();
            assert!(error.contains(cause) && error.contains("\nhelp: "), "{error}");
        }
    }

    #[cfg(unix)]
    #[test]
    fn an_endless_device_stops_at_the_limit() {
        let error = read_text(Path::new("/dev/zero"), 2 << 20).unwrap_err();
        assert!(error.to_string().contains("limit of 2 MiB"), "{error}");
    }
}
