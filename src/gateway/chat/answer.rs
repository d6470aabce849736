//! Follows a completion, for its tool calls, its usage and how it ends.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::gateway::failure::Failure;
use crate::gateway::reader::parse;
use crate::gateway::wire::{Answer, Said, Seen, append, items, text_of};
use crate::record::Usage;

/// Far more than a model makes at once.
const MAX_CALLS: usize = 256;

/// What has come of it so far. A whole message is read like a single delta.
#[derive(Default)]
pub struct Completion {
    text: String,
    reasoning: String,
    /// The ID, the name and the arguments of each, by its index.
    calls: BTreeMap<u64, [String; 3]>,
    output_bytes: usize,
    model: Option<Seen>,
    usage: Option<Usage>,
    finish_reason: Option<String>,
    has_ended: bool,
}

impl Completion {
    fn add(&mut self, chunk: &Value, part: &str) {
        self.model = Seen::model_of(chunk).or(self.model.take());
        self.usage = usage(chunk).or(self.usage);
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
            let [id, name, arguments] = self.calls.entry(index).or_default();
            let tool = call.get("function").unwrap_or(&call["custom"]);
            // Some providers repeat these two in every delta.
            for (kept, given) in [(id, &call["id"]), (name, &tool["name"])].into_iter().filter(|it| it.0.is_empty()) {
                add_to(kept, text_of(given));
            }
            add_to(arguments, text_of(tool.get("arguments").unwrap_or(&tool["input"])));
        }
        self.output_bytes += bytes;
    }

    /// A completion that ran into the limit on its length is an answer: agents deal with that themselves.
    fn end(&mut self) -> Vec<Seen> {
        if std::mem::replace(&mut self.has_ended, true) {
            return Vec::new();
        }
        let has_output = self.output_bytes > 0 || self.usage.is_some_and(|usage| usage.output_tokens > 0);
        let end = match self.finish_reason.as_deref() {
            Some(reason @ "content_filter") => Seen::Failed(Failure::cut_short(reason)),
            Some("error") => Seen::Failed(Failure::outage("the response failed")),
            _ if has_output => Seen::Answered,
            _ => Seen::Failed(Failure::outage("the response holds no output")),
        };
        let calls = std::mem::take(&mut self.calls).into_values();
        let texts = [Said::Reasoning(std::mem::take(&mut self.reasoning)), Said::Text(std::mem::take(&mut self.text))];
        let said = texts.into_iter().chain(calls.map(|[id, name, arguments]| Said::Call { id, name, arguments }));
        said.flat_map(Said::seen).chain(self.model.take()).chain(self.usage.map(Seen::Usage)).chain([end]).collect()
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
        if let Some(failure) = failure(&chunk) {
            self.has_ended = true;
            return failure;
        }
        self.add(&chunk, "delta");
        let mut seen = vec![Seen::Output(self.output_bytes)];
        // The usage comes with the reason or after it.
        if self.finish_reason.is_some() && usage(&chunk).is_some() {
            seen.extend(self.end());
        }
        seen
    }

    fn end_of_stream(&mut self) -> Vec<Seen> {
        if self.finish_reason.is_some() { self.end() } else { Vec::new() }
    }

    fn document(&mut self, document: &Value) -> Vec<Seen> {
        failure(document).unwrap_or_else(|| {
            self.add(document, "message");
            self.end()
        })
    }
}

/// A router may put its provider's error inside the choice.
fn failure(chunk: &Value) -> Option<Vec<Seen>> {
    let holder = [chunk, &chunk["choices"][0]].into_iter().find(|holder| !holder["error"].is_null())?;
    Some(usage(chunk).map(Seen::Usage).into_iter().chain([Seen::Failed(Failure::of_event(holder))]).collect())
}

/// No request is free of input, so a count of 0 is a figure that was not reported.
fn usage(chunk: &Value) -> Option<Usage> {
    let count = |path: &str| chunk["usage"].pointer(path).and_then(Value::as_u64);
    let first_of = |paths: &[&str]| paths.iter().find_map(|path| count(path)).unwrap_or(0);
    Some(Usage {
        input_tokens: count("/prompt_tokens").filter(|&tokens| tokens > 0)?,
        cached_tokens: first_of(&["/prompt_tokens_details/cached_tokens", "/prompt_cache_hit_tokens"]),
        cache_write_tokens: first_of(&["/prompt_tokens_details/cache_write_tokens", "/cache_creation_input_tokens"]),
        output_tokens: count("/completion_tokens")?,
        reasoning_tokens: first_of(&["/completion_tokens_details/reasoning_tokens"]),
    })
}
