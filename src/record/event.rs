//! The lines of a job's `events.jsonl`, which the progress display also follows.

use serde::{Deserialize, Serialize};

use super::{End, Stage, Time, Usage, WakeOutcome};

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
    TrialRetried { exception_type: String, message: String },
    TrialFinished { reward: Option<f64>, exception_type: Option<String> },
    Note { text: String },
}

impl Event {
    pub fn line(&self) -> String {
        format!("{}\n", serde_json::json!(self))
    }
}
