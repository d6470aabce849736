//! All that happened in a trial. It is `state.json` while the trial runs, and part of `result.json` afterwards.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    AgentState, CheckpointRecord, Conditions, Exception, Hosts, Parent, ProviderFailure, Refusal, Regrade, Rewards,
    Spend, Time, Unmetered, Usage, format_1,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrialRecord {
    pub format: u32,
    /// The task's folder name.
    pub task: String,
    pub arm: String,
    pub started_at: Time,
    pub environment_setup: Option<Span>,
    pub agent_setup: Option<Span>,
    /// The start of the names of this attempt's containers, networks and volumes.
    pub project: String,
    pub warden_volume: String,
    /// What the engine reported after the start.
    pub services: Vec<ServiceReadBack>,
    /// Of the engine on which the present containers were started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Conditions>,
    /// What an allowlist's proxy was asked for.
    #[serde(skip_serializing_if = "Hosts::is_empty")]
    pub hosts: Hosts,
    /// The rules of the main container's fence while the agent ran. Empty when it needed none.
    pub fence: Vec<String>,
    pub steps: Vec<StepRecord>,
    #[serde(flatten, serialize_with = "format_1::of_trial")]
    pub agent_state: AgentState,
    /// This attempt's alone.
    pub spend: Spend,
    /// Agent time lost to the provider's failures and to backing off from them.
    pub provider_lost_sec: f64,
    pub peak_memory_bytes: Option<u64>,
    pub cpu_sec: Option<f64>,
    /// How often a new runner adopted this attempt.
    pub resumes: u32,
    /// How often stopped containers of this attempt were started again. Their processes were lost each time.
    pub restarts: u32,
    /// Why the task's healthcheck did not pass after that.
    pub unhealthy_since_restart: Option<String>,
    pub earlier_attempts: Vec<EarlierAttempt>,
    pub checkpoints: Vec<CheckpointRecord>,
    /// The checkpoint that new containers are to get before the trial goes on.
    pub restoring: Option<String>,
    /// Present in a fork and in a regrade.
    pub parent: Option<Parent>,
    pub regrade: Option<Regrade>,
    /// Whether it was restored from a checkpoint at which processes were alive.
    pub restored_without_processes: bool,
    /// The address of each provider that was asked, with the models that answered there.
    pub providers: BTreeMap<String, BTreeSet<String>>,
    /// The keys of the arm's `kwargs` that its agent does not know.
    pub ignored_options: Vec<String>,
    pub scripted_model: bool,
    pub keep_services: bool,
    pub diagnostic_feedback: bool,
    /// Things that a reader of the score should know.
    pub notes: Vec<String>,
    /// A fault outside any step: the set-up failed, or the container was lost.
    pub exception: Option<Exception>,
    /// Nothing is left to do but to write the result.
    pub concluded: bool,
}

impl TrialRecord {
    /// Earlier attempts included: they were paid for too.
    pub fn total_spend(&self) -> Spend {
        [self.earlier_spend(), self.spend].into_iter().sum()
    }

    pub fn earlier_spend(&self) -> Spend {
        self.earlier_attempts.iter().map(|attempt| attempt.spend).sum()
    }

    pub fn retries(&self) -> u32 {
        self.earlier_attempts.iter().filter(|attempt| attempt.retried).count() as u32
    }

    pub fn phases(&self) -> impl DoubleEndedIterator<Item = &Phase> {
        self.steps.iter().flat_map(|step| &step.phases)
    }

    pub fn wakes(&self) -> impl Iterator<Item = &Wake> {
        self.phases().flat_map(|phase| &phase.wakes)
    }

    /// Over all steps.
    pub fn agent_sec(&self) -> f64 {
        self.steps.iter().fold(0.0, |sum, step| sum + step.spent_sec)
    }

    pub fn checkpoint(&self, name: &str) -> Option<&CheckpointRecord> {
        self.checkpoints.iter().find(|checkpoint| checkpoint.name == name)
    }

    pub fn set_reward_of(&mut self, checkpoint: &str, reward: Option<f64>) {
        let named = self.checkpoints.iter_mut().filter(|it| it.name == checkpoint && it.missed.is_none());
        named.for_each(|checkpoint| checkpoint.reward = reward);
    }

