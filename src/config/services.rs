//! What becomes of the processes that the agent has left, while the tests run.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::syntax::Field;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Services {
    /// `Run` after an agent that has ended by itself in an ordinary task, and `OnCall` otherwise.
    Auto,
    Run,
    /// Each is frozen until the tests connect to it.
    OnCall,
    None,
}

impl Services {
    pub(super) fn read_switch(field: &Field) -> Result<Self> {
        Ok(if field.boolean()? { Self::Run } else { Self::Auto })
    }

    pub(super) fn read(field: &Field) -> Result<Self> {
        field.choice(&[("auto", Self::Auto), ("run", Self::Run), ("on-call", Self::OnCall), ("none", Self::None)])
    }
}
