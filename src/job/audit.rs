//! Brings an audit that exists up to date with its tasks, so that only what has changed is run again.

use super::{Amending, Request, StoredJob, Wishes};
use crate::config::Overrides;
use crate::error::{Error, Result};
use crate::fetch::Progress;
use crate::image::is_about_a_pull;
use crate::record::{Failure, Owner, PlannedTrial};

impl Request {
    /// `self` is the audit that `flags` ask for. Tasks that it does not name keep their results.
    pub async fn into_update_of_audit(self, flags: &Overrides, progress: Progress<'_>) -> Result<Self> {
        if !self.dir.plan_path().exists() {
            return Ok(self);
        }
        let job = StoredJob::open(self.dir.0.clone())?;
        self.refuse_other_settings(&job)?;
        let flags = Overrides {
            paths: self.tasks.iter().map(|task| task.dir.clone()).collect(),
            env_file: flags.env_file.clone(),
            job: flags.job.clone(),
            ..Overrides::default()
        };
        let wishes = self.wishes(&job, Overrides { job: Vec::new(), ..flags.clone() })?;
        let amending = Amending::draft(self.dir.0.clone(), &wishes, progress).await?;
        if amending.changes().is_empty() {
            drop(amending);
        } else {
            amending.apply()?;
        }
        Self::stored(self.dir, &flags)
    }

    /// Whether the job exists, and each of its trials has a result.
    pub fn is_finished(&self) -> Result<bool> {
        let has_result = |trial: &PlannedTrial| self.dir.trial(&trial.name).result_path().exists();
        Ok(self.dir.plan()?.is_some_and(|plan| plan.trials.iter().all(has_result)))
    }

    fn refuse_other_settings(&self, job: &StoredJob) -> Result<()> {
        let differences = job.plan.experiment.differences_but_in_tasks(&self.experiment);
        if differences.is_empty() {
            return Ok(());
        }
        let causes = differences.iter().map(|name| format!("`{name}` differs")).collect();
        let refusal = Error::input(format!("{} is a job with other settings", self.dir.0.display()));
        Err(Error { causes, ..refusal }.hint("choose another --job-name"))
    }

    fn wishes(&self, job: &StoredJob, flags: Overrides) -> Result<Wishes> {
        let fingerprints = self.fingerprints()?;
        let mut wishes = Wishes { flags, ..Wishes::default() };
        for reference in &job.plan.experiment.tasks {
            let name = reference.name();
            let trials = Vec::from_iter(job.plan.trials.iter().filter(|trial| trial.task == name));
            let views = trials.iter().map(|it| job.dir.trial(&it.name).view(false)).collect::<Result<Vec<_>>>()?;
            let Some(fingerprint) = fingerprints.get(&name) else {
                let is_worth_keeping = reference.path.is_dir() && views.iter().all(|view| view.status.is_finished());
                if !is_worth_keeping {
                    wishes.drop.push(name);
                }
                continue;
            };
            for (trial, view) in trials.iter().zip(views) {
                let may_pass =
                    |failure: Failure| failure.owner() == Owner::Machine || is_about_a_pull(&failure.message);
                if view.failure.is_some_and(may_pass) {
                    wishes.rerun.push(trial.name.clone());
                }
            }
            if job.plan.task_digest(&name) != Some(&fingerprint.digest()) {
                wishes.replace.push(name);
            }
        }
        // No comparison rests on an audit's images, and a CI's next machine has none of them.
        wishes.rebuild = !wishes.replace.is_empty() || !wishes.rerun.is_empty();
        Ok(wishes)
    }
}
