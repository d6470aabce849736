//! Anthropic's Messages API, which Claude Code speaks.

mod answer;

use serde_json::{Value, json};

use super::seen::{Answer, Said};
use super::wire::{WireFormat, said_by, text_of};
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

    fn response_headers(&self) -> &'static [&'static str] {
        &["content-type", "retry-after", "retry-after-ms", "x-should-retry", "request-id"]
    }

    fn answer(&self) -> Box<dyn Answer> {
        Box::<answer::Message>::default()
    }

    fn said_in(&self, message: &Value) -> Vec<Said> {
        let of_role = |text| said_by(&message["role"], text);
        let of_block = |block: &Value| match block["type"].as_str() {
            Some("text") => of_role(text_of(&block["text"])),
            Some("tool_result") => {
                Said::Result { id: text_of(&block["tool_use_id"]), output: text_of(&block["content"]) }
            }
            Some("compaction") => Said::Compaction(text_of(&block["content"])),
            _ if message["role"] == "assistant" => answer::said(block, ""),
            _ => Said::Setting(block.to_string()),
        };
        match &message["content"] {
            Value::Array(blocks) => blocks.iter().map(of_block).collect(),
            text => vec![of_role(text_of(text))],
        }
    }

    fn error_body(&self, code: &str, message: &str) -> Value {
        json!({"type": "error", "error": {"type": code, "message": message}})
    }
}
