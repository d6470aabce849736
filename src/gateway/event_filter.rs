//! Takes some events out of a stream on its way to the client.

use serde_json::Value;

use super::json::parse;

/// It holds a line back until that is whole, and the `Reader` bounds its length.
pub struct EventFilter {
    is_unwanted: fn(&Value) -> bool,
    line: Vec<u8>,
}

impl EventFilter {
    pub fn new(is_unwanted: fn(&Value) -> bool) -> Self {
        Self { is_unwanted, line: Vec::new() }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut kept = Vec::new();
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.line);
                if !line.strip_prefix(b"data:").is_some_and(|data| (self.is_unwanted)(&parse(data))) {
                    kept.extend(line);
                }
            }
        }
        kept
    }

    pub fn finish(self) -> Vec<u8> {
        self.line
    }
}
