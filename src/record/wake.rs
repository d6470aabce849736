//! The agent's wakes, and the waits between them.

use std::collections::BTreeSet;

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
    /// On the agent's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_sec: Option<f64>,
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
    /// A wake with none is clean.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub mishaps: BTreeSet<Mishap>,
    /// Of the agent's time, what it waited for answers that never came. All of a wake that was cut short before its first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waited_in_vain_sec: Option<f64>,
    /// It ended in good order, and may have gone without an answer that it had asked for.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lacks_an_answer: bool,
    /// The next wake had to begin anew, because this agent cannot go on with a conversation.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lost_its_conversation: bool,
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

    /// Whether it failed after something that was not its own had, and trying again can help.
    pub fn is_excused(&self) -> bool {
        let has_own_reason =
            self.provider_failure.is_some_and(ProviderFailure::ends_conversation) || self.refusal.is_some();
        let was_disturbed = self.mishaps.iter().any(|mishap| *mishap != Mishap::Refusal);
        self.outcome == WakeOutcome::Failed && (self.provider_was_down() || (was_disturbed && !has_own_reason))
    }

    /// If no answer had come when it was cut short, at this reading of the agent's clock, all of it was in vain.
    pub fn cut_short_at(&mut self, spent_sec: f64) {
        if !self.was_answered() {
            self.waited_in_vain_sec = self.started_sec.map(|started_sec| (spent_sec - started_sec).max(0.0));
        }
    }

    /// Whether its last request failed by the provider's fault, and not by its text.
    pub fn provider_was_down(&self) -> bool {
        self.provider_failure.is_some_and(ProviderFailure::may_pass)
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

/// What failed in a wake, and was not the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mishap {
    /// A request failed, or its stream broke.
    Provider,
    /// A request was given up before its answer was whole.
    Unanswered,
    /// The gateway would not forward a request.
    Refusal,
    /// The runner was suspended.
    Suspension,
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
