//! OpenAI's Chat Completions API, which most providers and most of Harbor's agents speak.

mod answer;
mod request;

use serde_json::Value;

use super::responses::Responses;
use super::wire::{Admitted, Allowed, Denial, Said, WireFormat, items, text_of};
use crate::config::ApiFormat;

pub struct ChatCompletions;

impl WireFormat for ChatCompletions {
    fn api(&self) -> ApiFormat {
        ApiFormat::ChatCompletions
    }

    fn paths(&self) -> &'static [&'static str] {
        &["/chat/completions"]
    }

    fn request_headers(&self) -> &'static [&'static str] {
        &["accept", "user-agent", "openai-beta", "x-session-id"]
    }

    fn response_headers(&self) -> &'static [&'static str] {
        &["content-type", "retry-after", "retry-after-ms", "x-should-retry", "x-request-id"]
    }

    fn check_request(&self, body: &[u8], allowed: &Allowed) -> Result<Admitted, Denial> {
        let (streams, usage_request) = request::check(body, allowed)?;
        Ok(Admitted { streams, answer: Box::<answer::Completion>::default(), usage_request })
    }

    fn tool_results(&self, request: &Value) -> Vec<Said> {
        let results = items(&request["messages"]).iter().filter(|message| message["role"] == "tool");
        results.map(|it| Said::Result { id: text_of(&it["tool_call_id"]), output: text_of(&it["content"]) }).collect()
    }

    fn error_body(&self, code: &str, message: &str) -> Value {
        Responses.error_body(code, message)
    }
}