    /// The checkpoints that a trial which has lost its containers can go back to, the latest first.
    pub fn fallbacks(&self) -> impl Iterator<Item = &CheckpointRecord> {
        // A fork must not go back further than to where it began.
        let began_at = self.checkpoints.iter().rposition(|checkpoint| checkpoint.inherited).unwrap_or(0);
        self.checkpoints[began_at..].iter().rev().filter(|checkpoint| checkpoint.is_restorable())
    }

    /// In a regrade: the checkpoint whose work is to be graded next in the present step.
    pub fn next_to_regrade(&self) -> Option<&str> {
        let (regrade, step) = (self.regrade.as_ref()?, self.steps.len().checked_sub(1)?);
        let earlier = regrade.due.iter().find(|name| self.checkpoint(name).is_some_and(|it| it.step == step));
        earlier.or(regrade.of_steps.get(step)).map(String::as_str)
    }

    pub fn ends_regraded_step(&self, checkpoint: &str) -> bool {
        self.regrade.iter().flat_map(|regrade| &regrade.of_steps).any(|name| name == checkpoint)
    }

    /// Ends the wake that is running, if there is one, and gives it what no other wake has spent.
    pub fn interrupt_wake(&mut self, at: Time) -> Option<&mut Wake> {
        let unbooked = self.spend.since(self.wakes().map(Wake::spend).sum());
        let last = self.steps.last_mut()?.phases.last_mut()?.wakes.last_mut();
        let wake = last.filter(|wake| wake.outcome == WakeOutcome::Running)?;
        wake.set_spend(unbooked);
        wake.outcome = WakeOutcome::Interrupted;
        wake.span.finished_at = Some(at.max(wake.span.started_at));
        Some(wake)
    }

    /// Whether a fork, a regrade or an amendment has written it, and no runner has started it since.
    pub fn is_only_planned(&self) -> bool {
        self.project.is_empty() && self.earlier_attempts.last().map_or(self.parent.is_some(), |attempt| attempt.amended)
    }

    /// Whether the trial's containers hold anything that a new start would lose.
    pub fn has_work(&self) -> bool {
        !self.steps.is_empty()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub started_at: Time,
    pub finished_at: Option<Time>,
}

impl Span {
    pub fn begin() -> Self {
        Self { started_at: chrono::Utc::now(), finished_at: None }
    }

    pub fn ended(self) -> Self {
        Self { finished_at: Some(chrono::Utc::now()), ..self }
    }

