//! Reads a wake's `events.jsonl`, which is Codex's `exec --json` stream and may hold anything, in bounded memory.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::Wake;

/// Codex itself keeps about 1 MiB of a command's output.
const MAX_LINE_BYTES: u64 = 4 << 20;

const SUMMARY_COMMANDS: usize = 20;
const COMMAND_CHARS: usize = 200;
const MESSAGE_CHARS: usize = 1000;
const ERROR_CHARS: usize = 500;
const ID_CHARS: usize = 100;

#[derive(Debug, PartialEq)]
pub enum CodexEvent {
    ThreadStarted(String),
    Message(String),
    Reasoning(String),
    ToolStarted(Tool),
    ToolEnded(Tool),
    /// Codex went on in spite of it.
    Warning(String),
    /// Also precedes a retry that works, so only the last event tells how a wake ended.
    Error(String),
    TurnFailed(String),
    /// A line that is too long, or is not an event.
    Unreadable {
        bytes: u64,
    },
    Other,
}

#[derive(Debug, PartialEq)]
pub struct Tool {
    pub id: String,
    /// Codex's name for the item, such as `command_execution` or `file_change`.
    pub kind: String,
    pub input: String,
    pub output: String,
    pub exit_code: Option<i64>,
}

impl Tool {
    pub fn is_command(&self) -> bool {
        self.kind == "command_execution"
    }
}

/// Yields `None` at the end of the file, and more events once it has grown. A line counts when its end is there.
pub struct CodexEvents<R = fs_err::File> {
    reader: BufReader<R>,
    line: Vec<u8>,
    /// Of the present line, the part that was too long to keep.
    dropped: u64,
}

impl CodexEvents {
    pub fn open(path: &Path) -> io::Result<Self> {
        fs_err::File::open(path).map(Self::new)
    }

    /// As much as can be read. A wake that never started has no file.
    pub(super) fn readable(path: &Path) -> impl Iterator<Item = CodexEvent> + use<> {
        Self::open(path).into_iter().flatten().map_while(Result::ok)
    }
}

impl<R: Read> CodexEvents<R> {
    fn new(source: R) -> Self {
        Self { reader: BufReader::with_capacity(64 << 10, source), line: Vec::new(), dropped: 0 }
    }

    fn read(&mut self) -> io::Result<Option<CodexEvent>> {
        while !self.line.ends_with(b"\n") {
            if self.line.len() as u64 == MAX_LINE_BYTES {
                self.dropped += MAX_LINE_BYTES;
                self.line.clear();
            }
            let room = MAX_LINE_BYTES - self.line.len() as u64;
            if self.reader.by_ref().take(room).read_until(b'\n', &mut self.line)? == 0 {
                return Ok(None);
            }
        }
        let (line, dropped) = (std::mem::take(&mut self.line), std::mem::take(&mut self.dropped));
        let parsed = (dropped == 0).then(|| serde_json::from_str::<Line>(&String::from_utf8_lossy(&line)).ok());
        Ok(Some(parsed.flatten().map_or(CodexEvent::Unreadable { bytes: dropped + line.len() as u64 }, Line::event)))
    }
}

