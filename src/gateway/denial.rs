//! Why the gateway turns a request away, in words for its client.

use crate::record::Refusal;

#[derive(Debug)]
pub struct Denial {
    pub refusal: Refusal,
    pub reason: String,
}

impl Denial {
    pub fn unsupported(reason: impl Into<String>) -> Self {
        Self { refusal: Refusal::Path, reason: reason.into() }
    }

    pub fn hosted(what: &str) -> Self {
        Self { refusal: Refusal::HostedTool, reason: format!("{what} would reach outside the sandbox") }
    }

    pub fn unknown(what: &str) -> Self {
        Self {
            refusal: Refusal::HostedTool,
            reason: format!("the task is offline, and {what} is not known to be harmless"),
        }
    }
}

impl From<serde_json::Error> for Denial {
    fn from(error: serde_json::Error) -> Self {
        Self::unsupported(format!("the body is not a request: {error}"))
    }
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        let reason = match refusal {
            Refusal::Deadline => "this wake has ended",
            Refusal::TrialCap => "the trial has reached its cap",
            Refusal::JobCap => "the job has reached its cap",
            Refusal::GoalStopped => "the Goal is stopped",
            Refusal::QuotaPaused => "the Goal's quota is paused",
            Refusal::AdmissionFailed => "LoopX could not be asked for admission",
            Refusal::HostedTool | Refusal::Path => "the request is not allowed",
        };
        Self { refusal, reason: reason.into() }
    }
}
