//! A step of Harbor's Agent Trajectory Interchange Format.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::gateway::command_in;
use crate::record::{Spend, Time};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    pub step_id: usize,
    pub source: Source,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<String>,
    #[serde(deserialize_with = "text")]
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "text")]
    pub reasoning_content: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_name: Option<String>,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub reasoning_effort: Value,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "list")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observation: Option<Observation>,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub metrics: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_copied_context: Option<bool>,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub extra: Value,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    System,
    User,
    #[default]
    Agent,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ToolCall {
    pub tool_call_id: String,
    pub function_name: String,
    pub arguments: Value,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Observation {
    pub results: Vec<ToolResult>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolResult {
    pub source_call_id: Option<String>,
    #[serde(deserialize_with = "text")]
    pub content: String,
}

impl Step {
    pub(super) fn new(source: Source, at: Time, message: String) -> Self {
        Self { source, timestamp: Some(at.to_rfc3339()), message, ..Self::default() }
    }

    pub fn time(&self) -> Option<Time> {
        let text = self.timestamp.as_ref()?;
        text.parse().or_else(|_| format!("{text}Z").parse()).ok()
    }

    pub fn results(&self) -> &[ToolResult] {
        self.observation.as_ref().map_or(&[], |observation| &observation.results)
    }

    pub fn is_compaction(&self) -> bool {
        self.extra["context_management"]["type"] == "compaction"
    }

    pub(super) fn add_result(&mut self, id: String, content: String) {
        self.observation.get_or_insert_default().results.push(ToolResult { source_call_id: Some(id), content });
    }

    pub(super) fn set_spend(&mut self, Spend { usage, cost_usd, unmetered }: Spend) {
        self.metrics = json!({
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "cached_tokens": usage.cached_tokens,
            "cost_usd": cost_usd,
            "extra": {"cache_write_tokens": usage.cache_write_tokens, "reasoning_tokens": usage.reasoning_tokens},
        });
        if unmetered.requests > 0 {
            self.metrics["extra"]["unmetered"] = json!(unmetered);
        }
    }
}

impl ToolCall {
    /// ATIF takes only an object for `arguments`.
    pub(super) fn new(id: String, name: String, arguments: String) -> Self {
        let object = serde_json::from_str(&arguments).ok().filter(Value::is_object);
        Self { tool_call_id: id, function_name: name, arguments: object.unwrap_or_else(|| json!({"input": arguments})) }
    }

    /// Of a tool that runs shell code.
    pub fn command(&self) -> Option<&str> {
        command_in(&self.arguments).or(self.arguments["keystrokes"].as_str())
    }

    /// Its arguments, as people read them.
    pub fn input(&self) -> String {
        let line = |(key, value): (&String, &Value)| match value {
            Value::String(text) if key == "input" => text.clone(),
            Value::String(text) => format!("{key}: {text}"),
            other => format!("{key}: {other}"),
        };
        let all = || Vec::from_iter(self.arguments.as_object().into_iter().flatten().map(line)).join("\n");
        self.command().map_or_else(all, str::to_owned)
    }
}

/// A string, null, or a list of parts.
fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(crate::gateway::text_of(&Value::deserialize(deserializer)?))
}

fn list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<ToolCall>, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
