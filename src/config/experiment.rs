//! What defines a job's results. It is stored in the job's folder, and may not change on resume.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::differences::differences;
use super::mask;
use super::{
    Arm, AuditScope, Edition, Metric, PinnedDataset, Price, Sampling, Services, Shape, TaskOrigin, TimedGradings,
    seconds,
};
use crate::error::Result;
use crate::syntax::folder_name;
use crate::task::{self, AllowedHost, Artifact, EnvTable, Needs, Task};

/// Serialising it masks every secret; [`Experiment::restore_secrets`] brings them back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Experiment {
    pub tasks: Vec<TaskRef>,
    /// What each dataset's name resolved to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub datasets: Vec<PinnedDataset>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edition: Option<Edition>,
    pub n_attempts: u32,
    pub arms: Vec<Arm>,
    pub timeout_multiplier: f64,
    pub agent_timeout_multiplier: Option<f64>,
    pub verifier_timeout_multiplier: Option<f64>,
    pub agent_setup_timeout_multiplier: Option<f64>,
    pub environment_build_timeout_multiplier: Option<f64>,
    pub environment: EnvironmentOverrides,
    pub verifier: VerifierOverrides,
    pub artifacts: Vec<Artifact>,
    /// The texts of the files, then the strings.
    pub extra_instructions: Vec<String>,
    pub feedback_mode: FeedbackMode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timed_gradings: Option<TimedGradings>,
    #[serde(skip_serializing_if = "Sampling::is_unset")]
    pub sampling: Sampling,
    /// For the job's `result.json`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<Metric>,
    pub services: Services,
    /// By the name of a task's folder: commands that are never frozen or ended.
    pub spared_commands: BTreeMap<String, Vec<String>>,
    pub allow_host_access: bool,
    pub expected_shape: Option<Shape>,
    /// By model name, with or without its provider.
    pub prices: BTreeMap<String, Price>,
    pub scripted_model: Option<ScriptedModel>,
    /// Present if the job tests its tasks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit: Option<AuditScope>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskRef {
    /// Absolute.
    pub path: PathBuf,
    /// The dataset's name.
    pub source: Option<String>,
    /// Present if it was downloaded. Its path is then in the cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<TaskOrigin>,
    /// Where it was put together from what the job keeps, if it is no longer at `path`.
    #[serde(skip)]
    pub copy: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EnvironmentOverrides {
    #[serde(serialize_with = "mask::serialize_env")]
    pub env: EnvTable,
    pub force_build: bool,
    pub override_cpus: Option<f64>,
    pub override_memory_mb: Option<u64>,
    pub override_gpus: Option<u32>,
    pub ignore_cpus: bool,
    pub ignore_memory: bool,
    /// Compose's long form, for `main`. The source of a bind is absolute.
    pub mounts: Vec<Value>,
    /// Absolute.
    pub extra_docker_compose: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extra_allowed_hosts: Vec<AllowedHost>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VerifierOverrides {
    #[serde(serialize_with = "mask::serialize_env")]
    pub env: EnvTable,
    pub disable: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extra_allowed_hosts: Vec<AllowedHost>,
    #[serde(rename = "override_timeout_sec", with = "seconds::optional")]
    pub override_timeout: Option<Duration>,
    #[serde(rename = "max_timeout_sec", with = "seconds::optional")]
    pub max_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FeedbackMode {
    Binary,
    Diagnostic,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ScriptedModel {
    Builtin,
    /// Absolute.
    File(PathBuf),
}

impl TaskRef {
    pub fn new(path: PathBuf, source: Option<String>) -> Self {
        Self { path, source, origin: None, copy: None }
    }

    /// That of its folder.
    pub fn name(&self) -> String {
        folder_name(&self.path)
    }

    fn load(&self) -> Result<Task> {
        Ok(Task { source: self.source.clone(), ..Task::load(self.copy.as_deref().unwrap_or(&self.path))? })
    }
}

impl Default for Experiment {
    fn default() -> Self {
        Self {
            tasks: Vec::new(),
            datasets: Vec::new(),
            edition: None,
            n_attempts: 1,
            arms: Vec::new(),
            timeout_multiplier: 1.0,
            agent_timeout_multiplier: None,
            verifier_timeout_multiplier: None,
            agent_setup_timeout_multiplier: None,
            environment_build_timeout_multiplier: None,
            environment: EnvironmentOverrides::default(),
            verifier: VerifierOverrides::default(),
            artifacts: Vec::new(),
            extra_instructions: Vec::new(),
            feedback_mode: FeedbackMode::Binary,
            timed_gradings: None,
            sampling: Sampling::default(),
            metrics: Vec::new(),
            services: Services::Auto,
            spared_commands: BTreeMap::new(),
            allow_host_access: false,
            expected_shape: None,
            prices: BTreeMap::new(),
            scripted_model: None,
            audit: None,
        }
    }
}

impl Experiment {
    pub fn calls_model(&self) -> bool {
        self.arms.iter().any(|arm| arm.agent.calls_model())
    }

    pub fn runs_solution(&self) -> bool {
        self.arms.iter().any(|arm| arm.agent.runs_solution())
    }

    /// Loads the tasks and checks their files, or fails with every invalid one.
    pub fn load_tasks(&self) -> Result<Vec<Task>> {
        task::load_all(self.tasks.iter().map(|reference| self.load_task(reference)))
    }

    pub fn load_task(&self, reference: &TaskRef) -> Result<Task> {
        self.load_task_for(reference, self.runs_solution())
    }

    /// An audit also takes a task that has no solution.
    pub fn load_task_for(&self, reference: &TaskRef, runs_solution: bool) -> Result<Task> {
        let task = reference.load()?;
        let solution = runs_solution && (self.audit.is_none() || task.has_solution());
        task.check_files(Needs { solution, tests: !self.verifier.disable })?;
        Ok(task)
    }

    pub fn task(&self, name: &str) -> Option<&TaskRef> {
        self.tasks.iter().find(|task| task.name() == name)
    }

    pub fn arm(&self, name: &str) -> Option<&Arm> {
        self.arms.iter().find(|arm| arm.name == name)
    }

    /// What the trials of `arm` read of a task.
    pub fn needs(&self, arm: &Arm) -> Needs {
        Needs { solution: arm.agent.runs_solution(), tests: !self.verifier.disable }
    }

    /// The settings in which two experiments differ, such as `arms[0].model_name`.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        // Tasks are told apart by their digests, wherever they lie.
        let portable = |experiment: &Self| {
            let mut stored = serde_json::json!(experiment);
            stored["tasks"] = experiment.tasks.iter().map(TaskRef::name).collect();
            stored
        };
        differences(&portable(self), &portable(other))
    }

    /// The same, without what follows from the tasks that were named.
    pub fn differences_but_in_tasks(&self, other: &Self) -> Vec<String> {
        let of_tasks = ["tasks", "datasets", "edition", "expected_shape"];
        let mut names = self.differences(other);
        names.retain(|name| !of_tasks.iter().any(|start| name.starts_with(start)));
        names
    }
}
