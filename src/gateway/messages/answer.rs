//! Follows a message, for its tool calls, its usage and how it ends.

use serde_json::{Map, Value};

use crate::gateway::failure::Failure;
use crate::gateway::json::{items, parse};
use crate::gateway::seen::{Answer, Said, Seen, append};
use crate::gateway::usage::Heading;
use crate::gateway::wire::text_of;
use crate::record::{Metering, ProviderFailure, Usage};

#[derive(Default)]
pub struct Message {
    heading: Heading,
    id: Option<Seen>,
    /// Later events give totals, which replace these.
    counts: Map<String, Value>,
    stop_reason: Option<String>,
    /// The block that is being streamed, as it began.
    block: Value,
    /// What has been added to it since.
    deltas: String,
    output_bytes: usize,
}

impl Message {
    fn note(&mut self, holder: &Value, usage: &Value) {
        self.heading.note(holder);
        self.id = Seen::id_of(holder).or(self.id.take());
        self.stop_reason = holder["stop_reason"].as_str().map(str::to_owned).or(self.stop_reason.take());
        // Some providers fill in zeros for what they told earlier. Others tell only now that all input came from the cache.
        let tells_of_cache = ["cache_read_input_tokens", "cache_creation_input_tokens"]
            .into_iter()
            .any(|name| usage[name].as_u64() > Some(0) && self.counts.get(name) != Some(&usage[name]));
        for (name, count) in usage.as_object().into_iter().flatten() {
            let is_filler = count.is_null() || (*count == 0 && !(name == "input_tokens" && tells_of_cache));
            if !is_filler {
                self.counts.insert(name.clone(), count.clone());
            }
        }
    }

    /// A message that ran into the limit on its length is an answer: agents deal with that themselves. So is one
    /// with nothing in it, which a model gives when it has nothing to add to a tool's result.
    fn end(&mut self) -> Vec<Seen> {
        let end = match self.stop_reason.as_deref() {
            Some(reason @ "refusal") => Seen::Failed(Failure::cut_short(reason)),
            Some(reason @ "model_context_window_exceeded") => {
                Seen::Failed(Failure { class: ProviderFailure::ContextWindow, ..Failure::cut_short(reason) })
            }
            Some("server_timeout") => Seen::Failed(Failure::outage("the answer was cut short: server_timeout")),
            None if self.output_bytes == 0 => Seen::Failed(Failure::no_output()),
            _ => Seen::Answered,
        };
        let model = self.heading.model.clone().map(Seen::Model);
        [model, self.id.take(), self.metering().map(Seen::Usage), Some(end)].into_iter().flatten().collect()
    }

    /// Here the input leaves out what the cache read and wrote. When the provider has compacted the conversation, the
    /// whole is only in `iterations`.
    fn metering(&self) -> Option<Metering> {
        let counts = Value::Object(self.counts.clone());
        let sum = |path: &str| {
            let count = |holder: &Value| holder.pointer(path).and_then(Value::as_u64);
            let of_rounds = items(&counts["iterations"]).iter().filter_map(count).reduce(u64::saturating_add);
            of_rounds.or(count(&counts)).unwrap_or(0)
        };
        let cached_tokens = sum("/cache_read_input_tokens");
        let cache_write_tokens = sum("/cache_creation_input_tokens");
        let usage = Usage {
            input_tokens: sum("/input_tokens").saturating_add(cached_tokens).saturating_add(cache_write_tokens),
            cached_tokens,
            cache_write_tokens,
            output_tokens: sum("/output_tokens"),
            reasoning_tokens: sum("/output_tokens_details/thinking_tokens"),
        };
        let long_cache_write_tokens = sum("/cache_creation/ephemeral_1h_input_tokens");
        // No request is free of input, so a count of 0 is a figure that was not reported.
        (usage.input_tokens > 0).then(|| Metering { long_cache_write_tokens, ..self.heading.metering(&counts, usage) })
    }
}

impl Answer for Message {
    fn event(&mut self, data: &[u8]) -> Vec<Seen> {
        let event = parse(data);
        let mut seen = Vec::new();
        match event["type"].as_str().unwrap_or_default() {
            _ if !event["error"].is_null() => return vec![Seen::Failed(Failure::of_event(&event))],
            "message_start" => {
                self.note(&event["message"], &event["message"]["usage"]);
                seen.extend(self.metering().map(Seen::UsageSoFar));
            }
            "content_block_start" => {
                self.block = event["content_block"].clone();
                self.deltas.clear();
            }
            "content_block_delta" => {
                let piece = ["text", "thinking", "partial_json"].map(|key| text_of(&event["delta"][key])).concat();
                self.output_bytes += piece.len();
                append(&mut self.deltas, &piece);
            }
            "content_block_stop" => {
                let block = self.block.take();
                let deltas = std::mem::take(&mut self.deltas);
                seen = said(&block, &deltas).seen();
            }
            "message_delta" => {
                self.note(&event["delta"], &event["usage"]);
                seen.extend(self.metering().map(Seen::UsageSoFar));
            }
            "message_stop" => return self.end(),
            _ => return Vec::new(),
        }
        seen.push(Seen::Output(self.output_bytes));
        seen
    }

    fn document(&mut self, document: &Value) -> Vec<Seen> {
        if !document["error"].is_null() {
            return vec![Seen::Failed(Failure::of_event(document))];
        }
        self.note(document, &document["usage"]);
        let blocks = items(&document["content"]);
        self.output_bytes = blocks.iter().map(|block| block.to_string().len()).sum();
        blocks.iter().flat_map(|block| said(block, "").seen()).chain(self.end()).collect()
    }
}

pub fn said(block: &Value, deltas: &str) -> Said {
    match block["type"].as_str() {
        Some("tool_use") => {
            let arguments = if deltas.is_empty() { block["input"].to_string() } else { deltas.to_owned() };
            Said::Call { id: text_of(&block["id"]), name: text_of(&block["name"]), arguments }
        }
        Some("thinking") => Said::Reasoning(text_of(&block["thinking"]) + deltas),
        _ => Said::Text(text_of(&block["text"]) + deltas),
    }
}
