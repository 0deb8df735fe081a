//! Sends and receives messages as lines of JSON.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::Result;
use serde::Serialize;

pub(crate) const MAX_LINE_BYTES: u64 = 256 << 20;

pub(crate) fn send(to: &mut impl Write, message: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line)?;
    Ok(to.flush()?)
}

/// `None` at the end of the stream.
pub(crate) fn read_line(from: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    from.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok().filter(|count| *count > 0).map(|_| line)
}

/// Reads lines on a thread of their own, so that the caller can wait with a deadline.
pub(crate) fn lines(
    from: impl Read + Send + 'static,
    at_end: impl FnOnce() + Send + 'static,
) -> Receiver<Vec<u8>> {
    let (sender, receiver) = sync_channel(64);
    std::thread::spawn(move || {
        let mut from = BufReader::new(from);
        while read_line(&mut from).is_some_and(|line| sender.send(line).is_ok()) {}
        at_end();
    });
    receiver
}
