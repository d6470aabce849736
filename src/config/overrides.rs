//! What flags and variables change. Most become small job files, so that one reader checks every source.

use std::path::PathBuf;

use serde_yaml::{Mapping, Value};

use super::host::{self, setting};
use super::{AuditScope, Host, Setting, settings};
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
    pub named: NamedTasks,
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
    pub audit: Option<AuditScope>,
    /// For a job that neither a flag nor a job file names.
    pub usual_job_name: Option<String>,
}

/// The flags that name tasks, also in place of the job file's.
#[derive(Clone, Default)]
pub struct NamedTasks {
    /// Each is `NAME` or `NAME@REF`.
    pub datasets: Vec<String>,
    pub tasks: Vec<String>,
    pub registry_url: Option<String>,
    pub registry_path: Option<String>,
    /// With this one, and with `git_url`, the paths are those in the repository.
    pub repository: Option<String>,
    pub git_url: Option<String>,
    pub git_commit: Option<String>,
}

#[derive(Clone)]
pub struct Override {
    /// The flag or variable, for messages.
    pub(super) origin: String,
    pub(super) key: String,
    pub(super) value: Value,
}

impl Overrides {
    /// The machine's settings, with `--env-file` and `--base-url` applied.
    pub fn host(&self) -> Result<Host> {
        let mut host = Host::load(self.env_file.as_deref(), &settings::variables(), &self.ignored_variables)?;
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

    /// Those of `settings` whose variable is set.
    pub(super) fn from_variables(host: &Host, settings: impl IntoIterator<Item = Setting>) -> Vec<Self> {
        let of_setting =
            |Setting { key, variable, .. }| Some(Self::new(variable?, key, setting(&host.vars, variable?)?));
        settings.into_iter().filter_map(of_setting).collect()
    }

    /// An agent reads text by itself for the keys that it knows. For others, text is JSON if it can be, as in Harbor.
    pub(super) fn value_for(&self, is_known_key: bool) -> Value {
        if is_known_key {
            return self.value.clone();
        }
        match self.value.as_str().map(str::trim) {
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
