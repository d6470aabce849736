//! Tokens and dollars, reported or estimated.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Those read from the cache and those written to it included.
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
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
            cache_write_tokens: operation(self.cache_write_tokens, other.cache_write_tokens),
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

/// The tokens that the provider reported, and their cost where that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spend {
    pub usage: Usage,
    pub cost_usd: Option<f64>,
    pub unmetered: Unmetered,
}

/// Requests that were probably billed, and whose usage the provider never reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unmetered {
    pub requests: u64,
    pub estimated_tokens: u64,
    pub estimated_cost_usd: Option<f64>,
}

impl Spend {
    /// What was spent after the total stood at `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        let less = |cost: Option<f64>, earlier: Option<f64>| cost.map(|cost| cost - earlier.unwrap_or_default());
        let ours = self.unmetered;
        let theirs = earlier.unmetered;
        Self {
            usage: self.usage.combined(earlier.usage, u64::saturating_sub),
            cost_usd: less(self.cost_usd, earlier.cost_usd),
            unmetered: Unmetered {
                requests: ours.requests.saturating_sub(theirs.requests),
                estimated_tokens: ours.estimated_tokens.saturating_sub(theirs.estimated_tokens),
                estimated_cost_usd: less(ours.estimated_cost_usd, theirs.estimated_cost_usd),
            },
        }
    }

    /// Reported and estimated together, as a cap counts them.
    pub fn likely_tokens(&self) -> u64 {
        self.usage.total().saturating_add(self.unmetered.estimated_tokens)
    }

    pub fn likely_cost_usd(&self) -> f64 {
        self.cost_usd.unwrap_or_default() + self.unmetered.estimated_cost_usd.unwrap_or_default()
    }
}

impl AddAssign for Spend {
    fn add_assign(&mut self, other: Self) {
        let add = |cost: &mut Option<f64>, more: Option<f64>| {
            if let Some(more) = more {
                *cost.get_or_insert(0.0) += more;
            }
        };
        self.usage += other.usage;
        add(&mut self.cost_usd, other.cost_usd);
        self.unmetered.requests += other.unmetered.requests;
        self.unmetered.estimated_tokens += other.unmetered.estimated_tokens;
        add(&mut self.unmetered.estimated_cost_usd, other.unmetered.estimated_cost_usd);
    }
}

impl std::iter::Sum for Spend {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total += part);
        total
    }
}
