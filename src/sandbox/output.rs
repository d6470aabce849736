//! What a command printed, and how it ended.

use super::Process;
use crate::error::{Error, Result};
use crate::record::{MemoryUse, tail};
use crate::warden::{Call, Control, Exit, ExitReport, Reply};

const MAX_OUTPUT_BYTES: usize = 4 << 20;

pub struct Output {
    pub report: ExitReport,
    /// The last 4 MiB of each stream, or somewhat more.
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Of a command that was traced.
    pub calls: Vec<Call>,
    /// Of one whose memory was gauged.
    pub memory: Option<MemoryUse>,
}

impl Output {
    /// Follows a process to its end, with nothing on its stdin.
    pub async fn of(mut process: Box<dyn Process>) -> Result<Self> {
        process.send(Control::CloseStdin).await;
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let mut calls = Vec::new();
        let mut memory = None;
        loop {
            let (stream, bytes) = match process.next().await? {
                Reply::Stdout { bytes } => (&mut stdout, bytes.0),
                Reply::Stderr { bytes } => (&mut stderr, bytes.0),
                Reply::Ended { report } => {
                    let memory = memory.map(|memory| MemoryUse { oom_kills: report.oom_kills, ..memory });
                    return Ok(Self { report, stdout, stderr, calls, memory });
                }
                Reply::Memory { peak_bytes, limit_bytes } => {
                    memory = Some(MemoryUse { peak_bytes, limit_bytes, oom_kills: 0 });
                    continue;
                }
                Reply::Traced { calls: more } => {
                    calls.extend(more);
                    continue;
                }
                _ => continue,
            };
            stream.extend(bytes);
            if stream.len() > 2 * MAX_OUTPUT_BYTES {
                stream.drain(..MAX_OUTPUT_BYTES);
            }
        }
    }

    pub fn succeeded(&self) -> bool {
        self.report.exit == Exit::Status { code: 0 }
    }

    pub fn require_success(self) -> Result<()> {
        if self.succeeded() { Ok(()) } else { Err(self.failure()) }
    }

    /// How the command ended, with the end of its output.
    pub fn failure(&self) -> Error {
        let both = [&self.stdout[..], &self.stderr].concat();
        let text = String::from_utf8_lossy(&both);
        let mut error = Error::rejected(self.report.exit.to_string());
        if !text.trim().is_empty() {
            error.causes.push(tail(text.trim()));
        }
        error
    }
}
