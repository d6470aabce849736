//! A task in Harbor's format, normalised: old spellings are gone and every fallback is resolved.

mod dataset;
mod environment;
mod files;
mod fingerprint;
mod judge;
mod layout;
mod manifest;
mod network;
mod parts;
mod reader;
mod rescale;
pub mod sforge;
#[cfg(test)]
mod tests;
mod tree;
mod warnings;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub use dataset::{discover, load_all, refuse_all};
pub use environment::{Environment, Healthcheck};
pub use files::TaskFiles;
pub use fingerprint::Fingerprint;
pub use judge::{Best, INFINITE_SCORE, Judge, Marks, OUTPUT_MARKS, Parser};
pub use layout::COMPOSE_FILE;
pub use manifest::{MANIFEST, absolute};
pub use network::{AllowedHost, Network};
pub use parts::{Artifact, CollectHook, EnvTable, MAIN_SERVICE, McpServer, McpTransport};
pub use reader::{Digests, Needs, Reader};
pub use tree::files;
pub use warnings::GroupedWarnings;

/// The first line of a Dockerfile may give its image a name that holds a hash of its inputs.
pub const NAME_DIRECTIVE: &str = "# lhtb-docker name: ";

pub type Metadata = BTreeMap<String, serde_json::Value>;

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// Absolute.
    pub dir: PathBuf,
    /// What filters, trial names and locks call the task.
    pub dir_name: String,
    /// What results call the task: `[task] name`, or else the folder's name.
    pub name: String,
    /// The name of the dataset that it was selected from.
    pub source: Option<String>,
    pub environment: Environment,
    /// Never empty: a task without `[[steps]]` has one step with no name.
    pub steps: Vec<Step>,
    pub reward_strategy: RewardStrategy,
    pub solution_env: EnvTable,
    pub continue_until_timeout: bool,
    /// The `[metadata]` table, which only reports read.
    pub metadata: Metadata,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RewardStrategy {
    Mean,
    Final,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub name: Option<String>,
    pub instruction_path: PathBuf,
    pub agent: AgentSettings,
    pub verifier: VerifierSettings,
    /// The least value of each reward key that lets the next step run.
    pub min_reward: BTreeMap<String, f64>,
    /// The step's own check; the environment's runs once, before the first step.
    pub healthcheck: Option<Healthcheck>,
    /// The task's, then the step's.
    pub artifacts: Vec<Artifact>,
    /// The folders that exist and make up `/tests`; a later one overlays an earlier one.
    pub tests_dirs: Vec<PathBuf>,
    pub solution_dir: PathBuf,
    /// Copied into the working directory before the step; its `setup.sh` is then run.
    pub workdir_upload: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AgentSettings {
    pub timeout: Option<Duration>,
    pub user: Option<String>,
    /// `None` is the environment's.
    pub network: Option<Network>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VerifierSettings {
    pub timeout: Duration,
    pub user: Option<String>,
    /// The task's, overlaid with the step's.
    pub env: EnvTable,
    /// `None` is the environment's.
    pub network: Option<Network>,
    /// The task's, then the step's.
    pub collect: Vec<CollectHook>,
    pub separate: Option<SeparateVerifier>,
    /// Only with a separate verifier.
    pub judge: Option<Judge>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SeparateVerifier {
    pub environment: Environment,
    /// False when there is no `[verifier.environment]`, and `environment` is the agent's without its healthcheck.
    pub declared: bool,
}

impl Task {
    pub fn environment_dir(&self) -> PathBuf {
        self.dir.join("environment")
    }

    pub fn is_offline(&self) -> bool {
        self.environment.network == Network::Offline
    }

    pub fn has_separate_verifier(&self) -> bool {
        self.steps.iter().any(|step| step.verifier.separate.is_some())
    }
}
