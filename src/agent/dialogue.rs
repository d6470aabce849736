//! What is said to a wake on its stdin, and what becomes of its output.

use std::io::Write;
use std::path::Path;

use crate::error::Result;
use crate::record::{Wake, WakeOutcome};
use crate::warden::{Blob, Control};

const MAX_LOG_BYTES: u64 = 1 << 30;

/// The runner's side of a wake's stdin and stdout.
pub trait Dialogue: Send {
    /// What is sent first. By default, the prompt and the end of stdin.
    fn open(&mut self, prompt: &str) -> Vec<Control> {
        vec![Control::Stdin { bytes: Blob(prompt.into()) }, Control::CloseStdin]
    }

    /// Takes a piece of stdout, adds Codex's events to `events`, and returns what to send in answer.
    fn hear(&mut self, stdout: &[u8], events: &mut Log) -> Result<Vec<Control>> {
        events.append(stdout).map(|()| Vec::new())
    }

    /// Corrects the receipt by what was heard.
    fn amend(&self, _: &mut Wake) {}
}

/// `codex exec --json`, which must stay in `thread` if it is given one.
pub struct Exec {
    pub thread: Option<String>,
}

impl Dialogue for Exec {
    fn amend(&self, wake: &mut Wake) {
        if let (Some(wanted), Some(found)) = (&self.thread, &wake.thread_id)
            && wanted != found
        {
            wake.error = Some(format!("Codex was to resume the thread {wanted}, and started {found}"));
            (wake.outcome, wake.tool_calls) = (WakeOutcome::Failed, 0);
        }
    }
}

/// Cuts a stream into lines. One longer than 32 MiB is dropped.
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
            lines.extend(piece.ends_with(b"\n").then(|| std::mem::take(&mut self.pending)));
        }
        lines
    }
}

/// A file that says so when it has to be cut.
pub struct Log {
    file: fs_err::File,
    written: u64,
}

impl Log {
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self { file: fs_err::File::create(path)?, written: 0 })
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if self.written < MAX_LOG_BYTES {
            self.written += bytes.len() as u64;
            self.file.write_all(bytes)?;
            if self.written >= MAX_LOG_BYTES {
                self.file.write_all(b"\n{\"type\":\"error\",\"message\":\"lhtb-docker cut this file at 1 GiB\"}\n")?;
            }
        }
        Ok(())
    }
}
