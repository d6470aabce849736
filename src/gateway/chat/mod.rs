//! OpenAI's Chat Completions API, which most providers and most of Harbor's agents speak.

mod answer;
mod usage_request;

use serde_json::Value;

use super::json::{Object, items};
use super::responses::Responses;
use super::seen::{Answer, Said};
use super::wire::{UsageRequest, WireFormat, said_by, text_of};
use crate::config::ApiFormat;

pub struct ChatCompletions;

impl WireFormat for ChatCompletions {
    fn api(&self) -> ApiFormat {
        ApiFormat::ChatCompletions
    }

    fn paths(&self) -> &'static [&'static str] {
        &["/chat/completions"]
    }

    fn response_headers(&self) -> &'static [&'static str] {
        &["content-type", "retry-after", "retry-after-ms", "x-should-retry", "x-request-id"]
    }

    fn answer(&self) -> Box<dyn Answer> {
        Box::<answer::Completion>::default()
    }

    fn usage_request(&self, body: &[u8], fields: &Object) -> Option<UsageRequest> {
        usage_request::of(body, fields)
    }

    fn said_in(&self, message: &Value) -> Vec<Said> {
        let text = text_of(&message["content"]);
        if message["role"] == "tool" {
            return vec![Said::Result { id: text_of(&message["tool_call_id"]), output: text }];
        }
        let calls = items(&message["tool_calls"]).iter().map(|call| answer::ToolCall::read(call).into_said());
        [said_by(&message["role"], text)].into_iter().chain(calls).collect()
    }

    fn error_body(&self, code: &str, message: &str) -> Value {
        Responses.error_body(code, message)
    }
}
