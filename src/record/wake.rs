//! The agent's wakes, and the waits between them.

use serde::{Deserialize, Serialize};

use super::{AgentState, ProviderFailure, Refusal, Span, Spend, Unmetered, Usage};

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
    #[serde(flatten)]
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
        self.usage = spend.usage;
        self.cost_usd = spend.cost_usd;
        self.unmetered = spend.unmetered;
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
#[serde(rename_all = "snake_case")]
pub enum WakeOutcome {
    #[default]
    Running,
    Completed,
    /// The provider answered and no tool ran.
    Idle,
    Failed,
    TimedOut,
    /// The trial was parked, its runner died, or the machine failed it.
    Interrupted,
    /// The trial's cap on tokens or cost stopped it.
    CapReached,
    /// The program was not started.
    BudgetExhausted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    pub span: Span,
    pub reason: WaitReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitReason {
    Scheduler,
    Idle,
    Provider,
    Error,
}
