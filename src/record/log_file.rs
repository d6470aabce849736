//! A log of bounded size, with no credential in it. One that is too long loses its middle, and says so.

use std::collections::VecDeque;
use std::io::Write;
use std::path::Path;

use crate::config::{RedactingStream, Secrets};
use crate::error::Result;
use crate::warden::cut_notice;

const END_BYTES: usize = 4 << 20;

/// The end is written when this is dropped.
pub struct LogFile {
    file: fs_err::File,
    redactor: RedactingStream,
    room: u64,
    end: VecDeque<u8>,
    cut_bytes: u64,
}

impl LogFile {
    /// Keeps the first `start_bytes`, and the last 4 MiB.
    pub fn create(path: &Path, start_bytes: u64, secrets: &Secrets) -> Result<Self> {
        Ok(Self::of(fs_err::File::create(path)?, start_bytes, secrets))
    }

    /// The same, after what the file has.
    pub fn go_on(path: &Path, start_bytes: u64, secrets: &Secrets) -> Result<Self> {
        Ok(Self::of(fs_err::OpenOptions::new().create(true).append(true).open(path)?, start_bytes, secrets))
    }

    fn of(file: fs_err::File, room: u64, secrets: &Secrets) -> Self {
        Self { file, redactor: secrets.text.stream(), room, end: VecDeque::new(), cut_bytes: 0 }
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let masked = self.redactor.push(bytes);
        self.keep(&masked)
    }

    fn keep(&mut self, bytes: &[u8]) -> Result<()> {
        let (start, rest) = bytes.split_at(self.room.min(bytes.len() as u64) as usize);
        self.file.write_all(start)?;
        self.room -= start.len() as u64;
        self.end.extend(rest);
        let excess = self.end.len().saturating_sub(END_BYTES);
        self.end.drain(..excess);
        self.cut_bytes += excess as u64;
        Ok(())
    }
}

impl Drop for LogFile {
    fn drop(&mut self) {
        let held = self.redactor.finish();
        let _ = self.keep(&held);
        let notice = if self.cut_bytes > 0 { cut_notice(self.cut_bytes) } else { String::new() };
        // A full disk is left for the trial's record to report.
        let _ = self.file.write_all(notice.as_bytes()).and_then(|()| self.file.write_all(self.end.make_contiguous()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_keeps_its_start_and_its_end_and_counts_what_it_cuts() {
        let folder = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(5);
        let path = folder.path().join("log");
        for length in [0, 99, 100, 101, 100 + END_BYTES, 101 + END_BYTES, 2 * END_BYTES] {
            let mut text = vec![0; length];
            random.fill(&mut text);
            let mut log = LogFile::create(&path, 100, &Secrets::default()).unwrap();
            text.chunks(random.usize(1000..70_000)).for_each(|chunk| log.append(chunk).unwrap());
            drop(log);
            let cut = length.saturating_sub(100 + END_BYTES);
            if cut > 0 {
                text.splice(100..100 + cut, cut_notice(cut as u64).into_bytes());
            }
            assert!(fs_err::read(&path).unwrap() == text, "{length}");
        }
    }
}
