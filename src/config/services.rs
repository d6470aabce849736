//! What becomes of the processes that the agent has left, while the tests run.

use serde::{Deserialize, Deserializer, Serialize};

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
    pub(super) fn read(field: &Field) -> Result<Self> {
        field.choice(&[("auto", Self::Auto), ("run", Self::Run), ("on-call", Self::OnCall), ("none", Self::None)])
    }

    pub(super) fn of_keep_services(keeps: bool) -> Self {
        if keeps { Self::Run } else { Self::Auto }
    }

    /// A plan of format 1 may have `keep_services` in its place.
    pub(super) fn stored<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::Bool(keeps) => Ok(Self::of_keep_services(keeps)),
            word => Self::deserialize(word).map_err(serde::de::Error::custom),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Services;
    use crate::config::Experiment;

    #[test]
    fn a_stored_plan_has_a_mode_or_keep_services() {
        let read = |plan| serde_json::from_value::<Experiment>(plan).unwrap().services;
        assert_eq!(read(json!({"keep_services": true})), Services::Run);
        assert_eq!(read(json!({"keep_services": false})), Services::Auto);
        for services in [Services::Auto, Services::Run, Services::OnCall, Services::None] {
            assert_eq!(read(json!(Experiment { services, ..Experiment::default() })), services);
        }
    }
}
