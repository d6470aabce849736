//! One arm of an experiment: an agent with its model and settings.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CodexOptions, seconds, secret};
use crate::task::{EnvTable, McpServer};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Arm {
    /// Unique in its job.
    pub name: String,
    pub agent: Agent,
    /// `provider/model`, or the model alone. A codex arm always has one.
    pub model_name: Option<String>,
    #[serde(serialize_with = "secret::serialize_env")]
    pub env: EnvTable,
    #[serde(rename = "override_timeout_sec", with = "seconds::optional")]
    pub override_timeout: Option<Duration>,
    #[serde(rename = "max_timeout_sec", with = "seconds::optional")]
    pub max_timeout: Option<Duration>,
    #[serde(rename = "override_setup_timeout_sec", with = "seconds::optional")]
    pub override_setup_timeout: Option<Duration>,
    pub mcp_servers: Vec<McpServer>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "lowercase")]
pub enum Agent {
    Codex(CodexOptions),
    #[default]
    Oracle,
    Nop,
}

impl Agent {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Codex(_) => "codex",
            Self::Oracle => "oracle",
            Self::Nop => "nop",
        }
    }
}

impl Arm {
    pub fn codex(&self) -> Option<&CodexOptions> {
        match &self.agent {
            Agent::Codex(options) => Some(options),
            Agent::Oracle | Agent::Nop => None,
        }
    }

    /// The part of `model_name` before its first slash.
    pub fn provider(&self) -> Option<&str> {
        self.model_name.as_ref()?.split_once('/').map(|(provider, _)| provider)
    }

    /// `model_name` without its provider: what requests ask for.
    pub fn model(&self) -> Option<&str> {
        let name = self.model_name.as_deref()?;
        Some(name.split_once('/').map_or(name, |(_, model)| model))
    }
}
