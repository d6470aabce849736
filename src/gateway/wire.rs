//! What the gateway must know of an API: its paths, its errors, and what reads its answers.

use hyper::StatusCode;
use serde_json::Value;

use super::json::Object;
use super::seen::{Answer, Said};
use crate::config::ApiFormat;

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

    /// The only headers that pass back.
    fn response_headers(&self) -> &'static [&'static str];

    /// What follows one response.
    fn answer(&self) -> Box<dyn Answer>;

    /// For a stream that would not say what it used. `fields` are those of `body`.
    fn usage_request(&self, _body: &[u8], _fields: &Object) -> Option<UsageRequest> {
        None
    }

    /// The field of a request that holds its conversation.
    fn history_key(&self) -> &'static str {
        "messages"
    }

    /// What one item of a conversation says.
    fn said_in(&self, item: &Value) -> Vec<Said>;

    /// An error of the gateway's own, as this API's clients expect it.
    fn error_body(&self, code: &str, message: &str) -> Value;

    /// The status with which its clients are told that no further request will pass, and do not try again.
    fn final_status(&self) -> StatusCode {
        StatusCode::UNAUTHORIZED
    }
}

pub struct UsageRequest {
    /// The request, asking for that too.
    pub body: Vec<u8>,
    /// Whether an event is the one that was added, which the client does not expect.
    pub is_added: fn(&Value) -> bool,
}

/// A string, or the texts of a list of parts.
pub fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => Vec::from_iter(parts.iter().filter_map(|part| part["text"].as_str())).join("\n"),
        text => text.as_str().unwrap_or_default().to_owned(),
    }
}

/// A message with this role and this text.
pub fn said_by(role: &Value, text: String) -> Said {
    match role.as_str() {
        Some("assistant") => Said::Text(text),
        Some("system" | "developer") => Said::System(text),
        _ => Said::Prompt(text),
    }
}
