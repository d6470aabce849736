//! `live.json`: where a running trial stands, small enough to be rewritten every second.

use serde::{Deserialize, Serialize};

use super::{Spend, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Live {
    pub updated_at: Time,
    pub stage: Stage,
    /// The index of the step that the times below belong to.
    pub step: usize,
    pub phase: u32,
    pub wakes: u32,
    pub budget_sec: Option<f64>,
    pub spent_sec: f64,
    /// The record's at that moment. A reading from before more was given back is too high.
    pub uncharged_sec: Option<f64>,
    pub last_request_at: Option<Time>,
    pub interim_reward: Option<f64>,
    /// This attempt's, the running wake included.
    pub spend: Spend,
    /// An estimate of the requests that are not answered yet, which stands if the runner dies.
    pub in_flight: Spend,
    pub earlier_spend: Spend,
    pub memory_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Queued,
    /// Docker has no subnet left.
    WaitingForNetwork,
    Starting,
    Setup,
    Agent,
    /// Sleeping as the scheduler asks, or backing off.
    Waiting,
    InterimGrading,
    Grading,
    Parked,
    Done,
}
