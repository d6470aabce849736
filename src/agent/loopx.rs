//! LoopX, through its public command line.

use std::time::Duration;

use serde_json::Value;

use super::driver::{Driver, Shell};
use crate::config::ReplanCadence;
use crate::error::{Error, Result};
use crate::warden::Op;

pub const LOOPX: &str = "/opt/lhtb/bin/loopx";
pub const CONTROL: &str = "/lhtb/control";
pub const RUNTIME_ROOT: &str = "/lhtb/runtime";
/// The present phase's task. Each phase also has a numbered copy, which never changes.
pub const TASK_DOCUMENT: &str = "/lhtb/control/task.md";
pub const GOAL: &str = "benchmark-goal";
pub const AGENT: &str = "benchmark-agent";
pub const CAPABILITIES: &str = "--available-capability shell --available-capability filesystem_write";

/// A command takes a second or two, but the agent's own jobs may be using every core.
const COMMAND_LIMIT: Duration = Duration::from_secs(120);

/// `words` are ours, and are split at spaces. Anything that is not goes in `verbatim`.
pub fn argv(words: &str, verbatim: &[&str]) -> Vec<String> {
    let ours =
        format!("{LOOPX} --format json --registry {CONTROL}/registry.json --runtime-root {RUNTIME_ROOT} {words}");
    ours.split_whitespace().chain(verbatim.iter().copied()).map(str::to_owned).collect()
}

/// What LoopX is asked between wakes. It opens no turn and spends nothing.
pub fn probe_words() -> String {
    format!(
        "quota should-run --goal-id {GOAL} --agent-id {AGENT} --runtime-profile generic_cli --include-detail scheduler"
    )
}

impl Shell {
    /// LoopX's JSON answer, whether or not that says `ok`.
    pub async fn ask_loopx(&self, before: Vec<Op>, words: &str, verbatim: &[&str], left: Duration) -> Result<Value> {
        let run = self.run(before, argv(words, verbatim), COMMAND_LIMIT.min(left)).await?;
        serde_json::from_slice(&run.stdout).map_err(|_| run.failure().context(name(words)))
    }
}

fn name(words: &str) -> String {
    format!("`loopx {}` failed", words.split(" --").next().unwrap_or(words))
}

impl Driver<'_> {
    /// An answer that says `ok`, within the phase's time.
    pub(super) async fn loopx(&self, words: &str, verbatim: &[&str]) -> Result<Value> {
        self.loopx_after(Vec::new(), words, verbatim).await
    }

    pub(super) async fn loopx_after(&self, before: Vec<Op>, words: &str, verbatim: &[&str]) -> Result<Value> {
        let answer = self.shell.ask_loopx(before, words, verbatim, self.clock.left()).await?;
        if answer["ok"] == true {
            return Ok(answer);
        }
        let reason = answer["error"].as_str().or(answer["reason"].as_str()).unwrap_or("it gave no reason");
        Err(Error::rejected(format!("{reason:.500}")).context(name(words)))
    }

    /// The text that LoopX wants Codex to be given.
    pub(super) async fn loopx_prompt(&self, words: &str) -> Result<String> {
        let words =
            format!("heartbeat-prompt --goal-id {GOAL} --agent-id {AGENT} --cli-bin {LOOPX} {CAPABILITIES} {words}");
        let body = self.loopx(&words, &[]).await?["task_body"].as_str().map(str::to_owned);
        body.filter(|body| !body.is_empty()).ok_or_else(|| Error::rejected("LoopX gave an empty prompt"))
    }

    /// Creates the Goal with its one agent. The state file stays out of the workspace, where it could be deleted.
    pub(super) async fn bootstrap_goal(&self, before: Vec<Op>) -> Result<()> {
        let bootstrap = format!(
            "bootstrap --project . --goal-id {GOAL} --goal-doc {TASK_DOCUMENT} --state-file {CONTROL}/goal-state.md \
             --adapter-kind read_only_project_map_v0 --adapter-status connected-read-only --write-scope ** --no-global-sync"
        );
        let objective = format!("Complete the task in {TASK_DOCUMENT}, and check the result against its requirements.");
        self.loopx_after(before, &bootstrap, &["--objective", &objective]).await?;
        self.configure_goal(&format!(
            "--registered-agent {AGENT} --agent-work-mode {AGENT}=active --boundary-authority-scope ** \
             --boundary-authority-source task-workspace --boundary-authority-decision-id trial-workspace"
        ))
        .await
    }

    /// Applies `words` and the replan cadence, and reads the cadence back.
    pub(super) async fn configure_goal(&self, words: &str) -> Result<()> {
        let (flag, _, count) = replan_setting(self.options.replan);
        self.loopx(&format!("configure-goal --goal-id {GOAL} {words} {flag} {count} --execute"), &[]).await?;
        if self.has_cadence().await? {
            return Ok(());
        }
        Err(Error::rejected(format!("LoopX accepted `{flag} {count}` and did not keep it"))
            .hint("use a LoopX that supports this replan cadence, such as the default 2.1.1"))
    }

    pub(super) async fn has_cadence(&self) -> Result<bool> {
        let (_, field, count) = replan_setting(self.options.replan);
        let goal = self.loopx(&format!("configure-goal --goal-id {GOAL}"), &[]).await?;
        Ok(goal["after"]["execution_profile"][field] == count)
    }
}

/// The flag that sets a cadence, the field that shows it, and its value.
pub fn replan_setting(cadence: ReplanCadence) -> (&'static str, &'static str, u32) {
    match cadence {
        ReplanCadence::Todos(count) => ("--execution-replan-after-todos", "replan_after_completed_todos", count),
        ReplanCadence::Turns(count) => ("--execution-replan-after-turns", "replan_after_effective_turns", count),
    }
}
