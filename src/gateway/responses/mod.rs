//! OpenAI's Responses API, which Codex speaks.

mod answer;
mod request;

use hyper::StatusCode;
use serde_json::{Value, json};

use super::wire::{Admitted, Allowed, Denial, Said, WireFormat, items, text_of};
use crate::config::ApiFormat;

const REQUEST_HEADERS: [&str; 15] = [
    "accept",
    "user-agent",
    "originator",
    "version",
    "session-id",
    "thread-id",
    "openai-beta",
    "x-client-request-id",
    "x-codex-beta-features",
    "x-codex-parent-thread-id",
    "x-codex-turn-metadata",
    "x-codex-turn-state",
    "x-codex-window-id",
    "x-openai-internal-codex-responses-lite",
    "x-openai-subagent",
];

const RESPONSE_HEADERS: [&str; 6] =
    ["content-type", "retry-after", "openai-model", "x-request-id", "x-codex-turn-state", "x-reasoning-included"];

pub struct Responses;

impl WireFormat for Responses {
    fn api(&self) -> ApiFormat {
        ApiFormat::Responses
    }

    fn paths(&self) -> &'static [&'static str] {
        &["/responses", "/responses/compact"]
    }

    fn request_headers(&self) -> &'static [&'static str] {
        &REQUEST_HEADERS
    }

    fn response_headers(&self) -> &'static [&'static str] {
        &RESPONSE_HEADERS
    }

    fn check_request(&self, body: &[u8], allowed: &Allowed) -> Result<Admitted, Denial> {
        let streams = request::check(body, allowed)?;
        Ok(Admitted { streams, answer: Box::<answer::Response>::default(), usage_request: None })
    }

    fn tool_results(&self, request: &Value) -> Vec<Said> {
        let is_result = |item: &&Value| item["type"].as_str().is_some_and(|kind| kind.ends_with("_call_output"));
        let results = items(&request["input"]).iter().filter(is_result);
        results.map(|item| Said::Result { id: text_of(&item["call_id"]), output: text_of(&item["output"]) }).collect()
    }

    fn error_body(&self, code: &str, message: &str) -> Value {
        json!({"error": {"type": code, "code": code, "message": message}})
    }

    /// Codex tries again after every other error status, 401 and 403 included.
    fn final_status(&self) -> StatusCode {
        StatusCode::BAD_REQUEST
    }
}
