//! What the gateway must know of an API: what may pass, where the usage is, and how an answer ends.

use std::collections::HashSet;

use hyper::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::failure::Failure;
use crate::config::ApiFormat;
use crate::record::{Refusal, Usage};

/// Of one text or one call, no more is kept for a transcript.
const MAX_SAID_BYTES: usize = 256 << 10;

pub trait WireFormat: Send + Sync {
    fn api(&self) -> ApiFormat;

    /// The paths below the base URL that may be posted to. The first is that of an ordinary request.
    fn paths(&self) -> &'static [&'static str];

    /// Those of them at which no model runs, so that nothing is billed.
    fn free_paths(&self) -> &'static [&'static str] {
        &[]
    }

    /// The only query that a request may have.
    fn query(&self) -> Option<&'static str> {
        None
    }

    /// The only headers that pass to the provider.
    fn request_headers(&self) -> &'static [&'static str];

    /// The only headers that pass back.
    fn response_headers(&self) -> &'static [&'static str];

    /// Refuses a request for another model, and one that makes the provider fetch or run anything.
    fn check_request(&self, body: &[u8], allowed: &Allowed) -> Result<Admitted, Denial>;

    /// What a request says that the model's tool calls gave.
    fn tool_results(&self, request: &Value) -> Vec<Said>;

    /// An error of the gateway's own, as this API's clients expect it.
    fn error_body(&self, code: &str, message: &str) -> Value;

    /// The status with which its clients are told that no further request will pass, and do not try again.
    fn final_status(&self) -> StatusCode {
        StatusCode::UNAUTHORIZED
    }
}

pub struct Allowed<'a> {
    pub model: &'a str,
    /// The answers that the provider has given to this wake, by their IDs.
    pub own_answers: &'a HashSet<String>,
}

impl Allowed<'_> {
    pub fn check_model(&self, asked: &str) -> Result<(), Denial> {
        if asked == self.model {
            return Ok(());
        }
        Err(Denial::unsupported(format!("this trial may only use the model {}", self.model)))
    }
}

/// A request that may leave.
pub struct Admitted {
    /// Whether server-sent events were asked for, as opposed to one JSON document.
    pub streams: bool,
    pub answer: Box<dyn Answer>,
    pub usage_request: Option<UsageRequest>,
}

/// For a stream that would not say what it used.
pub struct UsageRequest {
    /// The request, asking for that too.
    pub body: Vec<u8>,
    /// Whether an event is the one that was added, which the client does not expect.
    pub is_added: fn(&Value) -> bool,
}

/// Follows one response with a status of success.
pub trait Answer: Send {
    /// `data` is that of one server-sent event.
    fn event(&mut self, data: &[u8]) -> Vec<Seen>;

    fn end_of_stream(&mut self) -> Vec<Seen> {
        Vec::new()
    }

    /// A body that is one JSON object.
    fn document(&mut self, document: &Value) -> Vec<Seen>;
}

#[derive(Debug, PartialEq)]
pub enum Seen {
    /// The model has produced so many bytes in all, and so the request is billed.
    Output(usize),
    ToolCall,
    Said(Said),
    /// The model's name, as the provider gives it.
    Model(String),
    /// The name by which a later request may go on from this answer.
    Id(String),
    Usage(Usage),
    Answered,
    Failed(Failure),
}

impl Seen {
    pub fn model_of(answer: &Value) -> Option<Self> {
        answer["model"].as_str().map(|name| Self::Model(format!("{name:.200}")))
    }
}

/// A piece of the conversation, for an agent that keeps no log which we can read.
#[derive(Clone, Debug, PartialEq)]
pub enum Said {
    Text(String),
    Reasoning(String),
    Call { id: String, name: String, arguments: String },
    Result { id: String, output: String },
}

impl Said {
    /// What is seen of it: nothing of an empty text, and of a call also that it is one.
    pub fn seen(self) -> Vec<Seen> {
        match &self {
            Self::Text(text) | Self::Reasoning(text) if text.is_empty() => Vec::new(),
            Self::Call { .. } => vec![Seen::ToolCall, Seen::Said(self)],
            _ => vec![Seen::Said(self)],
        }
    }
}

/// Adds a piece to a text that is being streamed.
pub fn append(text: &mut String, piece: &str) {
    text.push_str(&piece[..piece.floor_char_boundary(MAX_SAID_BYTES.saturating_sub(text.len()))]);
}

/// A string, or the texts of a list of parts.
pub fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => Vec::from_iter(parts.iter().filter_map(|part| part["text"].as_str())).join("\n"),
        text => text.as_str().unwrap_or_default().to_owned(),
    }
}

/// The items of a list. Anything else has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The body is forwarded as it came. Reading it into derived types refuses a repeated key, which the provider might
/// resolve differently than we would.
pub fn read_request<T: DeserializeOwned>(body: &[u8], api: ApiFormat) -> Result<T, Denial> {
    serde_json::from_slice(body)
        .map_err(|error| Denial::unsupported(format!("the body is not a {} request: {error}", api.title())))
}

/// Refuses the first of `fields` that is used.
pub fn refuse_fields(fields: &[(&str, bool)]) -> Result<(), Denial> {
    fields
        .iter()
        .find(|(_, is_used)| *is_used)
        .map_or(Ok(()), |(name, _)| Err(Denial::hosted(&format!("the field {name}"))))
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
