//! An arm's agent as the settings see it: a name, and options that only that agent understands.

use std::any::Any;
use std::fmt::Debug;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use crate::error::Result;
use crate::syntax::Field;

/// As in Harbor.
const DEFAULT_AGENT: &str = "oracle";

/// The `kwargs` of one agent. They are stored beside its name, as serde writes them.
pub trait AgentOptions: Storable + Any + Debug + Send + Sync {
    fn name(&self) -> &'static str;

    /// The Harbor class that a job file may give in place of the name.
    fn import_path(&self) -> Option<&'static str> {
        None
    }

    fn calls_model(&self) -> bool {
        false
    }

    fn runs_solution(&self) -> bool {
        false
    }

    /// The keys that `set` understands.
    fn keys(&self) -> &'static [&'static str] {
        &[]
    }

    /// Keys that stand for one setting, so that a source may give only one of them.
    fn rival_keys(&self) -> &'static [&'static str] {
        &[]
    }

    fn set(&mut self, _key: &str, _value: &Field) -> Result<()> {
        Ok(())
    }

    /// Refuses options that do not go together.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// The options as a job file would give them.
    fn kwargs(&self) -> Value {
        self.to_json()
    }

    /// For an agent that can work in several ways.
    fn mode(&self) -> Option<&'static str> {
        None
    }
}

/// What `Clone` and serde give, in a form that a trait object can have.
pub trait Storable {
    fn to_box(&self) -> Box<dyn AgentOptions>;
    fn to_json(&self) -> Value;
    fn read_json(&self, stored: &Value) -> serde_json::Result<Box<dyn AgentOptions>>;
}

impl<T: AgentOptions + Clone + Serialize + DeserializeOwned> Storable for T {
    fn to_box(&self) -> Box<dyn AgentOptions> {
        Box::new(self.clone())
    }

    fn to_json(&self) -> Value {
        json!(self)
    }

    fn read_json(&self, stored: &Value) -> serde_json::Result<Box<dyn AgentOptions>> {
        Ok(Box::new(T::deserialize(stored)?))
    }
}

/// Makes the default options of an agent. The agents lie above this module, and hand these in when the program links.
pub struct KnownAgent(pub fn() -> Box<dyn AgentOptions>);

inventory::collect!(KnownAgent);

/// Every agent with its default options, by name.
pub fn known_agents() -> Vec<Box<dyn AgentOptions>> {
    let mut agents = Vec::from_iter(inventory::iter::<KnownAgent>.into_iter().map(|known| known.0()));
    agents.sort_by_key(|agent| agent.name());
    agents
}

fn named(name: &str) -> Option<Box<dyn AgentOptions>> {
    known_agents().into_iter().find(|agent| agent.name() == name)
}

impl dyn AgentOptions {
    pub fn downcast<T: AgentOptions>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

impl Default for Box<dyn AgentOptions> {
    fn default() -> Self {
        named(DEFAULT_AGENT).expect("the default agent is registered")
    }
}

impl Clone for Box<dyn AgentOptions> {
    fn clone(&self) -> Self {
        self.to_box()
    }
}

impl PartialEq for dyn AgentOptions {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name() && self.to_json() == other.to_json()
    }
}

/// Without this, a struct that holds the box cannot derive `PartialEq`: the compiler takes that for a move.
impl PartialEq<&Self> for Box<dyn AgentOptions> {
    fn eq(&self, other: &&Self) -> bool {
        **self == ***other
    }
}

impl Serialize for dyn AgentOptions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut stored = self.to_json();
        stored["name"] = json!(self.name());
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Box<dyn AgentOptions> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = Value::deserialize(deserializer)?;
        let name = stored["name"].as_str().unwrap_or_default();
        let agent = named(name).ok_or_else(|| D::Error::custom(format!("this release has no agent {name:?}")))?;
        agent.read_json(&stored).map_err(D::Error::custom)
    }
}
