//! Reads a wake's `events.jsonl`, which an agent wrote and which may hold anything, in bounded memory.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::record::{Wake, head, tail};

pub const FILE: &str = "events.jsonl";
/// Beside it.
pub const PROMPT_FILE: &str = "prompt.txt";

/// Codex keeps about 1 MiB of a command's output.
const MAX_LINE_BYTES: u64 = 4 << 20;

const SUMMARY_COMMANDS: usize = 20;
const COMMAND_CHARS: usize = 200;
const MESSAGE_CHARS: usize = 1000;

/// Reads one line. `None` for one that is not an event.
pub type LogFormat = fn(&str) -> Option<LogEvent>;

#[derive(Debug, PartialEq)]
pub enum LogEvent {
    ThreadStarted(String),
    Message(String),
    Reasoning(String),
    ToolStarted(Tool),
    ToolEnded(Tool),
    /// The agent went on in spite of it.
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tool {
    pub id: String,
    /// The agent's name for it, such as `command_execution` or `file_change`.
    pub kind: String,
    /// Whether `input` is a command for a shell.
    pub is_command: bool,
    pub input: String,
    pub output: String,
    pub exit_code: Option<i64>,
}

/// Yields `None` at the end of the file, and more events once it has grown. A line counts when its end is there.
pub struct LogReader<R = fs_err::File> {
    reader: BufReader<R>,
    format: LogFormat,
    line: Vec<u8>,
    /// Of the present line, the part that was too long to keep.
    dropped: u64,
}

impl LogReader {
    pub fn open(path: &Path, format: LogFormat) -> io::Result<Self> {
        Ok(Self::new(fs_err::File::open(path)?, format))
    }

    /// As much as can be read. A wake that never started has no file.
    pub(super) fn readable(wake_folder: &Path, format: LogFormat) -> impl Iterator<Item = LogEvent> + use<> {
        Self::open(&wake_folder.join(FILE), format).into_iter().flatten().map_while(Result::ok)
    }
}

impl<R: Read> LogReader<R> {
    fn new(source: R, format: LogFormat) -> Self {
        Self { reader: BufReader::with_capacity(64 << 10, source), format, line: Vec::new(), dropped: 0 }
    }

    fn read(&mut self) -> io::Result<Option<LogEvent>> {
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
        let line = std::mem::take(&mut self.line);
        let dropped = std::mem::take(&mut self.dropped);
        let event = if dropped == 0 { (self.format)(&String::from_utf8_lossy(&line)) } else { None };
        Ok(Some(event.unwrap_or(LogEvent::Unreadable { bytes: dropped + line.len() as u64 })))
    }
}

impl<R: Read> Iterator for LogReader<R> {
    type Item = io::Result<LogEvent>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

/// The whole text of the last message in a wake's folder.
pub fn last_message(wake_folder: &Path, format: LogFormat) -> Option<String> {
    let messages = LogReader::readable(wake_folder, format).filter_map(|event| match event {
        LogEvent::Message(message) => Some(message),
        _ => None,
    });
    messages.last()
}

/// The starts of the last `count` commands in a wake's folder.
pub fn last_commands(wake_folder: &Path, format: LogFormat, count: usize) -> Vec<String> {
    let mut commands = Vec::<(String, String)>::new();
    for event in LogReader::readable(wake_folder, format) {
        if let LogEvent::ToolStarted(tool) | LogEvent::ToolEnded(tool) = event
            && tool.is_command
            && commands.iter().all(|(id, _)| *id != tool.id)
        {
            commands.push((tool.id, head(&tool.input, COMMAND_CHARS)));
            commands.drain(..commands.len().saturating_sub(count));
        }
    }
    commands.into_iter().map(|(_, command)| command).collect()
}

/// Fills in what the log in its folder says of a wake. It is for people to read, and decides nothing.
pub fn summarize(wake_folder: &Path, format: LogFormat, wake: &mut Wake) {
    summarize_events(LogReader::readable(wake_folder, format), wake);
}

fn summarize_events(events: impl Iterator<Item = LogEvent>, wake: &mut Wake) {
    let mut commands = Vec::<(String, String)>::new();
    let mut error = None;
    for event in events.filter(|event| !matches!(event, LogEvent::Unreadable { .. })) {
        error = None;
        match event {
            LogEvent::ThreadStarted(id) if wake.thread_id.is_none() => wake.thread_id = Some(id),
            LogEvent::Message(message) => wake.last_message = Some(head(&message, MESSAGE_CHARS)),
            LogEvent::Error(message) | LogEvent::TurnFailed(message) => error = Some(tail(&message)),
            LogEvent::ToolStarted(tool) | LogEvent::ToolEnded(tool)
                if tool.is_command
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

    use serde_json::{Value, json};

    use super::*;
    use crate::agent::codex::read_event;

    fn summary(lines: &[Value]) -> Wake {
        let stream: String = lines.iter().map(|line| format!("{line}\n")).collect();
        let mut wake = Wake::default();
        summarize_events(LogReader::new(stream.as_bytes(), read_event).map(Result::unwrap), &mut wake);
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
        let mut events = LogReader::new(huge.chain(&rest[..]), read_event);
        let wanted = [
            LogEvent::Unreadable { bytes: (20 << 20) + 24 },
            LogEvent::Unreadable { bytes: 4 },
            LogEvent::Error("a\u{fffd}b".into()),
        ];
        assert_eq!(Vec::from_iter(events.by_ref().map(Result::unwrap)), wanted);
    }

    #[test]
    fn a_growing_file_gives_the_same_events_however_it_is_cut() {
        let line = |number| format!("{}\n", json!({"type": "error", "message": format!("né {number}")}));
        let stream: String = (0..50).map(line).collect();
        for seed in 0..20 {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            let mut events = LogReader::open(file.path(), read_event).unwrap();
            let mut seen = Vec::new();
            for chunk in stream.as_bytes().chunks(fastrand::Rng::with_seed(seed).usize(1..90)) {
                file.write_all(chunk).unwrap();
                seen.extend(events.by_ref().map(Result::unwrap));
            }
            assert_eq!(seen, Vec::from_iter((0..50).map(|number| LogEvent::Error(format!("né {number}")))));
        }
    }
}
