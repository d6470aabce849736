//! Cuts a response into its events as it passes by, whatever its format.

use super::failure::Failure;
use super::json::parse;
use super::seen::{Answer, Seen};

/// A closing event may repeat the whole output, so this is far above one delta.
const MAX_EVENT_BYTES: usize = 32 << 20;

pub struct Reader {
    answer: Box<dyn Answer>,
    streams: bool,
    line: Vec<u8>,
    data: Vec<u8>,
    /// The body, for as long as nothing in it has been an event.
    document: Option<Vec<u8>>,
}

impl Reader {
    pub fn new(answer: Box<dyn Answer>, streams: bool) -> Self {
        Self { answer, streams, line: Vec::new(), data: Vec::new(), document: Some(Vec::new()) }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<Vec<Seen>, Failure> {
        let mut seen = Vec::new();
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            let held = self.document.as_ref().map_or(self.line.len() + self.data.len(), Vec::len);
            if held + piece.len() > MAX_EVENT_BYTES {
                return Err(Failure::outage(&format!("an event is larger than {} MiB", MAX_EVENT_BYTES >> 20)));
            }
            if let Some(document) = &mut self.document {
                document.extend_from_slice(piece);
            }
            if self.streams {
                self.line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    seen.extend(self.end_line());
                }
            }
        }
        Ok(seen)
    }

    fn end_line(&mut self) -> Vec<Seen> {
        let line = std::mem::take(&mut self.line);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
            self.document = None;
        }
        if line.trim_ascii().is_empty() { self.answer.event(&std::mem::take(&mut self.data)) } else { Vec::new() }
    }

    /// What shows only once the body has ended. An event that lacks its blank line is dropped, as clients drop it.
    pub fn finish(&mut self) -> Vec<Seen> {
        let Some(body) = self.document.as_ref().filter(|body| !body.trim_ascii().is_empty()) else {
            return self.answer.end_of_stream();
        };
        let document = parse(body);
        if !document.is_object() {
            let start = String::from_utf8_lossy(&body[..body.len().min(1000)]);
            return vec![Seen::Failed(Failure::outage(&format!("HTTP 200, and no answer: {start}")))];
        }
        let mut seen = self.answer.document(&document);
        if seen.last() == Some(&Seen::Answered) {
            seen.insert(0, Seen::Output(body.len()));
            if self.streams {
                seen.pop();
                seen.push(Seen::Failed(Failure::outage("the provider answered without the stream that was asked for")));
            }
        }
        seen
    }
}
