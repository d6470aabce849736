//! The programs, the engine and the providers that a job ran with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    pub lhtb_docker: String,
    pub engine: String,
    pub engine_api: String,
    pub kernel: String,
    /// `containerd`, or the name of a storage driver.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub store: String,
    /// Versions by program. Empty when no arm calls a model.
    pub runtime: BTreeMap<String, String>,
    pub runtime_volume: Option<String>,
    /// The volume of each part that is mounted inside that one. Empty if it holds the parts itself.
    pub runtime_parts: BTreeMap<String, String>,
    /// By the arm's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub arm_providers: BTreeMap<String, ArmProviders>,
    /// What each of Harbor's classes says that it is, by the arm's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub agents: BTreeMap<String, AgentIdentity>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ArmProviders {
    /// Each that the arm has used, in order.
    pub addresses: Vec<String>,
    /// What requests call its model.
    pub request_model: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentIdentity {
    pub name: String,
    pub version: Option<String>,
}

impl Provenance {
    /// The address of each provider that the arm has used, in order.
    pub fn providers_of(&self, arm: &str) -> &[String] {
        self.arm_providers.get(arm).map_or(&[], |own| &own.addresses)
    }

    /// Whether `versions` agree with ours on each program that both have. A job of format 1 lists unused ones too.
    pub fn has_same_programs(&self, versions: &BTreeMap<String, String>) -> bool {
        let in_both = |program: &&String| versions.contains_key(*program);
        let commit =
            |versions: &BTreeMap<String, String>, program: &str| versions.get(&format!("{program}_commit")).cloned();
        let is_same = |program: &String| {
            self.runtime[program] == versions[program] && commit(&self.runtime, program) == commit(versions, program)
        };
        self.runtime.keys().filter(in_both).all(is_same)
    }
}
