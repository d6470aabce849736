//! The lines of a job's `events.jsonl`, which the progress display also follows.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{End, Stage, Time, Usage, WakeOutcome};
use crate::config::Secrets;
use crate::error::Result;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub at: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<String>,
    #[serde(flatten)]
    pub kind: EventKind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum EventKind {
    JobStarted { resumed: bool },
    JobParked { reason: String },
    JobFinished,
    TrialStarted { adopted: bool },
    StageChanged { stage: Stage },
    WakeEnded { id: String, outcome: WakeOutcome, usage: Usage },
    PhaseEnded { number: u32, end: End },
    InterimGraded { number: u32, reward: Option<f64> },
    TimedGraded { at_sec: f64, reward: Option<f64> },
    RoundGraded { round: String, at_sec: f64, reward: Option<f64> },
    TrialRetried { exception_type: String, message: String },
    TrialFinished { reward: Option<f64>, exception_type: Option<String> },
    Note { text: String },
}

impl Event {
    pub fn now(trial: Option<String>, kind: EventKind) -> Self {
        Self { at: chrono::Utc::now(), trial, kind }
    }

    /// With no credential in its text.
    pub fn masked(mut self, secrets: &Secrets) -> Self {
        let text = match &mut self.kind {
            EventKind::JobParked { reason: text } | EventKind::Note { text } => text,
            EventKind::TrialRetried { message, .. } => message,
            EventKind::PhaseEnded { end, .. } => &mut end.detail,
            EventKind::JobStarted { .. }
            | EventKind::JobFinished
            | EventKind::TrialStarted { .. }
            | EventKind::StageChanged { .. }
            | EventKind::WakeEnded { .. }
            | EventKind::InterimGraded { .. }
            | EventKind::TimedGraded { .. }
            | EventKind::RoundGraded { .. }
            | EventKind::TrialFinished { .. } => return self,
        };
        *text = secrets.text.text(text);
        self
    }

    /// Logs are for people, so a full disk is left for the trials' own records to report.
    pub fn append_to(&self, log: &Path) {
        let file = fs_err::OpenOptions::new().create(true).append(true).open(log);
        let _ = file.and_then(|mut file| file.write_all(self.line().as_bytes()));
    }

    /// Calls `each` with the events of a log, if there is one. A line that a crash cut short is passed over.
    pub fn read_all(log: &Path, mut each: impl FnMut(Self)) -> Result<()> {
        let file = match fs_err::File::open(log) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        for line in BufReader::new(file).split(b'\n') {
            if let Ok(event) = serde_json::from_slice(&line?) {
                each(event);
            }
        }
        Ok(())
    }

    pub fn line(&self) -> String {
        format!("{}\n", serde_json::json!(self))
    }
}
