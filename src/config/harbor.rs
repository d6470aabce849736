//! The settings as Harbor's `JobConfig` and `TrialConfig`, with secrets masked.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::arm::NAME_KEY;
use super::fields::OWN_TABLE;
use super::mask::{mask_kwargs, masked, masked_servers, masked_url};
use super::sampling::FEEDBACK_KEY;
use super::{Arm, Experiment, GitFolder, OWN_CLASS, PinnedDataset, Schedule, ScriptedModel, TaskOrigin, TaskRef};
use crate::syntax::folder_name;
use crate::task::Task;

impl Experiment {
    /// Harbor's job `config.json`. As a job file it gives this experiment and schedule again, secrets aside.
    pub fn harbor_config(&self, job_name: &str, jobs_dir: &Path, schedule: &Schedule) -> Value {
        let mut datasets = BTreeMap::<_, (Value, Vec<_>)>::new();
        let mut tasks = Vec::new();
        for task in &self.tasks {
            match self.dataset_of(task) {
                Some((dataset, name)) => {
                    let (_, names) = datasets.entry(dataset.to_string()).or_insert((dataset, Vec::new()));
                    names.push(name);
                }
                None => tasks.push(harbor_task(&task.path, task.source.as_ref(), task.origin.as_ref())),
            }
        }
        let datasets = datasets.into_values().map(|(mut dataset, names)| {
            dataset["task_names"] = names.into();
            dataset
        });
        let mut retry = json!(schedule.retry);
        retry["max_retries"] = schedule.max_retries.into();
        self.with_shared_keys(json!({
            "job_name": job_name,
            "jobs_dir": text(jobs_dir),
            "n_attempts": self.n_attempts,
            "n_concurrent_trials": schedule.concurrency,
            "retry": retry,
            "metrics": Vec::from_iter(self.metrics.iter().map(|metric| json!({"type": metric}))),
            "agents": Vec::from_iter(self.arms.iter().map(Arm::harbor_config)),
            "datasets": Vec::from_iter(datasets),
            "tasks": tasks,
            OWN_TABLE: self.own_keys(schedule),
        }))
    }

    /// The folder or the Hub's dataset that the task is in, with the name that filters know it by there.
    fn dataset_of(&self, task: &TaskRef) -> Option<(Value, String)> {
        match &task.origin {
            None => {
                let folder = task.path.parent().filter(|parent| task.source == Some(folder_name(parent)))?;
                Some((json!({"path": text(folder)}), task.name()))
            }
            Some(origin @ TaskOrigin::Package(package)) => {
                let has_it =
                    |it: &&PinnedDataset| it.name.is_some() && it.name == task.source && it.tasks.contains(origin);
                let dataset = self.datasets.iter().find(has_it)?;
                Some((json!({"name": dataset.name, "ref": dataset.version}), package.name.clone()))
            }
            Some(_) => None,
        }
    }

    pub fn origin_of(&self, task: &Task) -> Option<&TaskOrigin> {
        self.task(&task.dir_name)?.origin.as_ref()
    }

    /// Harbor's trial `config.json`, but for `trial_name`, `trials_dir` and `job_id`.
    /// Its `agent`, `environment` and `verifier` are also those of the trial's lock.
    pub fn harbor_trial_config(&self, arm: &Arm, task: &Task) -> Value {
        self.with_shared_keys(json!({
            "task": harbor_task(&task.dir, task.source.as_ref(), self.origin_of(task)),
            "agent": arm.harbor_config(),
        }))
    }

    fn with_shared_keys(&self, mut config: Value) -> Value {
        let environment = &self.environment;
        let policy = |ignore| if ignore { "ignore" } else { "auto" };
        config["schema_version"] = 1.into();
        config["timeout_multiplier"] = self.timeout_multiplier.into();
        config["agent_timeout_multiplier"] = self.agent_timeout_multiplier.into();
        config["verifier_timeout_multiplier"] = self.verifier_timeout_multiplier.into();
        config["agent_setup_timeout_multiplier"] = self.agent_setup_timeout_multiplier.into();
        config["environment_build_timeout_multiplier"] = self.environment_build_timeout_multiplier.into();
        config["environment"] = json!({
            "type": "docker",
            "force_build": environment.force_build,
            "delete": false,
            "cpu_enforcement_policy": policy(environment.ignore_cpus),
            "memory_enforcement_policy": policy(environment.ignore_memory),
            "override_cpus": environment.override_cpus,
            "override_memory_mb": environment.override_memory_mb,
            "override_gpus": environment.override_gpus,
            "mounts": environment.mounts,
            "extra_docker_compose": Vec::from_iter(environment.extra_docker_compose.iter().map(|path| text(path))),
            "extra_allowed_hosts": environment.extra_allowed_hosts,
            "env": masked(&environment.env),
        });
        config["verifier"] = json!(self.verifier);
        config["artifacts"] = json!(self.artifacts);
        config["extra_instructions"] = json!(self.extra_instructions);
        config
    }

