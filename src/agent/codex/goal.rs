//! Codex's own Goals, over `codex app-server`. Turns repeat by themselves until the Goal leaves `active`.

use serde_json::{Value, json};

use crate::agent::dialogue::Dialogue;
use crate::agent::output::Lines;
use crate::agent::pacing::{failure, has_run_a_tool};
use crate::error::Result;
use crate::record::{Cause, End, LogFile, Wake, WakeOutcome, tail};
use crate::warden::{Blob, Control};

pub const GOAL_COMPLETE: &str = "goal_complete";

const INITIALIZE: u64 = 1;
const OPEN_THREAD: u64 = 2;
const SET_GOAL: u64 = 3;

#[derive(Default)]
pub struct GoalDialogue {
    workdir: String,
    objective: String,
    thread: Option<String>,
    idle_limit: u32,
    lines: Lines,
    /// The Goal's status once we have set it. A resumed thread reports its old one first.
    status: Option<String>,
    turn_is_running: bool,
    turn_used_a_tool: bool,
    idle_turns: u32,
    error: Option<String>,
    closed: bool,
}

impl GoalDialogue {
    pub fn new(workdir: &str, thread: Option<String>, idle_limit: u32) -> Self {
        Self { workdir: workdir.to_owned(), thread, idle_limit, ..Self::default() }
    }

    pub fn end(&self, wake: &Wake) -> End {
        let end =
            |cause| End { exit_status: wake.exit_status, ..End::new(cause, wake.error.clone().unwrap_or_default()) };
        match self.status.as_deref() {
            _ if wake.outcome == WakeOutcome::Failed && failure(wake).cause != Cause::AgentFailed => failure(wake),
            Some("budgetLimited") => end(Cause::OwnLimit).called("goal_out_of_budget"),
            Some("usageLimited") => end(Cause::ProviderLimit).called("goal_usage_limited"),
            _ if wake.outcome == WakeOutcome::Failed => end(Cause::AgentFailed).called("goal_failed"),
            Some("complete") => end(Cause::Exited).called(GOAL_COMPLETE),
            Some("blocked") => end(Cause::Exited).called("goal_blocked"),
            Some("paused") => end(Cause::Exited).called("goal_paused"),
            _ if self.idle_turns >= self.idle_limit => end(Cause::Idle),
            _ => end(Cause::AgentFailed).called("goal_failed"),
        }
    }

    /// Returns the requests to send, and adds to `events` what `codex exec --json` would have printed.
    fn handle(&mut self, message: &Value, events: &mut Vec<Value>) -> Vec<Value> {
        let params = &message["params"];
        let is_ours = params["threadId"].as_str() == self.thread.as_deref();
        match (message["id"].as_u64(), message["method"].as_str()) {
            (Some(_), None) if message["error"].is_object() => {
                self.error = Some(message["error"]["message"].to_string())
            }
            (Some(INITIALIZE), None) => {
                let method = if self.thread.is_some() { "thread/resume" } else { "thread/start" };
                let params = json!({"cwd": self.workdir, "threadId": self.thread});
                return vec![
                    json!({"method": "initialized"}),
                    json!({"id": OPEN_THREAD, "method": method, "params": params}),
                ];
            }
            (Some(OPEN_THREAD), None) => {
                self.thread = message["result"]["thread"]["id"].as_str().map(str::to_owned);
                events.push(json!({"type": "thread.started", "thread_id": self.thread}));
                let goal = json!({"threadId": self.thread, "objective": self.objective, "status": "active"});
                return vec![json!({"id": SET_GOAL, "method": "thread/goal/set", "params": goal})];
            }
            (Some(SET_GOAL), None) => self.status = Some("active".to_owned()),
            // Nobody is there to answer a question or give an approval.
            (_, Some(_)) if !message["id"].is_null() => {
                return vec![json!({"id": message["id"], "error": {"code": -32601, "message": "nobody can answer"}})];
            }
            (_, Some("thread/goal/updated")) if is_ours && self.status.is_some() => {
                self.status = params["goal"]["status"].as_str().map(str::to_owned);
            }
            (_, Some("turn/started")) if is_ours => {
                self.turn_is_running = true;
                self.turn_used_a_tool = false;
                events.push(json!({"type": "turn.started"}));
            }
            (_, Some("turn/completed")) if is_ours => {
                self.turn_is_running = false;
                self.idle_turns = if self.turn_used_a_tool { 0 } else { self.idle_turns + 1 };
                self.error = params["turn"]["error"]["message"].as_str().map(str::to_owned);
                let failed = |message| json!({"type": "turn.failed", "error": {"message": message}});
                events.push(self.error.as_ref().map_or(json!({"type": "turn.completed"}), failed));
            }
            (_, Some(stage @ ("item/started" | "item/completed"))) if is_ours => {
                let kind = params["item"]["type"].as_str();
                self.turn_used_a_tool |= !matches!(kind, Some("agentMessage" | "reasoning" | "userMessage"));
                events.push(json!({"type": stage.replace('/', "."), "item": exec_item(&params["item"])}));
            }
            (_, Some("error")) => events.push(json!({"type": "error", "message": params["error"]["message"]})),
            _ => {}
        }
        Vec::new()
    }

