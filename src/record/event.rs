//! The lines of a job's `events.jsonl`, which the progress display also follows.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{End, Stage, Time, Usage, WakeOutcome};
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
#[serde(tag = "event")]
pub enum EventKind {
    #[serde(rename = "job_started")]
    JobStarted { resumed: bool },
    #[serde(rename = "job_parked")]
    JobParked { reason: String },
    #[serde(rename = "job_finished")]
    JobFinished,
    #[serde(rename = "trial_started")]
    TrialStarted { adopted: bool },
    #[serde(rename = "stage_changed")]
    StageChanged { stage: Stage },
    #[serde(rename = "wake_ended")]
    WakeEnded { id: String, outcome: WakeOutcome, usage: Usage },
    #[serde(rename = "phase_ended")]
    PhaseEnded { number: u32, end: End },
    #[serde(rename = "interim_graded")]
    InterimGraded { number: u32, reward: Option<f64> },
    #[serde(rename = "trial_retried")]
    TrialRetried { exception_type: String, message: String },
    #[serde(rename = "trial_finished")]
    TrialFinished { reward: Option<f64>, exception_type: Option<String> },
    #[serde(rename = "note")]
    Note { text: String },
}

impl Event {
    pub fn now(trial: Option<String>, kind: EventKind) -> Self {
        Self { at: chrono::Utc::now(), trial, kind }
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
            serde_json::from_slice(&line?).into_iter().for_each(&mut each);
        }
        Ok(())
    }

    pub fn line(&self) -> String {
        format!("{}\n", serde_json::json!(self))
    }
}
