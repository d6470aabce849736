//! What flags and variables change. Most become small job files, so that one reader checks every source.

use std::path::PathBuf;

use serde_yaml::{Mapping, Value};

use super::host::{self, setting};
use super::{Host, var};
use crate::error::Result;

/// The command line's share of the settings.
#[derive(Clone, Default)]
pub struct Overrides {
    pub job_files: Vec<PathBuf>,
    pub env_file: Option<PathBuf>,
    /// Settings that count as unset, whatever the environment and `.env` say.
    pub ignored_variables: Vec<&'static str>,
    pub base_url: Option<String>,
    /// Tasks or datasets, in place of the job file's.
    pub paths: Vec<PathBuf>,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub n_tasks: Option<usize>,
    pub agents: Vec<String>,
    pub models: Vec<String>,
    /// Keys of the job file, dotted: `verifier.disable`.
    pub job: Vec<Override>,
    /// Keys of every arm: `override_timeout_sec`, `env`.
    pub arms: Vec<Override>,
    /// Keys of every arm's `kwargs`.
    pub kwargs: Vec<Override>,
}

#[derive(Clone)]
pub struct Override {
    /// The flag or variable, for messages.
    pub(super) origin: String,
    pub(super) key: String,
    pub(super) value: Value,
}

pub(super) const SCHEDULE_VARIABLES: &[(&str, &str)] = &[
    (var::CONCURRENCY, "n_concurrent_trials"),
    (var::LHTB_MAX_RETRIES, "retry.max_retries"),
    (var::LHTB_PROVIDER_OUTAGE_SEC, "lhtb_docker.provider_outage_sec"),
    (var::LHTB_MODEL_IDLE_SEC, "lhtb_docker.model_idle_sec"),
    (var::LHTB_MIN_FREE_DISK_MB, "lhtb_docker.min_free_disk_mb"),
];
pub(super) const EXPERIMENT_VARIABLES: &[(&str, &str)] =
    &[(var::HB_VERIFIER_FEEDBACK_MODE, "lhtb_docker.feedback_mode")];
pub(super) const ARM_VARIABLES: &[(&str, &str)] = &[(var::AGENT_TIMEOUT_SEC, "override_timeout_sec")];
pub(super) const KWARG_VARIABLES: &[(&str, &str)] = &[
    (var::REASONING_EFFORT, "reasoning_effort"),
    (var::HB_CONTINUE_MODE, "continue_mode"),
    (var::LOOPX_EXECUTION_MODE, "execution_mode"),
    (var::LOOPX_ITERATION_CONTEXT, "iteration_context"),
    (var::LOOPX_TASK_ENTRY, "task_entry"),
    (var::LOOPX_VALIDATION_COMMAND_JSON, "validation_command"),
    (var::LOOPX_PLANNING_TIMEOUT_SEC, "planning_timeout_sec"),
    (var::LOOPX_SCHEDULER_TIMEOUT_SEC, "scheduler_timeout_sec"),
    (var::LOOPX_CODEX_TURN_TIMEOUT_SEC, "turn_timeout_sec"),
    (var::LOOPX_REPLAN_AFTER_TODOS, "replan_after_todos"),
    (var::LOOPX_REPLAN_AFTER_TURNS, "replan_after_turns"),
];

impl Overrides {
    /// The machine's settings, with `--env-file` and `--base-url` applied.
    pub fn host(&self) -> Result<Host> {
        let mut host = Host::load(self.env_file.as_deref(), &self.ignored_variables)?;
        if let Some(url) = &self.base_url {
            host.base_url = Some(host::base_url("--base-url", url)?);
            host.anthropic_base_url.clone_from(&host.base_url);
        }
        Ok(host)
    }
}

impl Override {
    pub fn new(origin: impl Into<String>, key: impl Into<String>, value: impl Into<Value>) -> Self {
        Self { origin: origin.into(), key: key.into(), value: value.into() }
    }

    pub(super) fn from_variables(host: &Host, variables: &[(&str, &str)]) -> Vec<Self> {
        variables.iter().filter_map(|(name, key)| Some(Self::new(*name, *key, setting(&host.vars, name)?))).collect()
    }

    /// An agent reads text by itself for the keys that it knows. For others, text is JSON if it can be, as in Harbor.
    pub(super) fn value_for(&self, is_known_key: bool) -> Value {
        match self.value.as_str().filter(|_| !is_known_key).map(str::trim) {
            Some("True") => true.into(),
            Some("False") => false.into(),
            Some("None") => Value::Null,
            Some(text) => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
            None => self.value.clone(),
        }
    }

    /// The document that holds only this key.
    pub(super) fn document(&self) -> Value {
        let nest = |value, key: &str| Value::Mapping(Mapping::from_iter([(key.into(), value)]));
        self.key.rsplit('.').fold(self.value.clone(), nest)
    }
}
