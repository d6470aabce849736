//! A change to a job's plan, as `plan.json` keeps it.

use serde::{Deserialize, Serialize};

use super::{Spend, Time};

const SET_PRICE: &str = "set the price of";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Amendment {
    pub at: Time,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    /// Such as `replace the task ledger (changed: tests)`.
    pub what: String,
    /// The reason that was given for a ruling.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    pub trials: Vec<AmendedTrial>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AmendedTrial {
    pub name: String,
    pub arm: String,
    pub fate: Fate,
    /// The valid reward that it had, and what it had cost.
    pub reward: Option<f64>,
    pub spend: Spend,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_void: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    RunAgain,
    Regraded,
    /// It keeps its work and its result, and goes on with the task's present files if it is unfinished.
    Kept,
    Dropped,
    Added,
    Accepted,
    Voided,
}

/// A person's word on one trial's reward.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ruling {
    pub decision: Decision,
    pub why: String,
    pub at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// What the grader wrote stands, whatever the watch found.
    Accepted,
    Voided,
}

impl Change {
    /// It touches no trial: dollars are worked out when a job is read.
    pub fn of_price(model: &str) -> Self {
        Self { what: format!("{SET_PRICE} {model}"), why: None, trials: Vec::new() }
    }

    pub fn sets_a_price(&self) -> bool {
        self.what.starts_with(SET_PRICE)
    }
}

impl Amendment {
    pub fn trials(&self) -> impl Iterator<Item = &AmendedTrial> {
        self.changes.iter().flat_map(|change| &change.trials)
    }
}
