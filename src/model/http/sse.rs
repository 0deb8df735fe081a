//! Splits server-sent events, holding no more than one unfinished event.

/// Collects `data` fields. Event names are skipped, as every dialect repeats them in its JSON.
#[derive(Default)]
pub(super) struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
    after_cr: bool,
}

impl Events {
    /// The data of each event that `bytes` completes.
    pub(super) fn push(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut complete = Vec::new();
        for &byte in bytes {
            match byte {
                b'\n' if self.after_cr => {}
                b'\n' | b'\r' => complete.extend(self.end_line()),
                _ => self.line.push(byte),
            }
            self.after_cr = byte == b'\r';
        }
        complete
    }

    /// The last event, if the server left out the blank line after it.
    pub(super) fn finish(&mut self) -> Vec<Vec<u8>> {
        self.push(b"\r\r")
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.line.len() + self.data.len()
    }

    fn end_line(&mut self) -> Option<Vec<u8>> {
        let line = std::mem::take(&mut self.line);
        if let Some(value) = line.strip_prefix(b"data:") {
            self.data.extend(value.strip_prefix(b" ").unwrap_or(value));
            self.data.push(b'\n');
        }
        (line.is_empty() && self.data.pop().is_some()).then(|| std::mem::take(&mut self.data))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_do_not_depend_on_how_the_bytes_are_split() {
        let stream = ": ping\n\nevent: a\r\ndata: µ\r\ndata:2\r\n\r\ndata: 3\r\rdata: 4".as_bytes();
        for size in 1..=stream.len() {
            let mut events = Events::default();
            let mut found: Vec<_> = stream.chunks(size).flat_map(|chunk| events.push(chunk)).collect();
            found.extend(events.finish());
            assert_eq!(found, ["µ\n2".as_bytes(), b"3", b"4"]);
        }
    }

    #[test]
    fn an_unfinished_event_counts_as_held_until_it_ends() {
        let mut events = Events::default();
        events.push(b"data: abc\ndata: de");
        assert_eq!(events.held_bytes(), "abc\n".len() + "data: de".len());
        events.push(b"\n\n");
        assert_eq!(events.held_bytes(), 0);
    }
}
