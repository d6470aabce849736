//! `agent/trajectory.json`: all the wakes of a step as one ATIF document, streamed from their event files.

use std::collections::VecDeque;
use std::io::Read;
use std::path::Path;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::transcript::{LogEvent, LogFormat, LogReader, Tool};
use crate::error::Result;
use crate::record::{AgentInfo, Spend, StepRecord, TrialDir, Wake, WakeOutcome, write_json};

/// Harbor's viewer loads the document whole. The wakes' own files keep everything.
const MAX_TEXT_BYTES: usize = 32 << 10;
const MAX_PROMPT_BYTES: u64 = 1 << 20;
/// Calls that wait for their result. Beyond this, the oldest is written without one.
const MAX_OPEN_CALLS: usize = 64;

/// Writes nothing if no wake ran in the step.
pub fn write_trajectory(
    trial: &TrialDir,
    step: &StepRecord,
    agent: &AgentInfo,
    format: LogFormat,
    reasoning_effort: Option<&str>,
) -> Result<()> {
    let model = agent.model_info.as_ref().map(|model| model.name.as_str());
    let steps = Steps { trial, step, format, model, reasoning_effort };
    let Some((_, first)) = steps.wakes().next() else { return Ok(()) };
    let spend: Spend = steps.wakes().map(|(_, wake)| wake.spend()).sum();
    let document = Document {
        schema_version: "ATIF-v1.6",
        session_id: first.thread_id.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
        agent: json!({"name": agent.name, "version": agent.version, "model_name": model}),
        notes: "Each user step is the prompt of one wake. A wake's tokens are on its last step.",
        final_metrics: json!({
            "total_prompt_tokens": spend.usage.input_tokens,
            "total_completion_tokens": spend.usage.output_tokens,
            "total_cached_tokens": spend.usage.cached_tokens,
            "total_cost_usd": spend.cost_usd,
        }),
        steps,
    };
    let folder = trial.step(step.name.as_deref()).join("agent");
    fs_err::create_dir_all(&folder)?;
    write_json(&folder.join("trajectory.json"), &document)
}

#[derive(Serialize)]
struct Document<'a> {
    schema_version: &'static str,
    session_id: String,
    agent: Value,
    notes: &'static str,
    final_metrics: Value,
    steps: Steps<'a>,
}

struct Steps<'a> {
    trial: &'a TrialDir,
    step: &'a StepRecord,
    format: LogFormat,
    model: Option<&'a str>,
    reasoning_effort: Option<&'a str>,
}

impl Steps<'_> {
    /// Each with the number of its phase.
    fn wakes(&self) -> impl Iterator<Item = (u32, &Wake)> {
        let all = self.step.phases.iter().flat_map(|phase| phase.wakes.iter().map(|wake| (phase.number, wake)));
        all.filter(|(_, wake)| wake.outcome != WakeOutcome::BudgetExhausted)
    }

    fn of_wake(&self, phase: u32, wake: &Wake) -> impl Iterator<Item = Value> {
        let folder = self.trial.wake(self.step.name.as_deref(), &wake.id);
        let prompt = json!({
            "source": "user",
            "timestamp": wake.span.started_at,
            "message": prompt(&folder.join("prompt.txt")).unwrap_or_default(),
            "extra": {"phase": phase, "wake": wake.id, "thread_id": wake.thread_id},
        });
        let mut actions = actions(LogReader::readable(&folder, self.format)).peekable();
        // A wake that was killed before its first event may still have used tokens.
        let silence = actions.peek().is_none().then(|| json!({"message": ""}));
        let mut actions = actions.chain(silence).peekable();
        std::iter::once(prompt).chain(std::iter::from_fn(move || {
            let mut step = actions.next()?;
            step["source"] = "agent".into();
            step["model_name"] = self.model.into();
            step["reasoning_effort"] = self.reasoning_effort.into();
            if actions.peek().is_none() {
                step["timestamp"] = json!(wake.span.finished_at);
                step["extra"] = json!({"wake_outcome": wake.outcome, "error": wake.error});
                step["metrics"] = json!({
                    "prompt_tokens": wake.usage.input_tokens,
                    "completion_tokens": wake.usage.output_tokens,
                    "cached_tokens": wake.usage.cached_tokens,
                    "cost_usd": wake.cost_usd,
                });
            }
            Some(step)
        }))
    }
}

impl Serialize for Steps<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let steps = self.wakes().flat_map(|(phase, wake)| self.of_wake(phase, wake));
        serializer.collect_seq(steps.zip(1u64..).map(|(mut step, id)| {
            step["step_id"] = id.into();
            // An agent may number its items anew in every wake.
            for pointer in ["/tool_calls/0/tool_call_id", "/observation/results/0/source_call_id"] {
                if let Some(call_id) = step.pointer_mut(pointer) {
                    *call_id = format!("call_{id}").into();
                }
            }
            step
        }))
    }
}

