//! Reads a response as it passes by, for its tool calls, its usage and how it ends.

use serde_json::Value;

use super::failure::Failure;
use crate::record::Usage;

/// The closing event repeats the whole output, so this is far above one delta.
pub const MAX_EVENT_BYTES: usize = 32 << 20;

#[derive(Debug, PartialEq)]
pub enum Seen {
    ToolCall,
    Usage(Usage),
    Answered,
    Failed(Failure),
}

pub struct Reader {
    /// Server-sent events, as opposed to one JSON document.
    streaming: bool,
    line: Vec<u8>,
    data: Vec<u8>,
}

impl Reader {
    pub fn new(streaming: bool) -> Self {
        Self { streaming, line: Vec::new(), data: Vec::new() }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<Vec<Seen>, Failure> {
        let mut seen = Vec::new();
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            if self.line.len() + self.data.len() + piece.len() > MAX_EVENT_BYTES {
                return Err(Failure::outage(&format!("an event is larger than {} MiB", MAX_EVENT_BYTES >> 20)));
            }
            self.line.extend_from_slice(piece);
            if self.streaming && piece.ends_with(b"\n") {
                if let Some(data) = self.line.strip_prefix(b"data:") {
                    self.data.extend_from_slice(data);
                } else if self.line.trim_ascii().is_empty() {
                    seen.extend(event(&parse(&std::mem::take(&mut self.data))));
                }
                self.line.clear();
            }
        }
        Ok(seen)
    }

    /// An event that lacks its blank line is dropped, as Codex drops it.
    pub fn finish(self) -> Vec<Seen> {
        let document = if self.streaming { Value::Null } else { parse(&self.line) };
        match &document["error"] {
            _ if !document.is_object() => Vec::new(),
            Value::Null => ending(&document, Seen::Answered),
            error => ending(&document, Seen::Failed(Failure::of_event(error))),
        }
    }
}

fn parse(data: &[u8]) -> Value {
    serde_json::from_slice(data).unwrap_or_default()
}

fn event(event: &Value) -> Vec<Seen> {
    let response = &event["response"];
    match event["type"].as_str().unwrap_or_default() {
        "response.output_item.done" if event["item"]["type"].as_str().is_some_and(|kind| kind.ends_with("_call")) => {
            vec![Seen::ToolCall]
        }
        // An incomplete response hit a limit of the model's, which is no fault of the provider.
        "response.completed" | "response.incomplete" => ending(response, Seen::Answered),
        "response.failed" => ending(response, Seen::Failed(Failure::of_event(&response["error"]))),
        "error" => vec![Seen::Failed(Failure::of_event(event.get("error").unwrap_or(event)))],
        _ => Vec::new(),
    }
}

fn ending(response: &Value, end: Seen) -> Vec<Seen> {
    let usage = &response["usage"];
    if !usage.is_object() {
        return vec![end];
    }
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let usage = Usage {
        input_tokens: count(&usage["input_tokens"]),
        cached_tokens: count(&usage["input_tokens_details"]["cached_tokens"]),
        output_tokens: count(&usage["output_tokens"]),
        reasoning_tokens: count(&usage["output_tokens_details"]["reasoning_tokens"]),
    };
    vec![Seen::Usage(usage), end]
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
            "data: {\"type\":\"response.completed\",\ndata: \"response\":{\"usage\":{\"input_tokens\":3}}}\n\n",
            "data: [DONE]\n\n",
        );
        for stream in [stream.to_owned(), stream.replace('\n', "\r\n")] {
            for size in 1..stream.len() {
                let mut reader = Reader::new(true);
                let seen: Vec<_> = stream.as_bytes().chunks(size).flat_map(|c| reader.push(c).unwrap()).collect();
                let usage = Usage { input_tokens: 3, ..Usage::default() };
                assert_eq!(seen, [Seen::ToolCall, Seen::Usage(usage), Seen::Answered]);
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
