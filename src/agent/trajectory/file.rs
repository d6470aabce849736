//! `agent/trajectory.json`, of which each step of a task has its own.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::atif::Step;
use super::steps::Trajectories;
use crate::error::Result;
use crate::record::{AgentInfo, Spend, Wake, read_json, write_json};

const FILE: &str = "agent/trajectory.json";
/// Harbor's viewer loads the document whole. The calls keep everything.
const MAX_TEXT_BYTES: usize = 32 << 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Document {
    schema_version: String,
    session_id: Option<String>,
    agent: Value,
    final_metrics: Value,
    steps: Vec<Step>,
}

/// None for a step in which no wake ran.
pub fn write_files(trajectories: &Trajectories, agent: &AgentInfo) -> Result<()> {
    let model = agent.model_info.as_ref().map(|model| model.name.as_str());
    for (of_task, mut steps) in trajectories.record.steps.iter().zip(trajectories.read()) {
        if steps.is_empty() {
            continue;
        }
        steps.iter_mut().for_each(shorten);
        let spend: Spend = of_task.wakes().map(Wake::spend).sum();
        let thread = of_task.wakes().find_map(|wake| wake.thread_id.clone());
        let document = Document {
            schema_version: "ATIF-v1.6".to_owned(),
            session_id: thread.or_else(|| Some(uuid::Uuid::new_v4().to_string())),
            agent: json!({"name": agent.name, "version": agent.version, "model_name": model}),
            final_metrics: json!({
                "total_prompt_tokens": spend.usage.input_tokens,
                "total_completion_tokens": spend.usage.output_tokens,
                "total_cached_tokens": spend.usage.cached_tokens,
                "total_cost_usd": steps.iter().filter_map(|it| it.metrics["cost_usd"].as_f64()).reduce(|a, b| a + b),
                "total_steps": steps.len(),
            }),
            steps,
        };
        let folder = trajectories.dir.step(of_task.name.as_deref());
        fs_err::create_dir_all(folder.join("agent"))?;
        write_json(&folder.join(FILE), &document)?;
    }
    Ok(())
}

/// The steps that any program has written in the folder of a trial, or of one of its steps.
pub fn read_file(folder: &Path) -> Result<Vec<Step>> {
    let path = folder.join(FILE);
    if path.is_symlink() {
        return Ok(Vec::new());
    }
    Ok(read_json::<Document>(&path)?.unwrap_or_default().steps)
}

fn shorten(step: &mut Step) {
    clip(&mut step.message);
    clip(&mut step.reasoning_content);
    let results = step.observation.iter_mut().flat_map(|observation| &mut observation.results);
    results.for_each(|result| clip(&mut result.content));
    let objects = step.tool_calls.iter_mut().filter_map(|call| call.arguments.as_object_mut());
    for argument in objects.flat_map(|object| object.values_mut()) {
        if let Value::String(text) = argument {
            clip(text);
        }
    }
}

/// Keeps both ends of a long text, and says how much is missing.
fn clip(text: &mut String) {
    if text.len() > MAX_TEXT_BYTES {
        let start = text.floor_char_boundary(MAX_TEXT_BYTES / 2);
        let end = text.ceil_char_boundary(text.len() - MAX_TEXT_BYTES / 2);
        text.replace_range(start..end, &format!("\n[{} bytes left out; see `lhtb-docker calls`]\n", end - start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::codex::read_event;
    use crate::config::Pricing;
    use crate::record::{Phase, StepRecord, TrialDir, TrialRecord, Usage, WakeOutcome};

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
        let record = &TrialRecord { steps: vec![step], ..TrialRecord::default() };
        let dir = &TrialDir(folder.path().into());
        let trajectories = Trajectories { dir, record, pricing: &Pricing::default(), log_format: read_event };
        write_files(&trajectories, &AgentInfo::default()).unwrap();
        read_json(&folder.path().join(FILE)).unwrap()
    }

    fn command(kind: &str, output: &str) -> String {
        let item = json!({"id": 0, "type": "command_execution", "command": "make", "aggregated_output": output});
        format!("{}\n", json!({"type": kind, "item": item}))
    }

    #[test]
    fn wakes_without_recorded_calls_keep_their_commands_and_their_tokens() {
        let wakes = vec![wake("0001", WakeOutcome::Completed, 100), wake("0002", WakeOutcome::TimedOut, 20)];
        let files = [
            ("0001/prompt.txt", "Build it.".to_owned()),
            ("0001/events.jsonl", command("item.started", "") + &command("item.completed", &"é".repeat(99_999))),
            ("0002/events.jsonl", command("item.started", "") + "{\"type\":\"item.comp"),
        ];
        let document = trajectory(wakes, &files).unwrap();
        let steps = document["steps"].as_array().unwrap();
        let column = |pointer| json!(Vec::from_iter(steps.iter().map(|step| step.pointer(pointer))));
        assert_eq!(column("/step_id"), json!([1, 2, 3, 4, 5, 6]));
        assert_eq!(column("/metrics/prompt_tokens"), json!([null, null, 100, null, null, 20]));
        assert_eq!(column("/tool_calls/0/tool_call_id"), json!([null, "call_2_1", null, null, "call_5_1", null]));
        assert_eq!(column("/observation/results/0/source_call_id"), json!([null, "call_2_1", null, null, null, null]));
        assert_eq!(steps[0]["message"], "Build it.");
        assert!(steps[1]["observation"].to_string().contains("[167230 bytes left out"));
        assert_eq!(document["final_metrics"]["total_prompt_tokens"], 120);
    }

    #[test]
    fn a_step_in_which_the_agent_never_ran_has_no_trajectory() {
        assert_eq!(trajectory(vec![wake("0001", WakeOutcome::BudgetExhausted, 0)], &[]), None);
    }
}