fn prompt(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    fs_err::File::open(path)?.take(MAX_PROMPT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// What the agent said and did, one ATIF step each. Calls that never ended come last.
fn actions(events: impl Iterator<Item = LogEvent>) -> impl Iterator<Item = Value> {
    let mut events = events.fuse();
    let mut open = VecDeque::<(String, Value)>::new();
    std::iter::from_fn(move || {
        for event in events.by_ref() {
            match event {
                LogEvent::Message(text) => return Some(json!({"message": clip(&text)})),
                LogEvent::Reasoning(text) => return Some(json!({"message": "", "reasoning_content": clip(&text)})),
                LogEvent::ToolStarted(tool) => open.push_back((tool.id.clone(), call(&tool))),
                LogEvent::ToolEnded(tool) => {
                    open.retain(|(id, _)| *id != tool.id);
                    let exit = tool.exit_code.filter(|code| *code != 0).map(|code| format!("\n[exit status {code}]"));
                    let content = clip(&tool.output) + &exit.unwrap_or_default();
                    let mut step = call(&tool);
                    step["observation"] = json!({"results": [{"source_call_id": null, "content": content}]});
                    return Some(step);
                }
                _ => {}
            }
            if open.len() > MAX_OPEN_CALLS {
                break;
            }
        }
        open.pop_front().map(|(_, step)| step)
    })
}

fn call(tool: &Tool) -> Value {
    let arguments = json!({if tool.is_command { "command" } else { "input" }: clip(&tool.input)});
    json!({"message": "", "tool_calls": [{"tool_call_id": null, "function_name": tool.kind, "arguments": arguments}]})
}

/// Keeps both ends of a long text, and says how much is missing.
fn clip(text: &str) -> String {
    if text.len() <= MAX_TEXT_BYTES {
        return text.to_owned();
    }
    let start = text.floor_char_boundary(MAX_TEXT_BYTES / 2);
    let end = text.ceil_char_boundary(text.len() - MAX_TEXT_BYTES / 2);
    format!("{}\n[{} bytes left out; see the wake's events.jsonl]\n{}", &text[..start], end - start, &text[end..])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::codex::read_event;
    use crate::record::{Phase, Usage, read_json};

    fn wake(id: &str, outcome: WakeOutcome, input_tokens: u64) -> Wake {
        Wake { id: id.into(), outcome, usage: Usage { input_tokens, ..Usage::default() }, ..Wake::default() }
    }

    fn trajectory(wakes: Vec<Wake>, files: &[(&str, String)]) -> Option<Value> {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = folder.path().join("agent/wakes").join(name);
            fs_err::create_dir_all(path.parent().unwrap()).unwrap();
            fs_err::write(path, content).unwrap();
        }
        let step = StepRecord { phases: vec![Phase { wakes, ..Phase::default() }], ..StepRecord::default() };
        write_trajectory(&TrialDir(folder.path().into()), &step, &AgentInfo::default(), read_event, None).unwrap();
        read_json(&folder.path().join("agent/trajectory.json")).unwrap()
    }

    fn command(kind: &str, id: usize, output: &str) -> String {
        let item = json!({"id": id, "type": "command_execution", "command": "make", "aggregated_output": output});
        format!("{}\n", json!({"type": kind, "item": item}))
    }

    #[test]
    fn killed_and_silent_wakes_keep_their_tokens() {
        let wakes = vec![
            wake("0001", WakeOutcome::Completed, 100),
            wake("0002", WakeOutcome::TimedOut, 20),
            wake("0003", WakeOutcome::Interrupted, 3),
        ];
        let files = [
            ("0001/prompt.txt", "Build it.".to_owned()),
            ("0001/events.jsonl", command("item.started", 0, "") + &command("item.completed", 0, &"é".repeat(99_999))),
            ("0002/events.jsonl", command("item.started", 0, "") + "{\"type\":\"item.comp"),
        ];
        let document = trajectory(wakes, &files).unwrap();
        let steps = document["steps"].as_array().unwrap();
        let column = |pointer| json!(Vec::from_iter(steps.iter().map(|step| step.pointer(pointer))));
        assert_eq!(column("/step_id"), json!([1, 2, 3, 4, 5, 6]));
        assert_eq!(column("/metrics/prompt_tokens"), json!([null, 100, null, 20, null, 3]));
        assert_eq!(column("/tool_calls/0/tool_call_id"), json!([null, "call_2", null, "call_4", null, null]));
        assert_eq!(column("/observation/results/0/source_call_id"), json!([null, "call_2", null, null, null, null]));
        assert_eq!(steps[0]["message"], "Build it.");
        assert!(steps[1]["observation"].to_string().contains("[167230 bytes left out"));
        assert_eq!(document["final_metrics"]["total_prompt_tokens"], 123);
    }

    #[test]
    fn no_call_is_lost_when_many_stay_open() {
        let events = (0..200).map(|id| command("item.started", id, "")).collect();
        let document = trajectory(vec![wake("0001", WakeOutcome::TimedOut, 1)], &[("0001/events.jsonl", events)]);
        assert_eq!(document.unwrap()["steps"].as_array().unwrap().len(), 201);
    }

    #[test]
    fn a_step_in_which_codex_never_ran_has_no_trajectory() {
        assert_eq!(trajectory(vec![wake("0001", WakeOutcome::BudgetExhausted, 0)], &[]), None);
    }
}
