//! Hidden gradings at fixed readings of the agent's clock, as LHTB 2.0 has them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::seconds;
use crate::error::Result;
use crate::syntax::Field;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimedGradings {
    #[serde(rename = "interval_sec", with = "seconds")]
    pub interval: Duration,
    /// The agent's time in every task, whatever the task and the arm say.
    #[serde(rename = "active_budget_sec", with = "seconds::optional")]
    pub active_budget: Option<Duration>,
}

pub(super) fn interval(field: &Field) -> Result<Duration> {
    field.within(1.0..=1e8).map(Duration::from_secs_f64)
}