    pub fn seconds(&self) -> Option<f64> {
        Some((self.finished_at? - self.started_at).as_seconds_f64())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceReadBack {
    pub service: String,
    pub container_id: String,
    /// In the engine's words. A restart changes it.
    pub started_at: String,
    /// Whether it is a sidecar that had done its work and ended by then.
    pub finished: bool,
    pub image_id: String,
    /// See [`super::ImageRecord::content`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_content: Option<String>,
    /// Network IDs by name.
    pub networks: BTreeMap<String, String>,
    pub mounts: Vec<String>,
    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub dropped_capabilities: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EarlierAttempt {
    /// Relative to the trial's folder.
    pub folder: String,
    pub exception: Exception,
    pub spend: Spend,
    /// False when the container vanished while no runner watched it, which uses up no retry.
    pub retried: bool,
    /// The checkpoint that the trial went back to. `spend` is then only what was paid after it.
    #[serde(default)]
    pub restored_from: Option<String>,
    /// Whether an amendment put it aside.
    #[serde(default)]
    pub amended: bool,
}

/// One instruction and its grading. A task without `[[steps]]` has one, with no name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRecord {
    pub name: Option<String>,
    pub budget_sec: Option<f64>,
    /// How much of the budget is gone. Time without a runner is not in it.
    pub spent_sec: f64,
    pub verifier_timeout_sec: f64,
    /// Whether rejected work goes back to the agent.
    pub continues: bool,
    /// What is left to do before the agent can begin.
    pub preparation: Option<Preparation>,
    /// The secret from which the receipts of the step's commands take their names.
    pub receipt_key: uuid::Uuid,
    pub agent: Option<Span>,
    pub phases: Vec<Phase>,
    /// Set once the agent will not run again.
    pub agent_end: Option<End>,
    pub still: Option<StillProof>,
    /// The verifier of a resumed trial may have changed the workspace, so artifacts are collected once.
    pub artifacts_collected: bool,
    pub verifier: Option<Span>,
    pub verifier_runs: u32,
    /// The separate verifier's containers.
    pub verifier_services: Vec<ServiceReadBack>,
    pub rewards: Option<Rewards>,
    pub exception: Option<Exception>,
    pub finished: bool,
}

impl StepRecord {
    pub fn has_time_left(&self) -> bool {
        self.budget_sec.is_none_or(|budget| self.spent_sec < budget)
    }

    pub fn has_timed_out(&self) -> bool {
        self.agent_end.as_ref().is_some_and(|end| end.cause == Cause::Timeout)
    }

    pub fn wakes(&self) -> impl DoubleEndedIterator<Item = &Wake> {
        self.phases.iter().flat_map(|phase| &phase.wakes)
    }

    /// The name of the receipt of a command that must run only once. The agent cannot guess it from another.
    pub fn receipt(&self, command: &str) -> String {
        let digest = Sha256::digest(format!("{} {:?} {command}", self.receipt_key, self.name));
        hex::encode(&digest[..16])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Preparation {
    #[serde(rename = "upload")]
    Upload,
    #[serde(rename = "setup_script")]
    SetupScript,
    #[serde(rename = "healthcheck")]
    Healthcheck,
}

/// The agent's work between two gradings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Phase {
    /// From 1.
    pub number: u32,
    pub span: Span,
    /// On the agent's clock.
    pub started_sec: f64,
    #[serde(flatten, serialize_with = "format_1::of_phase")]
    pub agent_state: AgentState,
    pub wakes: Vec<Wake>,
    pub waits: Vec<Wait>,
    pub end: Option<End>,
    /// Processes that the kernel killed in this phase for lack of memory.
    pub oom_kills: Option<u64>,
    pub grading: Option<InterimGrading>,
}

impl Phase {
    pub fn finish(&mut self, end: End) {
        self.span = self.span.ended();
        self.end = Some(end);
    }
}

/// How a phase, or the agent's time, ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<i32>,
}

impl End {
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause, detail: detail.into(), exit_status: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The agent's command ended by itself.
    #[serde(rename = "exited")]
    Exited,
    /// The shell that the agent types into has ended.
    #[serde(rename = "shell_ended")]
    ShellEnded,
    #[serde(rename = "out_of_memory")]
    OutOfMemory,
    #[serde(rename = "container_died")]
    ContainerDied,
    /// The deadline cut the agent off.
    #[serde(rename = "timeout")]
    Timeout,
    /// Too little time was left to start.
    #[serde(rename = "budget_exhausted")]
    BudgetExhausted,
    /// The limit on a phase or on a wake ended the phase.
    #[serde(rename = "phase_timeout")]
    PhaseTimeout,
    /// An interim grading gave the full reward.
    #[serde(rename = "passed")]
    Passed,
    #[serde(rename = "scheduler_stop")]
    SchedulerStop,
    /// The agent's scheduler kept waiting for something that did not change.
    #[serde(rename = "scheduler_unchanged")]
    SchedulerUnchanged,
    #[serde(rename = "scheduler_error")]
    SchedulerError,
    #[serde(rename = "idle")]
    Idle,
    /// The trial's cap on tokens or cost.
    #[serde(rename = "cap_reached")]
    CapReached,
    #[serde(rename = "context_window")]
    ContextWindow,
    /// The provider kept refusing the agent's text.
    #[serde(rename = "refused")]
    Refused,
    /// The gateway rejected the request itself.
    #[serde(rename = "bad_request")]
    BadRequest,
    /// The agent kept failing for no reason that the gateway saw.
    #[serde(rename = "agent_failed")]
    AgentFailed,
    #[serde(rename = "plan_blocked")]
    PlanBlocked,
    #[serde(rename = "entry_failed")]
    EntryFailed,
    /// A regrade took the work as it stood at a checkpoint.
    #[serde(rename = "checkpoint")]
    Checkpoint,
    #[serde(rename = "goal_complete")]
    GoalComplete,
    #[serde(rename = "goal_blocked")]
    GoalBlocked,
    #[serde(rename = "goal_paused")]
    GoalPaused,
    #[serde(rename = "goal_out_of_budget")]
    GoalOutOfBudget,
    #[serde(rename = "goal_usage_limited")]
    GoalUsageLimited,
    #[serde(rename = "goal_failed")]
    GoalFailed,
}

/// One run of the agent's program. It is also the wake's `receipt.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Wake {
    /// The folder's name under `agent/wakes`.
    pub id: String,
    /// It only plans the work, and so does not count as work.
    pub planning: bool,
    /// It ran in the trial's parent, which paid for it.
    pub inherited: bool,
    pub span: Span,
    pub limit_sec: Option<f64>,
    pub outcome: WakeOutcome,
    pub exit_status: Option<i32>,
    pub thread_id: Option<String>,
    pub requests: u64,
    pub answered: u64,
    pub tool_calls: u64,
    pub usage: Usage,
    pub cost_usd: Option<f64>,
    pub unmetered: Unmetered,
    pub provider_failure: Option<ProviderFailure>,
    pub refusal: Option<Refusal>,
    #[serde(flatten, serialize_with = "format_1::of_wake")]
    pub agent_state: AgentState,
    /// The first commands, shortened. `events.jsonl` has them all.
    pub commands: Vec<String>,
    pub last_message: Option<String>,
    /// The last 500 characters.
    pub error: Option<String>,
}

impl Wake {
    /// What it cost this trial.
    pub fn spend(&self) -> Spend {
        let paid = Spend { usage: self.usage, cost_usd: self.cost_usd, unmetered: self.unmetered };
        if self.inherited { Spend::default() } else { paid }
    }

