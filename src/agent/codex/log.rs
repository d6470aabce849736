//! Codex's `exec --json` stream.

use serde::Deserialize;
use serde_json::Value;

use crate::agent::transcript::{LogEvent, Tool};
use crate::record::head;

const ID_CHARS: usize = 100;

pub fn read_event(line: &str) -> Option<LogEvent> {
    serde_json::from_str(line).ok().map(Line::event)
}

#[derive(Deserialize)]
struct Line {
    r#type: String,
    #[serde(flatten)]
    rest: Value,
}

impl Line {
    fn event(self) -> LogEvent {
        let item = &self.rest["item"];
        match (self.r#type.as_str(), item["type"].as_str().unwrap_or_default()) {
            ("thread.started", _) => LogEvent::ThreadStarted(head(&text(&self.rest["thread_id"]), ID_CHARS)),
            ("error", _) => LogEvent::Error(text(&self.rest["message"])),
            ("turn.failed", _) => LogEvent::TurnFailed(text(&self.rest["error"]["message"])),
            ("item.completed", "agent_message") => LogEvent::Message(text(&item["text"])),
            ("item.completed", "reasoning") => LogEvent::Reasoning(text(&item["text"])),
            ("item.completed", "error") => LogEvent::Warning(text(&item["message"])),
            ("item.started", _) => tool(item).map_or(LogEvent::Other, LogEvent::ToolStarted),
            ("item.completed", _) => tool(item).map_or(LogEvent::Other, LogEvent::ToolEnded),
            _ => LogEvent::Other,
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
    Some(Tool {
        id,
        kind: kind.to_owned(),
        is_command: kind == "command_execution",
        input,
        output,
        exit_code: item["exit_code"].as_i64(),
    })
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