impl<R: Read> Iterator for CodexEvents<R> {
    type Item = io::Result<CodexEvent>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

#[derive(Deserialize)]
struct Line {
    r#type: String,
    #[serde(flatten)]
    rest: Value,
}

impl Line {
    fn event(self) -> CodexEvent {
        let item = &self.rest["item"];
        match (self.r#type.as_str(), item["type"].as_str().unwrap_or_default()) {
            ("thread.started", _) => CodexEvent::ThreadStarted(head(&text(&self.rest["thread_id"]), ID_CHARS)),
            ("error", _) => CodexEvent::Error(text(&self.rest["message"])),
            ("turn.failed", _) => CodexEvent::TurnFailed(text(&self.rest["error"]["message"])),
            ("item.completed", "agent_message") => CodexEvent::Message(text(&item["text"])),
            ("item.completed", "reasoning") => CodexEvent::Reasoning(text(&item["text"])),
            ("item.completed", "error") => CodexEvent::Warning(text(&item["message"])),
            ("item.started", _) => tool(item).map_or(CodexEvent::Other, CodexEvent::ToolStarted),
            ("item.completed", _) => tool(item).map_or(CodexEvent::Other, CodexEvent::ToolEnded),
            _ => CodexEvent::Other,
        }
    }
}

fn tool(item: &Value) -> Option<Tool> {
    let kind = item["type"].as_str()?;
    let (input, output) = match kind {
        "command_execution" => (text(&item["command"]), text(&item["aggregated_output"])),
        "file_change" => {
            let changes = item["changes"].as_array().into_iter().flatten();
            let changes = changes.map(|change| format!("{} {}", text(&change["kind"]), text(&change["path"])));
            (Vec::from_iter(changes).join(", "), text(&item["status"]))
        }
        "mcp_tool_call" => (
            format!("{}.{} {}", text(&item["server"]), text(&item["tool"]), text(&item["arguments"])),
            text(&item["result"]) + &text(&item["error"]),
        ),
        "web_search" => (text(&item["query"]), String::new()),
        _ => return None,
    };
    let id = head(&text(&item["id"]), ID_CHARS);
    Some(Tool { id, kind: kind.to_owned(), input, output, exit_code: item["exit_code"].as_i64() })
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn head(text: &str, chars: usize) -> String {
    text.chars().take(chars).collect()
}

/// As much of an error's end as a record keeps.
pub fn tail(text: &str) -> String {
    text.chars().skip(text.chars().count().saturating_sub(ERROR_CHARS)).collect()
}

/// The whole text of the agent's last message.
pub fn last_message(events_path: &Path) -> Option<String> {
    let messages = CodexEvents::readable(events_path).filter_map(|event| match event {
        CodexEvent::Message(message) => Some(message),
        _ => None,
    });
    messages.last()
}

/// Fills in what the stream says of a wake. It is for people to read, and decides nothing.
pub fn summarize_wake(events_path: &Path, wake: &mut Wake) {
    summarize(CodexEvents::readable(events_path), wake);
}

fn summarize(events: impl Iterator<Item = CodexEvent>, wake: &mut Wake) {
    let mut commands = Vec::<(String, String)>::new();
    let mut error = None;
    for event in events.filter(|event| !matches!(event, CodexEvent::Unreadable { .. })) {
        error = None;
        match event {
            CodexEvent::ThreadStarted(id) => drop(wake.thread_id.get_or_insert(id)),
            CodexEvent::Message(message) => wake.last_message = Some(head(&message, MESSAGE_CHARS)),
            CodexEvent::Error(message) | CodexEvent::TurnFailed(message) => error = Some(tail(&message)),
            CodexEvent::ToolStarted(tool) | CodexEvent::ToolEnded(tool)
                if tool.is_command()
                    && commands.len() < SUMMARY_COMMANDS
                    && !commands.iter().any(|(id, _)| *id == tool.id) =>
            {
                commands.push((tool.id, head(&tool.input, COMMAND_CHARS)));
            }
            _ => {}
        }
    }
    wake.commands = commands.into_iter().map(|(_, command)| command).collect();
    wake.error = error.or(wake.error.take());
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    fn summary(lines: &[Value]) -> Wake {
        let stream: String = lines.iter().map(|line| format!("{line}\n")).collect();
        let mut wake = Wake::default();
        summarize(CodexEvents::new(stream.as_bytes()).map(Result::unwrap), &mut wake);
        wake
    }

    #[test]
    fn only_a_failure_at_the_end_is_the_wakes_error() {
        let retry = json!({"type": "error", "message": "Reconnecting... 1/5"});
        let failed = json!({"type": "turn.failed", "error": {"message": format!("{}quota", "é".repeat(600))}});
        assert_eq!(summary(&[retry.clone(), json!({"type": "turn.completed"})]).error, None);
        assert_eq!(summary(std::slice::from_ref(&retry)).error.unwrap(), "Reconnecting... 1/5");
        assert_eq!(summary(&[retry, failed]).error.unwrap(), format!("{}quota", "é".repeat(495)));
    }

    #[test]
    fn a_summary_is_short_and_lists_each_command_once() {
        let mut lines = vec![json!({"type": "thread.started", "thread_id": "t1"})];
        for number in 0..30 {
            let command = format!("{number} {}", "ü".repeat(300));
            let item = json!({"id": format!("item_{number}"), "type": "command_execution", "command": command});
            lines.extend(["item.started", "item.completed"].map(|kind| json!({"type": kind, "item": item})));
        }
        lines.push(json!({"type": "item.completed", "item": {"type": "agent_message", "text": "ß".repeat(2000)}}));
        let wake = summary(&lines);
        assert_eq!(wake.thread_id.unwrap(), "t1");
        assert_eq!(wake.commands.len(), 20);
        assert_eq!(wake.commands[19], format!("19 {}", "ü".repeat(197)));
        assert_eq!(wake.last_message.unwrap(), "ß".repeat(1000));
    }

    #[test]
    fn damaged_lines_cost_only_themselves() {
        let huge = io::repeat(b'x').take(20 << 20);
        // The end of the long line is an event by itself, and must not pass for one.
        let rest = b"{\"type\":\"turn.started\"}\n[1]\n{\"type\":\"error\",\"message\":\"a\xffb\"}\n{\"type\":\"err";
        let mut events = CodexEvents::new(huge.chain(&rest[..]));
        let wanted = [
            CodexEvent::Unreadable { bytes: (20 << 20) + 24 },
            CodexEvent::Unreadable { bytes: 4 },
            CodexEvent::Error("a\u{fffd}b".into()),
        ];
        assert_eq!(Vec::from_iter(events.by_ref().map(Result::unwrap)), wanted);
    }

    #[test]
    fn a_growing_file_gives_the_same_events_however_it_is_cut() {
        let line = |number| format!("{}\n", json!({"type": "error", "message": format!("né {number}")}));
        let stream: String = (0..50).map(line).collect();
        for seed in 0..20 {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            let mut events = CodexEvents::open(file.path()).unwrap();
            let mut seen = Vec::new();
            for chunk in stream.as_bytes().chunks(fastrand::Rng::with_seed(seed).usize(1..90)) {
                file.write_all(chunk).unwrap();
                seen.extend(events.by_ref().map(Result::unwrap));
            }
            assert_eq!(seen, Vec::from_iter((0..50).map(|number| CodexEvent::Error(format!("né {number}")))));
        }
    }
}