    fn is_over(&self) -> bool {
        let has_left_active = self.status.as_ref().is_some_and(|status| status != "active");
        self.error.is_some() || self.idle_turns >= self.idle_limit || (has_left_active && !self.turn_is_running)
    }
}

fn exec_item(item: &Value) -> Value {
    match item["type"].as_str() {
        Some("agentMessage") => json!({"id": item["id"], "type": "agent_message", "text": item["text"]}),
        Some("commandExecution") => json!({
            "id": item["id"], "type": "command_execution", "command": item["command"],
            "aggregated_output": item["aggregatedOutput"].as_str().unwrap_or_default(), "exit_code": item["exitCode"],
        }),
        _ => item.clone(),
    }
}

fn send(message: Value) -> Control {
    Control::Stdin { bytes: Blob(format!("{message}\n").into()) }
}

impl Dialogue for GoalDialogue {
    fn open(&mut self, prompt: &str) -> Vec<Control> {
        self.objective = prompt.to_owned();
        let client = json!({"name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION")});
        let params = json!({"clientInfo": client, "capabilities": {"experimentalApi": true}});
        vec![send(json!({"id": INITIALIZE, "method": "initialize", "params": params}))]
    }

    fn hear(&mut self, stdout: &[u8], log: &mut LogFile) -> Result<Vec<Control>> {
        let mut controls = Vec::new();
        let mut events = Vec::new();
        for line in self.lines.push(stdout) {
            if self.closed {
                break;
            }
            let Ok(message) = serde_json::from_slice(&line) else { continue };
            controls.extend(self.handle(&message, &mut events).into_iter().map(send));
            self.closed = self.is_over();
            if self.closed {
                controls.push(Control::CloseStdin);
            }
        }
        events.iter().try_for_each(|event| log.append(format!("{event}\n").as_bytes()))?;
        Ok(controls)
    }

    fn has_worked(&self, wake: &Wake) -> bool {
        has_run_a_tool(wake)
    }

    /// The server exits with 0 whatever became of the Goal.
    fn amend(&self, wake: &mut Wake) {
        if let Some(error) = self.error.as_ref()
            && wake.outcome != WakeOutcome::TimedOut
        {
            wake.outcome = WakeOutcome::Failed;
            wake.error = Some(tail(error));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_status_of_a_goal_is_its_own_outcome() {
        let end = |status: &str, outcome| {
            let dialogue = GoalDialogue { status: Some(status.into()), idle_limit: 4, ..GoalDialogue::default() };
            dialogue.end(&Wake { outcome, ..Wake::default() }).name()
        };
        assert_eq!(end("complete", WakeOutcome::Completed), "goal_complete");
        assert_eq!(end("blocked", WakeOutcome::Completed), "goal_blocked");
        assert_eq!(end("paused", WakeOutcome::Completed), "goal_paused");
        assert_eq!(end("budgetLimited", WakeOutcome::Completed), "goal_out_of_budget");
        assert_eq!(end("usageLimited", WakeOutcome::Failed), "goal_usage_limited");
        assert_eq!(end("blocked", WakeOutcome::Failed), "goal_failed");
    }
}
