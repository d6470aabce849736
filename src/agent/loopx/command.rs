//! LoopX, through its public command line.

use std::time::Duration;

use serde_json::Value;

use super::profile::{Setting, profile_settings};
use super::work_probe;
use crate::agent::codex::program::{CONTROL, HOME, TASK_DOCUMENT};
use crate::agent::codex::{Codex, CodexRunner, Extras};
use crate::agent::shell::{Shell, write_file};
use crate::agent::wake::{Stop, Wakes};
use crate::agent::{Clock, Workplace};
use crate::error::{Error, Kind, Result};
use crate::warden::Op;

pub const LOOPX: &str = "/opt/lhtb/bin/loopx";
const NODE: &str = "/opt/lhtb/bin/node";
const RUNTIME_ROOT: &str = "/lhtb/runtime";
const TOOLS: &str = "/opt/lhtb/loopx/tools";
const EXTRAS: Extras = Extras { path_folders: &[TOOLS], variables: &[("LOOPX_USAGE_PING", "0")] };
const EXTRAS_WITH_WORK_PROBE: Extras = Extras { path_folders: &[TOOLS, work_probe::FOLDER], ..EXTRAS };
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
pub async fn should_run(shell: &Shell, clock: &Clock) -> Result<Value> {
    let words = format!(
        "quota should-run --goal-id {GOAL} --agent-id {AGENT} --runtime-profile generic_cli --include-detail scheduler"
    );
    ask(shell, Vec::new(), &words, &[], clock).await
}

/// LoopX's JSON answer, whether or not that says `ok`.
async fn ask(shell: &Shell, before: Vec<Op>, words: &str, verbatim: &[&str], clock: &Clock) -> Result<Value> {
    let run = shell.run_on(clock, before, argv(words, verbatim), COMMAND_LIMIT).await?;
    serde_json::from_slice(&run.stdout).map_err(|_| run.failure().context(name(words)))
}

/// Why an answer does not say `ok`.
pub fn reason_in(answer: &Value) -> Option<&str> {
    answer["error"].as_str().or(answer["reason"].as_str())
}

fn name(words: &str) -> String {
    format!("`loopx {}` failed", words.split(" --").next().unwrap_or(words))
}

pub struct LoopxRunner<'a> {
    pub codex: CodexRunner<'a>,
}

impl<'a> LoopxRunner<'a> {
    pub fn new(work: Workplace<'a>, codex: &'a Codex, clock: Clock) -> Result<Self> {
        let extras = if work_probe::is_wanted(&codex.0) { &EXTRAS_WITH_WORK_PROBE } else { &EXTRAS };
        Ok(Self { codex: CodexRunner::new(work, &codex.0, clock, extras)? })
    }

    pub fn wakes(&self) -> &Wakes<'a> {
        &self.codex.wakes
    }

    /// Python and LoopX are proved by the commands that set them up.
    pub async fn set_up(&self) -> Result<()> {
        self.codex.set_up(&[RUNTIME_ROOT], &[NODE]).await?;
        if work_probe::is_wanted(self.codex.options) {
            work_probe::stage(self.wakes()).await?;
        }
        let install = format!("workflow-skills --install --skills-dir {HOME}/skills --cli-bin {LOOPX}");
        if self.run(&install, &[]).await?["after"]["ready"] != true {
            return Err(Error::rejected("LoopX's skills are not ready"));
        }
        let work = self.wakes().work;
        let instruction = work.files.read(async { work.experiment.instruction(work.step) }).await?;
        self.bootstrap_goal(vec![write_file(TASK_DOCUMENT, instruction)]).await
    }

    /// The rest of the set-up came with the checkpoint.
    pub async fn set_up_fork(&self) -> Result<()> {
        if work_probe::is_wanted(self.codex.options) {
            work_probe::stage(self.wakes()).await?;
        }
        match self.missing_setting().await? {
            Some(_) => self.configure_goal("").await,
            None => Ok(()),
        }
    }

    /// Returns the error only if it is LoopX's own, and not really the deadline's or the machine's.
    pub fn own_error(&self, error: Error) -> Result<Error, Stop> {
        if error.kind != Kind::Rejected {
            return Err(error.into());
        }
        self.wakes().require_time(None)?;
        Ok(error)
    }

    /// An answer that says `ok`, within the phase's time.
    pub async fn run(&self, words: &str, verbatim: &[&str]) -> Result<Value> {
        self.run_after(Vec::new(), words, verbatim).await
    }

    async fn run_after(&self, before: Vec<Op>, words: &str, verbatim: &[&str]) -> Result<Value> {
        let answer = ask(&self.wakes().shell, before, words, verbatim, &self.wakes().clock).await?;
        if answer["ok"] == true {
            return Ok(answer);
        }
        let reason = reason_in(&answer).unwrap_or("it gave no reason");
        Err(Error::rejected(format!("{reason:.500}")).context(name(words)))
    }

    /// The text that LoopX wants Codex to be given.
    pub async fn prompt(&self, before: Vec<Op>, words: &str) -> Result<String> {
        let words =
            format!("heartbeat-prompt --goal-id {GOAL} --agent-id {AGENT} --cli-bin {LOOPX} {CAPABILITIES} {words}");
        let body = self.run_after(before, &words, &[]).await?["task_body"].as_str().map(str::to_owned);
        body.filter(|body| !body.is_empty()).ok_or_else(|| Error::rejected("LoopX gave an empty prompt"))
    }

    /// Creates the Goal with its one agent. The state file stays out of the workspace, where it could be deleted.
    async fn bootstrap_goal(&self, before: Vec<Op>) -> Result<()> {
        let bootstrap = format!(
            "bootstrap --project . --goal-id {GOAL} --goal-doc {TASK_DOCUMENT} --state-file {CONTROL}/goal-state.md \
             --adapter-kind read_only_project_map_v0 --adapter-status connected-read-only --write-scope ** --no-global-sync"
        );
        let objective = format!("Complete the task in {TASK_DOCUMENT}, and check the result against its requirements.");
        self.run_after(before, &bootstrap, &["--objective", &objective]).await?;
        self.configure_goal(&format!(
            "--registered-agent {AGENT} --agent-work-mode {AGENT}=active --boundary-authority-scope ** \
             --boundary-authority-source task-workspace --boundary-authority-decision-id trial-workspace"
        ))
        .await
    }

    /// Applies `words` and the arm's execution profile, and reads the profile back.
    pub async fn configure_goal(&self, words: &str) -> Result<()> {
        let settings = Vec::from_iter(profile_settings(self.codex.options).into_iter().map(|setting| setting.words));
        self.run(&format!("configure-goal --goal-id {GOAL} {words} {} --execute", settings.join(" ")), &[]).await?;
        match self.missing_setting().await? {
            None => Ok(()),
            Some(setting) => Err(Error::rejected(format!("LoopX accepted `{}` and did not keep it", setting.words))
                .hint("use a LoopX that supports this setting, such as the default 2.1.1")),
        }
    }

    /// The first of the arm's settings that the Goal's execution profile does not have.
    pub async fn missing_setting(&self) -> Result<Option<Setting>> {
        let goal = self.run(&format!("configure-goal --goal-id {GOAL}"), &[]).await?;
        let profile = &goal["after"]["execution_profile"];
        Ok(profile_settings(self.codex.options).into_iter().find(|setting| !setting.is_in(profile)))
    }
}
