//! OpenAI's Responses API, which Codex speaks.

mod answer;
mod request;

use serde_json::{Value, json};

use super::wire::{AnswerReader, Denial, WireFormat};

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
    fn name(&self) -> &'static str {
        "Responses"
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

    fn check_request(&self, body: &[u8], model: &str) -> Result<Box<dyn AnswerReader>, Denial> {
        let body = request::check(body, model)?;
        Ok(Box::new(answer::Reader::new(body.stream)))
    }

    fn error_body(&self, code: &str, message: &str) -> Value {
        json!({"error": {"type": code, "code": code, "message": message}})
    }
}