    fn own_keys(&self, schedule: &Schedule) -> Value {
        json!({
            "feedback_mode": self.feedback_mode,
            "timed_gradings": self.timed_gradings.map(|_| true),
            "grading_interval_sec": self.timed_gradings.map(|timed| timed.interval.as_secs_f64()),
            "active_budget_sec": self.timed_gradings.and_then(|timed| Some(timed.active_budget?.as_secs_f64())),
            "eval_interval_sec": self.sampling.interval.map(|interval| interval.as_secs_f64()),
            "max_submissions": self.sampling.max_submissions,
            "submission_cooldown_sec": self.sampling.cooldown.map(|cooldown| cooldown.as_secs_f64()),
            "services": self.services,
            "spared_commands": self.spared_commands,
            "allow_host_access": self.allow_host_access,
            "expected_shape": self.expected_shape,
            "prices": self.prices,
            "scripted_model": match &self.scripted_model {
                Some(ScriptedModel::File(path)) => text(path),
                builtin => builtin.is_some().into(),
            },
            "provider_outage_sec": schedule.provider_outage_limit.as_secs_f64(),
            "model_idle_sec": schedule.model_idle_timeout.as_secs_f64(),
            "trial_caps": schedule.trial_caps,
            "job_caps": schedule.job_caps,
            "admit_cpus": schedule.admit_cpus,
            "admit_memory_mb": schedule.admit_memory_mb,
            "min_free_disk_mb": schedule.min_free_disk_mb,
            "checkpoints": schedule.checkpoints,
            "max_checkpoint_mb": schedule.max_checkpoint_mb,
        })
    }
}

impl Arm {
    /// Harbor's `AgentConfig`.
    pub fn harbor_config(&self) -> Value {
        let mut config = agent(self);
        config["env"] = json!(masked(&self.env));
        mask_kwargs(&mut config["kwargs"]);
        config["mcp_servers"] = json!(masked_servers(&self.mcp_servers));
        if let Some(url) = &self.base_url {
            config["base_url"] = masked_url(url).into();
        }
        config
    }
}

/// An entry of `agents`, secrets included.
fn agent(arm: &Arm) -> Value {
    let mut kwargs = arm.agent.kwargs();
    kwargs[NAME_KEY] = arm.name.as_str().into();
    if let Some(feedback) = arm.feedback {
        kwargs[FEEDBACK_KEY] = json!(feedback);
    }
    let seconds = |timeout: Option<std::time::Duration>| timeout.map(|timeout| timeout.as_secs_f64());
    let is_own_class = arm.agent.name() == OWN_CLASS;
    json!({
        "name": (!is_own_class).then(|| arm.agent.name()),
        "import_path": arm.agent.import_path().filter(|_| is_own_class),
        "base_url": arm.base_url,
        "model_api_key_name": arm.model_api_key_name,
        "model_api_format": arm.model_api_format,
        "model_name": arm.model_name,
        "override_timeout_sec": seconds(arm.override_timeout),
        "override_setup_timeout_sec": seconds(arm.override_setup_timeout),
        "max_timeout_sec": seconds(arm.max_timeout),
        "kwargs": kwargs,
        "env": arm.env,
        "mcp_servers": arm.mcp_servers,
        "extra_allowed_hosts": arm.extra_allowed_hosts,
        "skills": skills(arm),
        "n_concurrent": arm.n_concurrent,
        "concurrency_group": arm.concurrency_group,
    })
}

/// The value at `path` in that entry.
pub(super) fn agent_setting(arm: &Arm, path: &[&str]) -> Value {
    path.iter().fold(&agent(arm), |value, key| &value[key]).clone()
}

fn skills(arm: &Arm) -> Vec<Value> {
    let found = arm.skills.iter().flat_map(|skills| skills.sources.values()).map(|folder| text(folder));
    found.chain(arm.written_skills.iter().map(|written| json!(written))).collect()
}

/// Harbor's `TaskConfig`.
fn harbor_task(folder: &Path, source: Option<&String>, origin: Option<&TaskOrigin>) -> Value {
    let mut config = match origin {
        Some(TaskOrigin::Package(package)) => json!({"name": package.name, "ref": package.digest}),
        Some(TaskOrigin::Git(folder)) if folder.path.is_empty() => {
            json!(GitFolder { path: ".".to_owned(), ..folder.clone() })
        }
        Some(TaskOrigin::Git(folder)) => json!(folder),
        Some(TaskOrigin::Converted { file, .. }) => json!({"path": text(file)}),
        _ => json!({"path": text(folder)}),
    };
    config["source"] = json!(source);
    config
}

fn text(path: &Path) -> Value {
    path.to_string_lossy().into()
}
