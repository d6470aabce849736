//! An arm's agent as the settings see it: a name, and options that only that agent understands.

use std::any::Any;
use std::fmt::Debug;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use super::{ApiFormat, Host, OwnFiles, Secret, Setting};
use crate::error::Result;
use crate::syntax::Field;

/// As in Harbor.
const DEFAULT_AGENT: &str = "oracle";
/// The name of the agent that runs a class of the user's, and the key that gives it that class.
pub const OWN_CLASS: &str = "own-class";
pub const IMPORT_PATH_KEY: &str = "import_path";

/// The `kwargs` of one agent. They are stored beside its name, as serde writes them.
pub trait AgentOptions: Storable + Any + Debug + Send + Sync {
    fn name(&self) -> &str;

    /// The Harbor class that a job file may give in place of the name.
    fn import_path(&self) -> Option<&str> {
        None
    }

    /// What people call it.
    fn title(&self) -> &str {
        let class = self.import_path().and_then(|path| path.rsplit(':').next());
        class.filter(|_| self.name() == OWN_CLASS).unwrap_or(self.name())
    }

    /// What it can speak to a model, the usual one first. Empty if it calls none.
    fn api_formats(&self) -> &'static [ApiFormat] {
        &[]
    }

    /// Whether its program may use any of those, whatever the arm's model and `model_api_format` are.
    fn chooses_api_format(&self) -> bool {
        false
    }

    fn calls_model(&self) -> bool {
        !self.api_formats().is_empty()
    }

    /// Whether it cannot run without one.
    fn needs_model(&self) -> bool {
        self.calls_model()
    }

    fn runs_solution(&self) -> bool {
        false
    }

    /// Those that `set` understands.
    fn options(&self) -> &'static [Setting] {
        &[]
    }

    fn keys(&self) -> Vec<&'static str> {
        self.options().iter().map(|option| option.key).collect()
    }

    /// Whether `set` also takes other keys, for a program that checks them itself.
    fn passes_other_keys_on(&self) -> bool {
        false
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

    /// Finds the user's files that the options name, unless that has been done. None may hold one of `keys`.
    fn find_files(&mut self, _host: &Host, _keys: &[Secret]) -> Result<()> {
        Ok(())
    }

    fn own_files(&self) -> Option<&OwnFiles> {
        None
    }

    fn own_files_mut(&mut self) -> Option<&mut OwnFiles> {
        None
    }

    /// Has `find_files` take the user's files as they are now.
    fn forget_own_files(&mut self) {}

    /// The options as a job file would give them.
    fn kwargs(&self) -> Value {
        self.to_json()
    }

    /// For an agent that can work in several ways.
    fn mode(&self) -> Option<&str> {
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

/// Makes the default options of some agents. They lie above this module, and hand these in when the program links.
pub struct KnownAgents(pub fn() -> Vec<Box<dyn AgentOptions>>);

inventory::collect!(KnownAgents);

/// Every agent with its default options, by name.
pub fn known_agents() -> Vec<Box<dyn AgentOptions>> {
    let mut agents = Vec::from_iter(inventory::iter::<KnownAgents>.into_iter().flat_map(|known| known.0()));
    agents.sort_by(|one, other| one.name().cmp(other.name()));
    agents
}

pub(super) fn named(name: &str) -> Option<Box<dyn AgentOptions>> {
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
