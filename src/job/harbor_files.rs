//! A job's `config.json` and `lock.json`, in Harbor's form.

use std::path::Path;

use serde_json::{Value, json};

use super::plan::subject;
use crate::error::Result;
use crate::record::{JobDir, JobPlan, PlannedTrial, read_json, write_json};
use crate::task::Task;
use crate::trial::TrialFiles;

pub fn write_job_files(job: &JobDir, plan: &JobPlan, tasks: &[Task]) -> Result<()> {
    let experiment = &plan.experiment;
    let trial_lock = |planned: &PlannedTrial| {
        let (task, arm) = subject(experiment, tasks, planned);
        TrialFiles::new(job, plan, planned, experiment, arm, task).lock
    };
    // A task that cannot be read now keeps what was written of it.
    let earlier: Value = read_json(&job.0.join("lock.json")).ok().flatten().unwrap_or_default();
    let is_readable = |planned: &&PlannedTrial| tasks.iter().any(|task| task.dir_name == planned.task);
    let (readable, others): (Vec<_>, Vec<_>) = plan.trials.iter().partition(is_readable);
    let is_of_others = |lock: &&Value| {
        let name = lock["task"]["name"].as_str().and_then(|name| name.rsplit('/').next());
        others.iter().any(|planned| name == Some(&planned.task))
    };
    let kept = earlier["trials"].as_array().into_iter().flatten().filter(is_of_others).cloned();
    write_config_and_lock(job, plan, readable.into_iter().map(trial_lock).chain(kept).collect())
}

pub fn write_config_and_lock(job: &JobDir, plan: &JobPlan, trial_locks: Vec<Value>) -> Result<()> {
    let config =
        plan.experiment.harbor_config(&plan.name, job.real_path().parent().unwrap_or(Path::new(".")), &plan.schedule);
    let lock = json!({
        "schema_version": 3,
        "created_at": plan.created_at,
        "n_concurrent_trials": config["n_concurrent_trials"],
        "retry": config["retry"],
        "trials": trial_locks,
    });
    write_json(&job.0.join("config.json"), &config)?;
    write_json(&job.0.join("lock.json"), &lock)
}
