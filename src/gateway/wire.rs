//! What the gateway must know of an API: what may pass, where the usage is, and how an answer ends.

use serde_json::Value;

use super::failure::Failure;
use crate::record::{Refusal, Usage};

pub trait WireFormat: Send + Sync {
    /// Such as `Responses`.
    fn name(&self) -> &'static str;

    /// The paths below the base URL that may be posted to. The first is that of an ordinary request.
    fn paths(&self) -> &'static [&'static str];

    /// The only headers that pass to the provider.
    fn request_headers(&self) -> &'static [&'static str];

    /// The only headers that pass back.
    fn response_headers(&self) -> &'static [&'static str];

    /// Refuses a request for another model than `model`, and one that makes the provider fetch or run anything.
    /// For any other, gives what reads its answer.
    fn check_request(&self, body: &[u8], model: &str) -> Result<Box<dyn AnswerReader>, Denial>;

    /// An error of the gateway's own, as this API's clients expect it.
    fn error_body(&self, code: &str, message: &str) -> Value;
}

/// Reads the body of a response with a status of success, as it passes by.
pub trait AnswerReader: Send {
    fn push(&mut self, chunk: &[u8]) -> Result<Vec<Seen>, Failure>;

    /// What shows only once the body has ended.
    fn finish(&self) -> Vec<Seen>;
}

#[derive(Debug, PartialEq)]
pub enum Seen {
    /// The model has produced so many bytes in all, and so the request is billed.
    Output(usize),
    ToolCall,
    /// The model's name, as the provider gives it.
    Model(String),
    Usage(Usage),
    Answered,
    Failed(Failure),
}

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
