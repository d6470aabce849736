//! What a task's tests give.

use std::collections::BTreeMap;

use serde_json::Number;

/// Integers stay integers, as in Harbor.
pub type Rewards = BTreeMap<String, Number>;

/// The score: the `reward` key, or the only key.
pub fn headline(rewards: &Rewards) -> Option<f64> {
    let only = if rewards.len() == 1 { rewards.values().next() } else { None };
    rewards.get("reward").or(only)?.as_f64()
}

/// For setting two gradings side by side. Rewards without a headline count together.
pub fn total(rewards: &Rewards) -> f64 {
    headline(rewards).unwrap_or_else(|| rewards.values().filter_map(Number::as_f64).sum())
}

/// Whether there is a reward, and more work could not have raised it.
pub fn is_full(reward: Option<f64>) -> bool {
    reward.is_some_and(|reward| reward >= 1.0)
}
