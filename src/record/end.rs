//! Why an agent stopped working.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::upgrade::cause_of_word;

/// How a phase, or the agent's time, ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "StoredEnd", into = "StoredEnd")]
pub struct End {
    pub cause: Cause,
    /// The agent's own name for it, which is shown and decides nothing.
    pub word: Option<String>,
    pub detail: String,
    pub exit_status: Option<i32>,
}

#[derive(Serialize, Deserialize)]
struct StoredEnd {
    /// The agent's word, if it has one.
    cause: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    counts_as: Option<Cause>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    detail: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    exit_status: Option<i32>,
}

impl End {
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause, word: None, detail: detail.into(), exit_status: None }
    }

    pub fn called(self, word: &str) -> Self {
        Self { word: Some(word.to_owned()), ..self }
    }

    /// As results store it.
    pub fn name(&self) -> String {
        self.word.clone().unwrap_or_else(|| json!(self.cause).as_str().unwrap_or_default().to_owned())
    }
}

impl From<End> for StoredEnd {
    fn from(end: End) -> Self {
        let counts_as = end.word.is_some().then_some(end.cause);
        Self { cause: end.name(), counts_as, detail: end.detail, exit_status: end.exit_status }
    }
}

impl TryFrom<StoredEnd> for End {
    type Error = serde_json::Error;

    fn try_from(stored: StoredEnd) -> Result<Self, Self::Error> {
        let cause = match stored.counts_as {
            Some(cause) => cause,
            None => Cause::deserialize(json!(cause_of_word(&stored.cause)))?,
        };
        let word = Some(stored.cause).filter(|word| json!(cause) != *word);
        Ok(Self { cause, word, detail: stored.detail, exit_status: stored.exit_status })
    }
}

/// What an end means for the trial, whatever the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The agent ended by itself, in good order.
    Exited,
    /// The shell that the agent types into has ended.
    ShellEnded,
    /// A limit of the agent's own stopped it, so it is not sent back.
    OwnLimit,
    OutOfMemory,
    ContainerDied,
    /// The deadline cut the agent off.
    Timeout,
    /// Too little time was left to start.
    BudgetExhausted,
    /// The limit on a phase or on a wake ended the phase.
    PhaseTimeout,
    /// An interim grading gave the full reward.
    Passed,
    Idle,
    /// The trial's cap on tokens or cost.
    CapReached,
    /// The user's `stop`.
    Stopped,
    ContextWindow,
    /// The provider kept refusing the agent's text.
    Refused,
    /// The agent stopped at a limit of its provider's, or kept failing in wakes that were not clean.
    ProviderLimit,
    /// The gateway rejected the request itself.
    BadRequest,
    /// The agent kept failing for no reason that the gateway saw.
    AgentFailed,
    /// The agent could not take up the task.
    EntryFailed,
    /// A regrade took the work as it stood at a checkpoint.
    Checkpoint,
}
