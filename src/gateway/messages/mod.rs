//! Anthropic's Messages API, which Claude Code speaks.

mod answer;
mod request;

use serde_json::{Value, json};

use super::wire::{Admitted, Allowed, Denial, Said, WireFormat, items, text_of};
use crate::config::ApiFormat;

const COUNT_TOKENS: &str = "/messages/count_tokens";

pub struct Messages;

impl WireFormat for Messages {
    fn api(&self) -> ApiFormat {
        ApiFormat::Messages
    }

    fn paths(&self) -> &'static [&'static str] {
        &["/messages", COUNT_TOKENS]
    }

    fn free_paths(&self) -> &'static [&'static str] {
        &[COUNT_TOKENS]
    }

    fn query(&self) -> Option<&'static str> {
        Some("beta=true")
    }

    fn request_headers(&self) -> &'static [&'static str] {
        &["accept", "user-agent", "anthropic-version", "anthropic-beta", "x-app", "x-claude-code-session-id"]
    }

    fn response_headers(&self) -> &'static [&'static str] {
        &["content-type", "retry-after", "retry-after-ms", "x-should-retry", "request-id"]
    }

    fn check_request(&self, body: &[u8], allowed: &Allowed) -> Result<Admitted, Denial> {
        let streams = request::check(body, allowed)?;
        Ok(Admitted { streams, answer: Box::<answer::Message>::default(), usage_request: None })
    }

    fn tool_results(&self, request: &Value) -> Vec<Said> {
        let blocks = items(&request["messages"]).iter().flat_map(|message| items(&message["content"]));
        let results = blocks.filter(|block| block["type"] == "tool_result");
        results.map(|it| Said::Result { id: text_of(&it["tool_use_id"]), output: text_of(&it["content"]) }).collect()
    }

    fn error_body(&self, code: &str, message: &str) -> Value {
        json!({"type": "error", "error": {"type": code, "message": message}})
    }
}
