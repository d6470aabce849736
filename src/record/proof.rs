//! What a regrade knows of the first grading of its work, and how the restored work has stood up to that.

use serde::{Deserialize, Serialize};

use super::{Exception, GradingWatch, HeldVariables, Rewards};

/// Of one step, where its work was done.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FirstGrading {
    /// Absent if there was none, or none that says what the work was worth.
    pub rewards: Option<Rewards>,
    pub exception: Option<Exception>,
    pub watch: Option<GradingWatch>,
    pub tests_digest: Option<String>,
    /// What the job held of the host's variables.
    pub variables: HeldVariables,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RestoreProof {
    /// Whether the tests and their variables are still the first ones.
    pub has_same_tests: bool,
    /// What the original had and the restored work lacks, in words.
    pub lost: Vec<String>,
    /// Whether the tests could have called on processes of the agent's.
    pub lacks_services: bool,
    /// What the first tests gave, each time on a new restore.
    pub runs: Vec<Option<f64>>,
    /// Why they cannot be run.
    pub obstacle: Option<String>,
    /// Why the regrade's reward does not count.
    pub failure: Option<String>,
}
