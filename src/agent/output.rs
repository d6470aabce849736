//! Puts together what a program prints, which comes in pieces.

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
