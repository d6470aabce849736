//! Which trials a job has, and in what order they start.

use std::cmp::Reverse;
use std::time::Duration;

use super::Request;
use crate::config::{Arm, Experiment};
use crate::error::{Error, Result};
use crate::record::{FORMAT, JobPlan, PlannedTrial, Provenance};
use crate::task::Task;

impl Request {
    /// Longest budgets come first. A task's arms start together, and take turns to lead.
    pub(super) fn new_plan(&self) -> Result<JobPlan> {
        let experiment = &self.experiment;
        let digests = self.tasks.iter().map(Task::digest).collect::<Result<Vec<_>>>()?;
        let mut rounds =
            Vec::from_iter((1..=experiment.n_attempts).flat_map(|attempt| {
                self.tasks.iter().zip(&digests).map(move |(task, digest)| (task, digest, attempt))
            }));
        rounds.sort_by_key(|(task, ..)| Reverse(experiment.arms.iter().map(|arm| budget(experiment, arm, task)).max()));
        let mut trials = Vec::new();
        for (round, (task, digest, attempt)) in rounds.into_iter().enumerate() {
            let arms = experiment.arms.iter().cycle().skip(round % experiment.arms.len()).take(experiment.arms.len());
            trials.extend(arms.map(|arm| PlannedTrial {
                name: trial_name(task),
                task: task.dir_name.clone(),
                task_path: task.dir.clone(),
                task_digest: digest.clone(),
                arm: arm.name.clone(),
                attempt,
            }));
        }
        Ok(JobPlan {
            format: FORMAT,
            id: uuid::Uuid::new_v4(),
            name: self.dir.0.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            created_at: chrono::Utc::now(),
            experiment: serde_json::json!(experiment),
            schedule: serde_json::json!(self.schedule),
            trials,
            images: Default::default(),
            provenance: Provenance::default(),
        })
    }

    /// Refuses to go on with `plan` under other settings or changed tasks, which would mix two experiments.
    pub(super) fn check_against(&self, plan: &JobPlan) -> Result<()> {
        let stored: Experiment = serde_json::from_value(plan.experiment.clone())?;
        let mut causes =
            Vec::from_iter(stored.differences(&self.experiment).iter().map(|name| format!("`{name}` differs")));
        for task in &self.tasks {
            let planned = plan.trials.iter().find(|trial| trial.task_path == task.dir);
            if let Some(planned) = planned
                && planned.task_digest != task.digest()?
            {
                causes.push(format!("the files of the task {} have changed", task.dir.display()));
            }
        }
        if causes.is_empty() {
            return Ok(());
        }
        let refusal = Error::input(format!("{} is a job of another experiment", self.dir.0.display()));
        Err(Error { causes, ..refusal }
            .hint("go back to what the job began with, or start a new one with another --job-name"))
    }
}

fn budget(experiment: &Experiment, arm: &Arm, task: &Task) -> Duration {
    let of_steps = task.steps.iter().map(|step| experiment.agent_timeout(arm, step).unwrap_or(Duration::MAX));
    of_steps.fold(Duration::ZERO, Duration::saturating_add)
}

/// Harbor's form.
fn trial_name(task: &Task) -> String {
    format!("{:.32}__{}", task.dir_name, String::from_iter([(); 7].map(|()| fastrand::alphanumeric())))
}
