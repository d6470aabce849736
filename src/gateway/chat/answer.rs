//! Follows a completion, for its tool calls, its usage and how it ends.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::gateway::failure::Failure;
use crate::gateway::json::{items, parse};
use crate::gateway::seen::{Answer, Said, Seen, append};
use crate::gateway::usage::{Heading, Names};
use crate::gateway::wire::text_of;
use crate::record::Metering;

/// Far more than a model makes at once.
const MAX_CALLS: usize = 256;
const NAMES: Names = Names {
    input: "prompt_tokens",
    input_details: "prompt_tokens_details",
    output: "completion_tokens",
    output_details: "completion_tokens_details",
};

/// What has come of it so far. A whole message is read like a single delta.
#[derive(Default)]
pub struct Completion {
    text: String,
    reasoning: String,
    /// By their indices.
    calls: BTreeMap<u64, ToolCall>,
    output_bytes: usize,
    heading: Heading,
    metering: Option<Metering>,
    finish_reason: Option<String>,
    has_ended: bool,
}

/// Or the part of one that a delta has.
#[derive(Default)]
pub struct ToolCall {
    id: String,
    name: String,
    arguments: String,
}

impl ToolCall {
    pub fn read(call: &Value) -> Self {
        let tool = call.get("function").unwrap_or(&call["custom"]);
        let arguments = text_of(tool.get("arguments").unwrap_or(&tool["input"]));
        Self { id: text_of(&call["id"]), name: text_of(&tool["name"]), arguments }
    }

    pub fn into_said(self) -> Said {
        Said::Call { id: self.id, name: self.name, arguments: self.arguments }
    }
}

impl Completion {
    fn add(&mut self, chunk: &Value, part: &str) {
        self.heading.note(chunk);
        self.metering = self.metering_in(chunk).or(self.metering.take());
        let choice = &chunk["choices"][0];
        self.finish_reason = choice["finish_reason"].as_str().map(str::to_owned).or(self.finish_reason.take());

        let message = &choice[part];
        let mut bytes = 0;
        let mut add_to = |text: &mut String, piece: String| {
            bytes += piece.len();
            append(text, &piece);
        };
        add_to(&mut self.text, text_of(&message["content"]) + &text_of(&message["refusal"]));
        add_to(&mut self.reasoning, text_of(message.get("reasoning_content").unwrap_or(&message["reasoning"])));
        for (place, call) in (0..).zip(items(&message["tool_calls"])) {
            let index = call["index"].as_u64().unwrap_or(place).min(MAX_CALLS as u64);
            let kept = self.calls.entry(index).or_default();
            let given = ToolCall::read(call);
            // Some providers repeat the ID and the name in every delta.
            if kept.id.is_empty() {
                add_to(&mut kept.id, given.id);
            }
            if kept.name.is_empty() {
                add_to(&mut kept.name, given.name);
            }
            add_to(&mut kept.arguments, given.arguments);
        }
        self.output_bytes += bytes;
    }

    /// A completion that ran into the limit on its length is an answer: agents deal with that themselves.
    fn end(&mut self) -> Vec<Seen> {
        if std::mem::replace(&mut self.has_ended, true) {
            return Vec::new();
        }
        let has_output = self.output_bytes > 0 || self.metering.as_ref().is_some_and(|it| it.usage.output_tokens > 0);
        let end = match self.finish_reason.as_deref() {
            Some(reason @ "content_filter") => Seen::Failed(Failure::cut_short(reason)),
            Some("error" | "network_error" | "insufficient_system_resource") => Seen::Failed(Failure::unexplained()),
            // Reasoning that is not shown may have taken all of it.
            Some("length") => Seen::Answered,
            _ if has_output => Seen::Answered,
            _ => Seen::Failed(Failure::no_output()),
        };
        let calls = std::mem::take(&mut self.calls).into_values();
        let texts = [Said::Reasoning(std::mem::take(&mut self.reasoning)), Said::Text(std::mem::take(&mut self.text))];
        let said = texts.into_iter().chain(calls.map(ToolCall::into_said));
        let facts = [self.heading.model.clone().map(Seen::Model), self.metering.take().map(Seen::Usage), Some(end)];
        said.flat_map(Said::seen).chain(facts.into_iter().flatten()).collect()
    }

    /// Groq and Kimi have places of their own for a stream's usage.
    fn metering_in(&self, chunk: &Value) -> Option<Metering> {
        let holders = [chunk, &chunk["x_groq"], &chunk["choices"][0]];
        holders.iter().find_map(|holder| self.heading.openai_metering(&holder["usage"], &NAMES))
    }

    /// A router may put its provider's error inside the choice.
    fn failure(&self, chunk: &Value) -> Option<Vec<Seen>> {
        let holder = [chunk, &chunk["choices"][0]].into_iter().find(|holder| !holder["error"].is_null())?;
        let failed = Seen::Failed(Failure::of_event(holder));
        Some(self.metering_in(chunk).map(Seen::Usage).into_iter().chain([failed]).collect())
    }
}

impl Answer for Completion {
    fn event(&mut self, data: &[u8]) -> Vec<Seen> {
        if data.trim_ascii() == b"[DONE]" {
            return self.end();
        }
        let chunk = parse(data);
        if !chunk.is_object() {
            return Vec::new();
        }
        if let Some(failure) = self.failure(&chunk) {
            self.has_ended = true;
            return failure;
        }
        self.add(&chunk, "delta");
        let mut seen = vec![Seen::Output(self.output_bytes)];
        match self.metering_in(&chunk) {
            // The final usage comes with the reason or after it.
            Some(_) if self.finish_reason.is_some() => seen.extend(self.end()),
            so_far => seen.extend(so_far.map(Seen::UsageSoFar)),
        }
        seen
    }

    fn end_of_stream(&mut self) -> Vec<Seen> {
        if self.finish_reason.is_some() { self.end() } else { Vec::new() }
    }

    fn document(&mut self, document: &Value) -> Vec<Seen> {
        self.failure(document).unwrap_or_else(|| {
            self.add(document, "message");
            self.end()
        })
    }
}
