//! What defines a job's results. It is stored in the job's folder, and may not change on resume.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::differences::differences;
use super::mask;
use super::{Arm, Services, seconds};
use crate::error::{Error, Result};
use crate::record::Usage;
use crate::task::{self, AllowedHost, Artifact, EnvTable, Needs, Task};

/// Serialising it masks every secret; [`Experiment::restore_secrets`] brings them back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Experiment {
    pub tasks: Vec<TaskRef>,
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
    pub services: Services,
    /// By the name of a task's folder: commands that are never frozen or ended.
    pub spared_commands: BTreeMap<String, Vec<String>>,
    pub allow_host_access: bool,
    pub expected_shape: Option<Shape>,
    /// By model name, with or without its provider.
    pub prices: BTreeMap<String, Price>,
    pub scripted_model: Option<ScriptedModel>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskRef {
    /// Absolute.
    pub path: PathBuf,
    /// The dataset's name.
    pub source: Option<String>,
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

/// What a checkout must look like. A part that is `None` is not checked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub tasks: Option<usize>,
    pub offline: Option<usize>,
    pub separate_verifiers: Option<BTreeSet<String>>,
}

/// US dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub cached_input: f64,
    /// `None` is the price of other input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
    pub output: f64,
}

impl Price {
    /// Cached and cache-writing tokens are part of the input, and reasoning tokens part of the output.
    pub fn of(&self, usage: Usage) -> f64 {
        let plain = usage.input_tokens.saturating_sub(usage.cached_tokens).saturating_sub(usage.cache_write_tokens);
        let parts = [
            (plain, self.input),
            (usage.cached_tokens, self.cached_input),
            (usage.cache_write_tokens, self.cache_write.unwrap_or(self.input)),
            (usage.output_tokens, self.output),
        ];
        parts.iter().map(|&(tokens, per_million)| tokens as f64 * per_million).sum::<f64>() / 1e6
    }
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
        Self { path, source, copy: None }
    }

    /// That of its folder.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn load(&self, needs: Needs) -> Result<Task> {
        let task = Task { source: self.source.clone(), ..Task::load(self.copy.as_deref().unwrap_or(&self.path))? };
        task.check_files(needs)?;
        Ok(task)
    }
}

impl Default for Experiment {
    fn default() -> Self {
        Self {
            tasks: Vec::new(),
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
            services: Services::Auto,
            spared_commands: BTreeMap::new(),
            allow_host_access: false,
            expected_shape: None,
            prices: BTreeMap::new(),
            scripted_model: None,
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
        reference.load(Needs { solution: self.runs_solution(), tests: !self.verifier.disable })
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
}

impl Shape {
    pub fn check(&self, tasks: &[Task]) -> Result<()> {
        let mut causes = Vec::new();
        let offline = tasks.iter().filter(|task| task.is_offline()).count();
        for (what, expected, found) in [("tasks", self.tasks, tasks.len()), ("offline tasks", self.offline, offline)] {
            if let Some(expected) = expected.filter(|expected| *expected != found) {
                causes.push(format!("expected {expected} {what}, found {found}"));
            }
        }
        let separate = tasks.iter().filter(|task| task.has_separate_verifier());
        let separate: BTreeSet<_> = separate.map(|task| task.dir_name.clone()).collect();
        if let Some(expected) = self.separate_verifiers.as_ref().filter(|expected| **expected != separate) {
            let expected = Vec::from_iter(expected);
            let separate = Vec::from_iter(separate);
            causes.push(format!("expected separate verifiers in {expected:?}, found them in {separate:?}"));
        }
        if causes.is_empty() {
            return Ok(());
        }
        Err(Error { causes, ..Error::failed("the tasks do not have the expected shape") }.hint(
            "LHTB's revisions differ: check out the intended one, or pass a job file whose \
             `lhtb_docker.expected_shape` describes yours",
        ))
    }
}
