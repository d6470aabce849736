//! Plans the trials that more attempts, tasks and arms call for.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::Amending;
use crate::config::TaskRef;
use crate::error::Result;
use crate::job::plan::trial_name;
use crate::record::{Fate, PlannedTask, PlannedTrial};

impl Amending {
    /// Adds those of `tasks` that are new, and plans every trial that the experiment now has and the plan lacks.
    pub(super) fn grow(&mut self, tasks: impl Iterator<Item = TaskRef>) -> Result<()> {
        let new_tasks = Vec::from_iter(tasks.filter(|task| !self.has_task(&task.name())));
        let old = &self.job.plan.experiment;
        let new = &mut self.request.experiment;
        if new_tasks.is_empty() && new.arms.len() == old.arms.len() && new.n_attempts == old.n_attempts {
            return Ok(());
        }
        new.tasks.extend(new_tasks);

        let mut by_reason = BTreeMap::<String, Vec<PlannedTrial>>::new();
        for trial in self.missing_trials()? {
            by_reason.entry(self.reason_for(&trial)).or_default().push(trial);
        }
        let mut added = Vec::new();
        for (reason, trials) in by_reason {
            self.note(reason, trials.iter().map(|trial| (trial, Fate::Added)))?;
            added.extend(trials);
        }
        // A task's arms start together.
        added.sort_by(|a, b| (a.attempt, &a.task).cmp(&(b.attempt, &b.task)));
        self.plan.trials.extend(added);
        Ok(())
    }

    fn has_task(&self, name: &str) -> bool {
        self.plan.trials.iter().any(|trial| trial.task == name)
    }

    fn missing_trials(&mut self) -> Result<Vec<PlannedTrial>> {
        let experiment = self.request.experiment.clone();
        let planned =
            BTreeSet::from_iter(self.plan.trials.iter().map(|it| (it.task.clone(), it.arm.clone(), it.attempt)));
        let mut missing = Vec::new();
        for reference in &experiment.tasks {
            let task = reference.name();
            let task_digest = self.digest_for_new_trials(&task)?;
            for attempt in 1..=experiment.n_attempts {
                let is_missing = |arm: &&String| !planned.contains(&(task.clone(), (*arm).clone(), attempt));
                for arm in experiment.arms.iter().map(|arm| &arm.name).filter(is_missing) {
                    missing.push(PlannedTrial {
                        name: trial_name(&task),
                        task: task.clone(),
                        task_digest: task_digest.clone(),
                        arm: arm.clone(),
                        attempt,
                    });
                }
            }
        }
        Ok(missing)
    }

    fn reason_for(&self, trial: &PlannedTrial) -> String {
        let old = &self.job.plan.experiment;
        let new = &self.request.experiment;
        if old.arms.iter().all(|arm| arm.name != trial.arm) {
            format!("add the arm {}", trial.arm)
        } else if !self.has_task(&trial.task) {
            format!("add the task {}", trial.task)
        } else {
            format!("raise the attempts from {} to {}", old.n_attempts, new.n_attempts)
        }
    }

    fn digest_for_new_trials(&mut self, name: &str) -> Result<String> {
        let task = self.load(name)?;
        if let Some(planned) = self.plan.trials.iter().find(|trial| trial.task == name) {
            return Ok(planned.task_digest.clone());
        }
        let fingerprint = task.fingerprint()?;
        self.plan.tasks.insert(name.to_owned(), PlannedTask::new(&task, &fingerprint));
        Ok(fingerprint.digest())
    }
}
