//! Puts together what a program prints, which comes in pieces.

use crate::record::tail;

/// Keeps the end of all the pieces so far, for a message.
pub fn add_to_tail(kept: &mut String, piece: &[u8]) {
    kept.push_str(&String::from_utf8_lossy(piece));
    *kept = tail(kept);
}

/// Cuts a stream into lines. One longer than 32 MiB loses its start.
#[derive(Default)]
pub struct Lines {
    pending: Vec<u8>,
}

impl Lines {
    pub fn push(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.pending.len() > 32 << 20 {
                self.pending.clear();
            }
            self.pending.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                lines.push(std::mem::take(&mut self.pending));
            }
        }
        lines
    }
}
