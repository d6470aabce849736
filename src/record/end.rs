//! Why an agent stopped working.

use serde::{Deserialize, Serialize};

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
