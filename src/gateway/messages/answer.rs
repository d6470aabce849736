//! Follows a message, for its tool calls, its usage and how it ends.

use serde_json::{Map, Value};

use crate::gateway::failure::Failure;
use crate::gateway::reader::parse;
use crate::gateway::wire::{Answer, Said, Seen, append, items, text_of};
use crate::record::Usage;

#[derive(Default)]
pub struct Message {
    model: Option<Seen>,
    /// Later events give totals, which replace these.
    counts: Map<String, Value>,
    stop_reason: Option<String>,
    /// The block that is being streamed, as it began, and its deltas.
    block: (Value, String),
    output_bytes: usize,
}

impl Message {
    fn note(&mut self, holder: &Value, usage: &Value) {
        self.model = Seen::model_of(holder).or(self.model.take());
        self.stop_reason = holder["stop_reason"].as_str().map(str::to_owned).or(self.stop_reason.take());
        let given = usage.as_object().into_iter().flatten().filter(|(_, count)| !count.is_null() && **count != 0);
        self.counts.extend(given.map(|(name, count)| (name.clone(), count.clone())));
    }

    /// A message that ran into the limit on its length is an answer: agents deal with that themselves. So is one
    /// with nothing in it, which a model gives when it has nothing to add to a tool's result.
    fn end(&mut self) -> Vec<Seen> {
        let end = match self.stop_reason.as_deref() {
            Some(reason @ "refusal") => Seen::Failed(Failure::cut_short(reason)),
            None if self.output_bytes == 0 => Seen::Failed(Failure::outage("the response holds no output")),
            _ => Seen::Answered,
        };
        let usage = usage(&Value::Object(std::mem::take(&mut self.counts)));
        self.model.take().into_iter().chain(usage.map(Seen::Usage)).chain([end]).collect()
    }
}

impl Answer for Message {
    fn event(&mut self, data: &[u8]) -> Vec<Seen> {
        let event = parse(data);
        let mut seen = Vec::new();
        match event["type"].as_str().unwrap_or_default() {
            _ if !event["error"].is_null() => return vec![Seen::Failed(Failure::of_event(&event))],
            "message_start" => self.note(&event["message"], &event["message"]["usage"]),
            "content_block_start" => self.block = (event["content_block"].clone(), String::new()),
            "content_block_delta" => {
                let piece = ["text", "thinking", "partial_json"].map(|key| text_of(&event["delta"][key])).concat();
                self.output_bytes += piece.len();
                append(&mut self.block.1, &piece);
            }
            "content_block_stop" => {
                let (block, deltas) = std::mem::take(&mut self.block);
                seen = said(&block, &deltas);
            }
            "message_delta" => self.note(&event["delta"], &event["usage"]),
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
        blocks.iter().flat_map(|block| said(block, "")).chain(self.end()).collect()
    }
}

fn said(block: &Value, deltas: &str) -> Vec<Seen> {
    let said = match block["type"].as_str() {
        Some("tool_use") => {
            let arguments = if deltas.is_empty() { block["input"].to_string() } else { deltas.to_owned() };
            Said::Call { id: text_of(&block["id"]), name: text_of(&block["name"]), arguments }
        }
        Some("thinking") => Said::Reasoning(text_of(&block["thinking"]) + deltas),
        _ => Said::Text(text_of(&block["text"]) + deltas),
    };
    said.seen()
}

/// Here the input leaves out what the cache read and wrote. When the provider has compacted the conversation, the
/// whole is only in `iterations`.
fn usage(counts: &Value) -> Option<Usage> {
    let rounds = Some(items(&counts["iterations"])).filter(|rounds| !rounds.is_empty());
    let rounds = rounds.unwrap_or(std::slice::from_ref(counts));
    let sum = |name: &str| rounds.iter().filter_map(|round| round[name].as_u64()).fold(0, u64::saturating_add);
    let cached_tokens = sum("cache_read_input_tokens");
    let cache_write_tokens = sum("cache_creation_input_tokens");
    let input_tokens = sum("input_tokens").saturating_add(cached_tokens).saturating_add(cache_write_tokens);
    let output_tokens = sum("output_tokens");
    // No request is free of input, so a count of 0 is a figure that was not reported.
    (input_tokens > 0).then_some(Usage {
        input_tokens,
        cached_tokens,
        cache_write_tokens,
        output_tokens,
        reasoning_tokens: 0,
    })
}
