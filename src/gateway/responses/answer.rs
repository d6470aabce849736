//! Follows a response, for its tool calls, its usage and how it ends.

use serde_json::Value;

use crate::gateway::failure::Failure;
use crate::gateway::json::{items, parse};
use crate::gateway::seen::{Answer, Said, Seen};
use crate::gateway::usage::{Heading, Names};
use crate::gateway::wire::text_of;
use crate::record::Metering;

const NAMES: Names = Names {
    input: "input_tokens",
    input_details: "input_tokens_details",
    output: "output_tokens",
    output_details: "output_tokens_details",
};
/// The reasons for an incomplete response that are only a limit on its length.
const LENGTH_LIMITS: [&str; 4] = ["max_output_tokens", "max_tokens", "max_messages", "reasoning_deadline_exceeded"];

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
            || metering(response).is_some_and(|it| it.usage.output_tokens > 0);
        let end = match response["status"].as_str() {
            _ if !response["error"].is_null() => Seen::Failed(Failure::of_event(response)),
            Some("incomplete") => incomplete(response),
            Some("failed" | "cancelled") => Seen::Failed(Failure::unexplained()),
            _ if has_output => Seen::Answered,
            _ => Seen::Failed(Failure::no_output()),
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
                [self.output()].into_iter().chain(said(&event["item"]).seen()).collect()
            }
            "response.completed" => self.ending(response),
            "response.incomplete" => with_facts(response, incomplete(response)),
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
        items(&document["output"]).iter().flat_map(|item| said(item).seen()).chain(self.ending(document)).collect()
    }
}

pub fn said(item: &Value) -> Said {
    match item["type"].as_str().unwrap_or_default() {
        "reasoning" => Said::Reasoning(text_of(&item["summary"])),
        kind if kind.ends_with("_call") => Said::Call {
            id: text_of(&item["call_id"]),
            name: item["name"].as_str().unwrap_or(kind).to_owned(),
            arguments: text_of(&item["arguments"]) + &text_of(&item["input"]),
        },
        _ => Said::Text(text_of(&item["content"])),
    }
}

/// A response that ran into a limit on its length is an answer: agents deal with that themselves.
fn incomplete(response: &Value) -> Seen {
    let reason = response["incomplete_details"]["reason"].as_str().unwrap_or("it gave no reason");
    if LENGTH_LIMITS.contains(&reason) { Seen::Answered } else { Seen::Failed(Failure::cut_short(reason)) }
}

fn with_facts(response: &Value, end: Seen) -> Vec<Seen> {
    let model = heading(response).model.map(Seen::Model);
    [model, Seen::id_of(response), metering(response).map(Seen::Usage), Some(end)].into_iter().flatten().collect()
}

fn heading(response: &Value) -> Heading {
    let mut heading = Heading::default();
    heading.note(response);
    heading
}

fn metering(response: &Value) -> Option<Metering> {
    heading(response).openai_metering(&response["usage"], &NAMES)
}
