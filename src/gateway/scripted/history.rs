//! A request's conversation, the same for all three formats.

use serde_json::Value;

use crate::gateway::json::items;
use crate::gateway::wire::text_of;

/// Claude Code puts this into the conversation as if the user had written it.
const REMINDER: &str = "<system-reminder>";

#[derive(Debug, PartialEq)]
pub enum Turn {
    Prompt(String),
    Answer(String),
    ToolResult(String),
}

pub struct History {
    pub turns: Vec<Turn>,
    /// The name of the tool that runs shell code, as Claude Code and mini-swe-agent have one.
    pub shell_tool: Option<String>,
}

impl History {
    pub fn of(request: &Value) -> Self {
        let mut turns = Vec::new();
        // The model keeps nothing, so an answer's ID holds what it has to remember of that answer.
        if let Some((_, memo)) = request["previous_response_id"].as_str().and_then(|id| id.split_once('.')) {
            turns.push(Turn::Answer(memo.to_owned()));
        }
        if let Some(text) = request["input"].as_str() {
            turns.push(Turn::Prompt(text.to_owned()));
        }
        turns.extend(items(&request["input"]).iter().chain(items(&request["messages"])).flat_map(turns_of));

        let names = items(&request["tools"]).iter().map(|tool| text_of(&tool.get("function").unwrap_or(tool)["name"]));
        Self { turns, shell_tool: names.into_iter().find(|name| name.eq_ignore_ascii_case("bash")) }
    }

    pub fn prompts(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.turns.iter().filter_map(|turn| if let Turn::Prompt(text) = turn { Some(text.as_str()) } else { None })
    }

    pub fn last_answer(&self) -> Option<&str> {
        self.turns.iter().rev().find_map(|turn| if let Turn::Answer(text) = turn { Some(text.as_str()) } else { None })
    }
}

fn turns_of(message: &Value) -> Vec<Turn> {
    let content = &message["content"];
    match message["role"].as_str() {
        Some("assistant") => vec![Turn::Answer(text_of(content))],
        Some("tool") => vec![Turn::ToolResult(text_of(content))],
        Some("user") if content.is_array() => items(content).iter().filter_map(turn_of_part).collect(),
        Some("user") => vec![Turn::Prompt(text_of(content))],
        None if message["type"] == "function_call_output" => vec![Turn::ToolResult(text_of(&message["output"]))],
        _ => Vec::new(),
    }
}

fn turn_of_part(part: &Value) -> Option<Turn> {
    if part["type"] == "tool_result" {
        return Some(Turn::ToolResult(text_of(&part["content"])));
    }
    part["text"].as_str().filter(|text| !text.starts_with(REMINDER)).map(|text| Turn::Prompt(text.to_owned()))
}
