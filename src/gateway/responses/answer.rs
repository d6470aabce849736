//! Reads a response as it passes by, for its tool calls, its usage and how it ends.

use serde_json::Value;

use crate::gateway::failure::Failure;
use crate::gateway::wire::{AnswerReader, Seen};
use crate::record::Usage;

/// The closing event repeats the whole output, so this is far above one delta.
const MAX_EVENT_BYTES: usize = 32 << 20;

pub struct Reader {
    /// Whether server-sent events were asked for, as opposed to one JSON document.
    streaming: bool,
    line: Vec<u8>,
    data: Vec<u8>,
    /// The body, for as long as nothing in it has been an event.
    document: Option<Vec<u8>>,
    delta_bytes: usize,
    item_bytes: usize,
}

impl Reader {
    pub fn new(streaming: bool) -> Self {
        let (line, data, document) = (Vec::new(), Vec::new(), Some(Vec::new()));
        Self { streaming, line, data, document, delta_bytes: 0, item_bytes: 0 }
    }

    fn end_line(&mut self) -> Vec<Seen> {
        let line = std::mem::take(&mut self.line);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
            self.document = None;
        }
        if line.trim_ascii().is_empty() { self.end_event() } else { Vec::new() }
    }

    fn end_event(&mut self) -> Vec<Seen> {
        let data = std::mem::take(&mut self.data);
        let event = parse(&data);
        let response = &event["response"];
        match event["type"].as_str().unwrap_or_default() {
            "response.output_item.done" => {
                self.item_bytes += event["item"].to_string().len();
                let is_call = event["item"]["type"].as_str().is_some_and(|kind| kind.ends_with("_call"));
                [self.output()].into_iter().chain(is_call.then_some(Seen::ToolCall)).collect()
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

    /// An item repeats its deltas, and not every provider sends both.
    fn output(&self) -> Seen {
        Seen::Output(self.delta_bytes.max(self.item_bytes))
    }

    /// A response that says it is complete is an answer only if the model produced something.
    fn ending(&self, response: &Value) -> Vec<Seen> {
        let has_output = self.item_bytes > 0
            || response["output"].as_array().is_some_and(|items| !items.is_empty())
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

impl AnswerReader for Reader {
    fn push(&mut self, chunk: &[u8]) -> Result<Vec<Seen>, Failure> {
        let mut seen = Vec::new();
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            let held = self.document.as_ref().map_or(self.line.len() + self.data.len(), Vec::len);
            if held + piece.len() > MAX_EVENT_BYTES {
                return Err(Failure::outage(&format!("an event is larger than {} MiB", MAX_EVENT_BYTES >> 20)));
            }
            self.document.iter_mut().for_each(|document| document.extend_from_slice(piece));
            if self.streaming {
                self.line.extend_from_slice(piece);
                seen.extend(piece.ends_with(b"\n").then(|| self.end_line()).into_iter().flatten());
            }
        }
        Ok(seen)
    }

    /// What a body says that was not a stream. An event that lacks its blank line is dropped, as Codex drops it.
    fn finish(&self) -> Vec<Seen> {
        let Some(body) = self.document.as_ref().filter(|body| !body.trim_ascii().is_empty()) else { return Vec::new() };
        let document = parse(body);
        if !document.is_object() {
            let start = String::from_utf8_lossy(&body[..body.len().min(1000)]);
            return vec![Seen::Failed(Failure::outage(&format!("HTTP 200, and no answer: {start}")))];
        }
        let mut seen = self.ending(&document);
        if seen.last() == Some(&Seen::Answered) {
            seen.insert(0, Seen::Output(body.len()));
            if self.streaming {
                seen.pop();
                seen.push(Seen::Failed(Failure::outage("the provider answered without the stream that was asked for")));
            }
        }
        seen
    }
}

fn parse(data: &[u8]) -> Value {
    serde_json::from_slice(data).unwrap_or_default()
}

fn cut_short(response: &Value) -> Seen {
    Seen::Failed(Failure::cut_short(response["incomplete_details"]["reason"].as_str().unwrap_or("it gave no reason")))
}

fn with_facts(response: &Value, end: Seen) -> Vec<Seen> {
    let model = response["model"].as_str().map(|name| Seen::Model(format!("{name:.200}")));
    [model, usage(response).map(Seen::Usage), Some(end)].into_iter().flatten().collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cut_and_line_ending_reads_the_same() {
        let stream = concat!(
            ": comment\n\nevent: x\ndata: {\"type\":\"response.output_item.added\",\"item\":{\"type\":\"function_call\"}}\n\n",
            "data:{\"type\":\"response.output_item.done\",\"item\":{\"type\":\"function_call\"}}\n\n",
            "data: {\"type\":\"response.output_item.done\",\"item\":{\"type\":\"message\"}}\n\n",
            "data: {\"type\":\"response.completed\",\ndata: \"response\":{\"usage\":{\"input_tokens\":3,\"output_tokens\":0}}}\n\n",
            "data: [DONE]\n\n",
        );
        for stream in [stream.to_owned(), stream.replace('\n', "\r\n")] {
            for size in 1..stream.len() {
                let mut reader = Reader::new(true);
                let seen: Vec<_> = stream.as_bytes().chunks(size).flat_map(|c| reader.push(c).unwrap()).collect();
                let usage = Usage { input_tokens: 3, ..Usage::default() };
                let [none, call, both] = [0, 24, 42].map(Seen::Output);
                assert_eq!(seen, [none, call, Seen::ToolCall, both, Seen::Usage(usage), Seen::Answered]);
            }
        }
    }

    #[test]
    fn an_endless_event_is_cut_off() {
        let mut reader = Reader::new(true);
        let line = [b"data: ".as_slice(), &[b'x'; 1 << 20], b"\n"].concat();
        assert!((0..=MAX_EVENT_BYTES >> 20).any(|_| reader.push(&line).is_err()));
    }
}
