//! The `events.jsonl` of an agent whose own log we do not read. It is written from what the gateway and the bridge see.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::transcript::{LogEvent, Tool};
use crate::error::Result;
use crate::gateway::{Said, command_in};
use crate::record::LogFile;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Thread {
        id: String,
        /// The wake whose `State` this one's changes are to.
        #[serde(skip_serializing_if = "Option::is_none")]
        after: Option<String>,
    },
    Message {
        text: String,
    },
    Reasoning {
        text: String,
    },
    ToolStarted(Tool),
    ToolEnded(Tool),
    Error {
        message: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        traceback: Option<String>,
    },
    ShellEnded,
    /// A change to what the agent needs to go on with its conversation. Only it knows what that means.
    State {
        change: Value,
    },
}

impl Event {
    pub fn line(&self) -> Vec<u8> {
        (serde_json::json!(self).to_string() + "\n").into_bytes()
    }
}

pub fn read_event(line: &str) -> Option<LogEvent> {
    Some(match serde_json::from_str(line).ok()? {
        Event::Thread { id, .. } => LogEvent::ThreadStarted(id),
        Event::Message { text } => LogEvent::Message(text),
        Event::Reasoning { text } => LogEvent::Reasoning(text),
        Event::ToolStarted(tool) => LogEvent::ToolStarted(tool),
        Event::ToolEnded(tool) => LogEvent::ToolEnded(tool),
        Event::Error { message, .. } => LogEvent::Error(message),
        Event::ShellEnded => LogEvent::Warning("the agent's shell has ended".to_owned()),
        Event::State { .. } => LogEvent::Other,
    })
}

/// Turns what the gateway sees into events.
#[derive(Default)]
pub struct Transcriber {
    open_calls: HashMap<String, Tool>,
}

impl Transcriber {
    pub fn write(&mut self, said: Said, events: &mut LogFile) -> Result<()> {
        self.event(said).map_or(Ok(()), |event| events.append(&event.line()))
    }

    fn event(&mut self, said: Said) -> Option<Event> {
        Some(match said {
            Said::Text(text) => Event::Message { text },
            Said::Reasoning(text) => Event::Reasoning { text },
            Said::Call { id, name, arguments } => {
                let command = serde_json::from_str::<Value>(&arguments).ok();
                let command = command.and_then(|arguments| command_in(&arguments).map(str::to_owned));
                let is_command = command.is_some();
                let input = command.unwrap_or(arguments);
                let tool = Tool { id: id.clone(), kind: name, is_command, input, ..Tool::default() };
                self.open_calls.insert(id, tool.clone());
                Event::ToolStarted(tool)
            }
            Said::Result { id, output } => Event::ToolEnded(Tool { output, ..self.open_calls.remove(&id)? }),
            _ => return None,
        })
    }
}
