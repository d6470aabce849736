//! What an agent keeps in a trial's record. Only that agent knows what it means.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// Its keys stand among those of the trial, phase or wake that holds it, so they must differ from them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AgentState(Map<String, Value>);

impl AgentState {
    /// `None` if the key is not set, or is null.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        T::deserialize(self.0.get(key)?).ok()
    }

    pub fn set(&mut self, key: &str, value: impl Serialize) {
        self.0.insert(key.to_owned(), json!(value));
    }
}
