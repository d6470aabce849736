//! What the engine gave a trial's main container, which can move a score and is no setting of the job.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    /// Docker's version.
    pub engine: String,
    /// `containerd`, or the name of a storage driver.
    pub store: String,
    pub rootless: bool,
    /// The soft and the hard limit.
    pub open_files: Option<(u64, u64)>,
    /// `cpus` and `memory`, if the engine accepted that limit and it does not hold inside.
    pub unenforced_limits: Vec<String>,
}
