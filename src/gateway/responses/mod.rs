//! OpenAI's Responses API, which Codex speaks.

mod answer;

use hyper::StatusCode;
use serde_json::{Value, json};

use super::seen::{Answer, Said};
use super::wire::{WireFormat, said_by, text_of};
use crate::config::ApiFormat;

const INPUT_TOKENS: &str = "/responses/input_tokens";
const RESPONSE_HEADERS: [&str; 6] =
    ["content-type", "retry-after", "openai-model", "x-request-id", "x-codex-turn-state", "x-reasoning-included"];

pub struct Responses;

impl WireFormat for Responses {
    fn api(&self) -> ApiFormat {
        ApiFormat::Responses
    }

    fn paths(&self) -> &'static [&'static str] {
        &["/responses", "/responses/compact", INPUT_TOKENS]
    }

    fn free_paths(&self) -> &'static [&'static str] {
        &[INPUT_TOKENS]
    }

    fn response_headers(&self) -> &'static [&'static str] {
        &RESPONSE_HEADERS
    }

    fn answer(&self) -> Box<dyn Answer> {
        Box::<answer::Response>::default()
    }

    fn history_key(&self) -> &'static str {
        "input"
    }

    fn said_in(&self, item: &Value) -> Vec<Said> {
        vec![match item["type"].as_str().unwrap_or("message") {
            "message" => said_by(&item["role"], text_of(item.get("content").unwrap_or(item))),
            kind if kind.ends_with("_call_output") => {
                Said::Result { id: text_of(&item["call_id"]), output: text_of(&item["output"]) }
            }
            kind if kind == "reasoning" || kind.ends_with("_call") => answer::said(item),
            kind if kind.starts_with("compaction") => Said::Compaction(text_of(&item["id"])),
            _ => Said::Setting(item.to_string()),
        }]
    }

    fn error_body(&self, code: &str, message: &str) -> Value {
        json!({"error": {"type": code, "code": code, "message": message}})
    }

    /// Codex tries again after every other error status, 401 and 403 included.
    fn final_status(&self) -> StatusCode {
        StatusCode::BAD_REQUEST
    }
}
