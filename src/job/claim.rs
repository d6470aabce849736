//! Takes hold of a job's folder, new or begun, so that no other runner can.

use std::collections::HashMap;
use std::path::PathBuf;

use super::amend::finish_amendment;
use super::held::Held;
use super::{Request, has_in_queue};
use crate::error::{Error, Result};
use crate::record::{JobDir, JobPlan, PlannedTask, RunnerLock, write_json};
use crate::task::Fingerprint;

pub struct Claim {
    /// The plan that the folder has, or is to get.
    pub plan: JobPlan,
    pub resumed: bool,
    pub locks: Vec<RunnerLock>,
    pub fingerprints: HashMap<PathBuf, Fingerprint>,
    pub held: Held,
}

impl Request {
    pub(super) async fn claim(&mut self) -> Result<Claim> {
        let locks = self.lock()?;
        self.dir.0 = fs_err::canonicalize(&self.dir.0)?;
        finish_amendment(&self.dir)?;
        let fingerprints = self.fingerprints()?;
        let Some(mut plan) = self.dir.plan()? else {
            return Ok(Claim {
                plan: self.new_plan(&fingerprints)?,
                resumed: false,
                locks,
                fingerprints,
                held: Held::default(),
            });
        };
        if self.only_trial.is_none() {
            refuse_if_queued(&self.dir, &plan).await?;
        }
        self.check_against(&plan)?;
        let held = self.held(&plan, &fingerprints);
        let is_own = |name: &&String| self.only_trial.as_ref().is_none_or(|only| only == *name);
        let unfinished =
            plan.trials.iter().map(|it| &it.name).filter(|name| !self.dir.trial(name).result_path().exists());
        let reasons = Vec::from_iter(unfinished.filter(is_own).map(|name| held.trials.get(name)));
        if let Some(Some(first)) = reasons.first().filter(|_| reasons.iter().all(Option::is_some)) {
            return Err((*first).clone());
        }
        // A plan of an earlier release lacks them.
        for task in &self.tasks {
            let (fingerprint, planned) =
                (&fingerprints[&task.dir], plan.trials.iter().find(|it| it.task_path == task.dir));
            if planned.is_some_and(|trial| trial.task_digest == fingerprint.digest()) {
                plan.tasks.entry(task.dir_name.clone()).or_insert_with(|| PlannedTask::new(task, fingerprint));
            }
        }
        self.update_providers(&mut plan);
        let plan = JobPlan { schedule: serde_json::json!(self.schedule), ..plan };
        Ok(Claim { plan, resumed: true, locks, fingerprints, held })
    }

    /// How an arm reaches its provider may change between runners, and the next one is to find it.
    fn update_providers(&self, plan: &mut JobPlan) {
        let stored_arms = plan.experiment["arms"].as_array_mut().into_iter().flatten();
        for (stored, arm) in stored_arms.filter_map(|stored| stored.as_object_mut()).zip(&self.experiment.arms) {
            let now = serde_json::json!(arm);
            for key in ["base_url", "model_api_key_name"] {
                stored.remove(key);
                stored.extend(now.get(key).map(|value| (key.to_owned(), value.clone())));
            }
        }
    }

    fn lock(&self) -> Result<Vec<RunnerLock>> {
        let (dir, folder) = (&self.dir, self.dir.0.display());
        if !dir.plan_path().exists() && ["config.json", "result.json"].iter().any(|name| dir.0.join(name).exists()) {
            return Err(Error::input(format!("{folder} holds a job that lhtb-docker did not begin"))
                .hint("choose another --job-name"));
        }
        let locks = match &self.only_trial {
            Some(trial) => vec![dir.lock_shared()?, dir.trial(trial).lock()?],
            None => vec![dir.lock()?],
        };
        locks.into_iter().collect::<Option<_>>().ok_or_else(|| {
            Error::failed(format!("another runner is working on {folder}"))
                .hint("watch it with `lhtb-docker status`, or stop it first")
        })
    }
}

pub(super) async fn refuse_if_queued(dir: &JobDir, plan: &JobPlan) -> Result<()> {
    if !has_in_queue(plan).await {
        return Ok(());
    }
    let array = plan.slurm_array.as_deref().unwrap_or_default();
    Err(Error::failed(format!("Slurm still has trials of {} in its queue", dir.0.display()))
        .hint(format!("wait for them, or run `scancel {array}` first")))
}

/// Adds what one of several runners has settled, where no other has settled it first.
pub(super) fn add_to_shared_plan(dir: &JobDir, own: &JobPlan) -> Result<()> {
    let _turn = dir.take_turn()?;
    let mut plan = dir.required_plan()?;
    if plan.provenance.engine.is_empty() {
        plan.provenance = own.provenance.clone();
    }
    for (task, images) in &own.images {
        let known = plan.images.entry(task.clone()).or_default();
        *known = images.clone().into_iter().chain(std::mem::take(known)).collect();
    }
    write_json(&dir.plan_path(), &plan)
}