    pub fn set_spend(&mut self, spend: Spend) {
        (self.usage, self.cost_usd, self.unmetered) = (spend.usage, spend.cost_usd, spend.unmetered);
    }

    /// Whether it ended because the provider would not take its text.
    pub fn was_refused(&self) -> bool {
        self.outcome == WakeOutcome::Failed
            && matches!(self.provider_failure, Some(ProviderFailure::Refused | ProviderFailure::BadRequest))
    }

    /// Whether the model answered. An interrupted wake has only its tokens to show that.
    pub fn was_answered(&self) -> bool {
        self.answered > 0 || self.usage.total() > 0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum WakeOutcome {
    #[default]
    #[serde(rename = "running")]
    Running,
    #[serde(rename = "completed")]
    Completed,
    /// The provider answered and no tool ran.
    #[serde(rename = "idle")]
    Idle,
    #[serde(rename = "failed")]
    Failed,
    #[serde(rename = "timed_out")]
    TimedOut,
    /// The trial was parked, its runner died, or the machine failed it.
    #[serde(rename = "interrupted")]
    Interrupted,
    /// The trial's cap on tokens or cost stopped it.
    #[serde(rename = "cap_reached")]
    CapReached,
    /// The program was not started.
    #[serde(rename = "budget_exhausted")]
    BudgetExhausted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    pub span: Span,
    pub reason: WaitReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WaitReason {
    #[serde(rename = "scheduler")]
    Scheduler,
    #[serde(rename = "idle")]
    Idle,
    #[serde(rename = "provider")]
    Provider,
    #[serde(rename = "error")]
    Error,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InterimGrading {
    pub span: Span,
    /// On the agent's clock.
    pub at_sec: f64,
    pub reward: Option<f64>,
    /// Why there is no reward.
    pub error: Option<String>,
    pub still: StillProof,
}

/// A fresh warden's confirmation that nothing of the agent's could run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StillProof {
    pub confirmed_at: Time,
    pub frozen: u64,
    pub killed: u64,
    /// The agent's processes that were left running on request.
    pub spared: Vec<String>,
}
