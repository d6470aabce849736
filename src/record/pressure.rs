//! How crowded the machine was while an agent worked.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuPressure {
    /// In which something on the machine waited for a CPU.
    pub stalled_sec: f64,
    pub measured_sec: f64,
}
