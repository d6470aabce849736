//! A trial's `config.json`, `lock.json` and `result.json`, in Harbor's form.

use serde_json::{Value, json};

use super::score;
use crate::config::{Arm, Experiment, TaskOrigin};
use crate::error::Result;
use crate::record::{
    AgentInfo, JobDir, JobPlan, ModelInfo, PlannedTrial, TrialDir, TrialRecord, TrialResult, write_json,
};
use crate::task::{RewardStrategy, Task};

pub struct TrialFiles {
    dir: TrialDir,
    pub lock: Value,
    /// The part of the result that is known from the start.
    blank: TrialResult,
    strategy: RewardStrategy,
}

/// Where a task came from, as a result and as a lock say it.
struct TaskPlace {
    id: Value,
    locked: Value,
}

impl TaskPlace {
    fn new(task: &Task, origin: Option<&TaskOrigin>) -> Self {
        let (kind, id) = match origin {
            Some(TaskOrigin::Package(package)) => {
                let (organisation, name) = package.parts();
                let id = json!({"org": organisation, "name": name, "ref": package.digest});
                return Self { id, locked: json!({"name": package.name, "type": "package"}) };
            }
            Some(TaskOrigin::Git(folder)) => ("git", json!(folder)),
            _ => ("local", json!({"path": task.dir.to_string_lossy()})),
        };
        let mut locked = id.clone();
        locked["name"] = json!(task.dir_name);
        locked["type"] = kind.into();
        Self { id, locked }
    }
}

impl TrialFiles {
    pub fn new(
        job: &JobDir,
        plan: &JobPlan,
        planned: &PlannedTrial,
        experiment: &Experiment,
        arm: &Arm,
        task: &Task,
    ) -> Self {
        let dir = job.trial(&planned.name);
        let mode = if task.has_separate_verifier() { "separate" } else { "shared" };
        let mode = task.steps.iter().all(|step| step.name.is_none()).then_some(mode);

        let mut config = experiment.harbor_trial_config(arm, task);
        let mut lock = config.clone();
        config["trial_name"] = json!(planned.name);
        config["trials_dir"] = json!(job.real_path().to_string_lossy());
        config["job_id"] = json!(plan.id);
        // The lock's field of this name holds digests of files.
        if let Some(keys) = lock.as_object_mut() {
            keys.remove("extra_instructions");
        }
        lock["schema_version"] = 2.into();
        lock["verifier"]["environment_mode"] = mode.into();
        let TaskPlace { id: task_id, mut locked } = TaskPlace::new(task, experiment.origin_of(task));
        locked["digest"] = json!(planned.task_digest);
        locked["source"] = json!(task.source);
        lock["task"] = locked;

        let provenance = &plan.provenance;
        let identity = plan.provenance.agents.get(&arm.name);
        let name = identity.map_or(arm.agent.name(), |identity| &identity.name);
        let otherwise =
            identity.map_or(provenance.lhtb_docker.as_str(), |it| it.version.as_deref().unwrap_or("unknown"));
        let version = provenance.runtime.get(arm.agent.name()).map_or(otherwise, String::as_str);
        let model_info =
            arm.model().map(|name| ModelInfo { name: name.into(), provider: arm.model_prefix().map(Into::into) });
        let uri = reqwest::Url::from_file_path(job.real_path().join(&planned.name));
        let blank = TrialResult {
            task_name: task.name.clone(),
            trial_name: planned.name.clone(),
            trial_uri: uri.map(String::from).unwrap_or_default(),
            task_id,
            source: task.source.clone(),
            task_checksum: planned.task_digest.trim_start_matches("sha256:").to_owned(),
            config,
            agent_info: AgentInfo { name: name.into(), version: version.into(), model_info },
            verifier_environment_mode: mode.map(Into::into),
            ..TrialResult::default()
        };
        Self { dir, lock, blank, strategy: task.reward_strategy }
    }

    pub fn write_start(&self) -> Result<()> {
        fs_err::create_dir_all(&self.dir.0)?;
        write_json(&self.dir.0.join("lock.json"), &self.lock)?;
        write_json(&self.dir.0.join("config.json"), &self.blank.config)
    }

    pub fn agent_info(&self) -> AgentInfo {
        self.blank.agent_info.clone()
    }

    pub fn result(&self, record: TrialRecord) -> TrialResult {
        let mut result = TrialResult {
            id: record.id(&self.blank.trial_name),
            started_at: Some(record.started_at),
            finished_at: Some(chrono::Utc::now()),
            environment_setup: record.environment_setup,
            agent_setup: record.agent_setup,
            ..self.blank.clone()
        };
        score::fill_in(&mut result, record, self.strategy);
        result
    }
}
