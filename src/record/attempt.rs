//! An attempt that a trial has put aside. Its files stay under `attempts`, and its cost still counts.

use serde::{Deserialize, Serialize};

use super::{Exception, Spend};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EarlierAttempt {
    /// Relative to the trial's folder.
    pub folder: String,
    pub exception: Exception,
    pub spend: Spend,
    /// Whether it used up a retry.
    pub retried: bool,
    /// The checkpoint that the trial went back to. `spend` is then only what was paid after it.
    #[serde(default)]
    pub restored_from: Option<String>,
    /// Whether an amendment put it aside.
    #[serde(default)]
    pub amended: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AsideReason {
    Retry,
    /// Its containers vanished while no runner watched them.
    Loss,
    /// The trial goes back to this checkpoint.
    Rollback(String),
    /// The trial runs again, or is regraded.
    Amendment,
    /// It went on after an amendment had changed the tests of a finished step, and is now regraded.
    StaleTests,
}

impl EarlierAttempt {
    pub(super) fn new(folder: String, exception: Exception, spend: Spend, reason: AsideReason) -> Self {
        let retried = reason == AsideReason::Retry;
        let amended = matches!(reason, AsideReason::Amendment | AsideReason::StaleTests);
        let restored_from = match reason {
            AsideReason::Rollback(checkpoint) => Some(checkpoint),
            _ => None,
        };
        Self { folder, exception, spend, retried, restored_from, amended }
    }
}
