//! Follows a response, for its tool calls, its usage and how it ends.

use serde_json::Value;

use crate::gateway::failure::Failure;
use crate::gateway::reader::parse;
use crate::gateway::wire::{Answer, Said, Seen, items, text_of};
use crate::record::Usage;

#[derive(Default)]
pub struct Response {
    delta_bytes: usize,
    item_bytes: usize,
}

impl Response {
    /// An item repeats its deltas, and not every provider sends both.
    fn output(&self) -> Seen {
        Seen::Output(self.delta_bytes.max(self.item_bytes))
    }

    /// A response that says it is complete is an answer only if the model produced something.
    fn ending(&self, response: &Value) -> Vec<Seen> {
        let has_output = self.item_bytes > 0
            || !items(&response["output"]).is_empty()
            || usage(response).is_some_and(|usage| usage.output_tokens > 0);
        let end = match response["status"].as_str() {
            _ if !response["error"].is_null() => Seen::Failed(Failure::of_event(response)),
            Some("incomplete") => cut_short(response),
            Some("failed" | "cancelled") => Seen::Failed(Failure::outage("the response failed")),
            _ if has_output => Seen::Answered,
            _ => Seen::Failed(Failure::outage("the response holds no output")),
        };
        with_facts(response, end)
    }
}

impl Answer for Response {
    fn event(&mut self, data: &[u8]) -> Vec<Seen> {
        let event = parse(data);
        let response = &event["response"];
        match event["type"].as_str().unwrap_or_default() {
            "response.output_item.done" => {
                self.item_bytes += event["item"].to_string().len();
                [self.output()].into_iter().chain(said(&event["item"])).collect()
            }
            "response.completed" => self.ending(response),
            "response.incomplete" => with_facts(response, cut_short(response)),
            "response.failed" => with_facts(response, Seen::Failed(Failure::of_event(&response["error"]))),
            kind if kind.ends_with("error") || event["error"].is_object() => {
                vec![Seen::Failed(Failure::of_event(&event))]
            }
            _ if event.is_object() => {
                self.delta_bytes += event["delta"].as_str().map_or(0, str::len);
                vec![self.output()]
            }
            _ => Vec::new(),
        }
    }

    fn document(&mut self, document: &Value) -> Vec<Seen> {
        items(&document["output"]).iter().flat_map(said).chain(self.ending(document)).collect()
    }
}

fn said(item: &Value) -> Vec<Seen> {
    let said = match item["type"].as_str().unwrap_or_default() {
        "reasoning" => Said::Reasoning(text_of(&item["summary"])),
        kind if kind.ends_with("_call") => Said::Call {
            id: text_of(&item["call_id"]),
            name: item["name"].as_str().unwrap_or(kind).to_owned(),
            arguments: text_of(&item["arguments"]) + &text_of(&item["input"]),
        },
        _ => Said::Text(text_of(&item["content"])),
    };
    said.seen()
}

fn cut_short(response: &Value) -> Seen {
    Seen::Failed(Failure::cut_short(response["incomplete_details"]["reason"].as_str().unwrap_or("it gave no reason")))
}

fn with_facts(response: &Value, end: Seen) -> Vec<Seen> {
    let id = response["id"].as_str().map(|id| Seen::Id(format!("{id:.2000}")));
    [Seen::model_of(response), id, usage(response).map(Seen::Usage), Some(end)].into_iter().flatten().collect()
}

/// No request is free of input, so a count of 0 is a figure that was not reported.
fn usage(response: &Value) -> Option<Usage> {
    let count = |path: &str| response["usage"].pointer(path).and_then(Value::as_u64);
    Some(Usage {
        input_tokens: count("/input_tokens").filter(|&tokens| tokens > 0)?,
        cached_tokens: count("/input_tokens_details/cached_tokens").unwrap_or(0),
        cache_write_tokens: count("/input_tokens_details/cache_write_tokens").unwrap_or(0),
        output_tokens: count("/output_tokens")?,
        reasoning_tokens: count("/output_tokens_details/reasoning_tokens").unwrap_or(0),
    })
}
