//! What the gateway learns about a wake: tokens, the provider's failures and its own refusals.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Cached tokens included.
    pub input_tokens: u64,
    pub cached_tokens: u64,
    /// Reasoning tokens included.
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
}

impl Usage {
    pub fn total(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    fn combined(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            input_tokens: operation(self.input_tokens, other.input_tokens),
            cached_tokens: operation(self.cached_tokens, other.cached_tokens),
            output_tokens: operation(self.output_tokens, other.output_tokens),
            reasoning_tokens: operation(self.reasoning_tokens, other.reasoning_tokens),
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = self.combined(other, u64::saturating_add);
    }
}

/// Tokens, and their cost where the job file gives a price.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spend {
    pub usage: Usage,
    pub cost_usd: Option<f64>,
}

impl Spend {
    /// What was spent after the total stood at `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        let cost_usd = self.cost_usd.map(|cost| cost - earlier.cost_usd.unwrap_or_default());
        Self { usage: self.usage.combined(earlier.usage, u64::saturating_sub), cost_usd }
    }
}

impl AddAssign for Spend {
    fn add_assign(&mut self, other: Self) {
        self.usage += other.usage;
        if let Some(cost) = other.cost_usd {
            *self.cost_usd.get_or_insert(0.0) += cost;
        }
    }
}

impl std::iter::Sum for Spend {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total += part);
        total
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProviderFailure {
    RateLimited,
    Outage,
    Auth,
    Quota,
    ModelNotFound,
    ContextWindow,
    BadRequest,
}

/// Why the gateway did not forward a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    Deadline,
    TrialCap,
    JobCap,
    HostedTool,
    Path,
    GoalStopped,
    QuotaPaused,
    AdmissionFailed,
}
