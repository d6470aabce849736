//! The steps of a wake that has no recorded call, from its own files.

use std::io::Read;
use std::path::Path;

use serde_json::json;

use super::atif::{Step, ToolCall};
use crate::agent::transcript::{LogEvent, LogFormat, LogReader, PROMPT_FILE, Tool};

const MAX_PROMPT_BYTES: u64 = 1 << 20;
/// A program may print without end.
const MAX_LOG_BYTES: usize = 8 << 20;
const BYTES_OF_A_STEP: usize = 1 << 10;

pub fn prompt_of_wake(wake_folder: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = fs_err::File::open(wake_folder.join(PROMPT_FILE))
        .and_then(|it| it.take(MAX_PROMPT_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into()
}

pub fn actions(wake_folder: &Path, format: LogFormat) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    let mut bytes = 0;
    for event in LogReader::readable(wake_folder, format) {
        if bytes + steps.len() * BYTES_OF_A_STEP > MAX_LOG_BYTES {
            steps.push(Step { message: "[the rest is in the wake's events.jsonl]".into(), ..Step::default() });
            break;
        }
        match event {
            LogEvent::Message(message) => {
                bytes += message.len();
                steps.push(Step { message, ..Step::default() });
            }
            LogEvent::Reasoning(reasoning_content) => {
                bytes += reasoning_content.len();
                steps.push(Step { reasoning_content, ..Step::default() });
            }
            LogEvent::ToolStarted(tool) => {
                bytes += tool.input.len();
                steps.push(call(&tool));
            }
            LogEvent::ToolEnded(tool) => {
                bytes += tool.input.len() + tool.output.len();
                let is_open = |step: &Step| {
                    step.observation.is_none() && step.tool_calls.iter().any(|it| it.tool_call_id == tool.id)
                };
                let mut step = steps.iter().rposition(is_open).map_or_else(|| call(&tool), |index| steps.remove(index));
                step.add_result(tool.id, tool.output);
                steps.push(step);
            }
            _ => {}
        }
    }
    steps
}

fn call(tool: &Tool) -> Step {
    let arguments = json!({if tool.is_command { "command" } else { "input" }: tool.input});
    let call = ToolCall { tool_call_id: tool.id.clone(), function_name: tool.kind.clone(), arguments };
    Step { tool_calls: vec![call], ..Step::default() }
}
