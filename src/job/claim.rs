//! Takes hold of a job's folder, new or begun, so that no other runner can.

use std::collections::HashMap;

use super::amend::finish_amendment;
use super::harbor_files::write_job_files;
use super::held::Held;
use super::inputs::keep_inputs;
use super::queue::Queued;
use super::{Request, has_in_queue};
use crate::config::Secrets;
use crate::error::{Error, Result};
use crate::record::{JobDir, JobPlan, OpenJobDir, PlannedTask, PlannedTrial, RunnerLock};
use crate::task::Fingerprint;

pub struct Claim {
    /// The plan that the folder is to get.
    pub plan: JobPlan,
    pub resumed: bool,
    pub folder: OpenJobDir,
    pub locks: Vec<RunnerLock>,
    pub fingerprints: HashMap<String, Fingerprint>,
    pub secrets: Secrets,
    pub held: Held,
}

impl Claim {
    /// The plan, and all that follows from it.
    pub(super) fn write(&self, request: &Request) -> Result<()> {
        let dir = self.folder.dir();
        if request.only_trial.is_some() {
            return add_to_shared_plan(&dir, &self.plan);
        }
        dir.write_plan(&self.plan)?;
        keep_inputs(&dir, &self.plan, request, &self.fingerprints, &self.secrets)?;
        write_job_files(&dir, &self.plan, &request.tasks)
    }
}

impl Request {
    pub(super) async fn claim(&mut self) -> Result<Claim> {
        let locks = self.lock()?;
        self.dir.0 = fs_err::canonicalize(&self.dir.0)?;
        let folder = self.dir.hold_open()?;
        finish_amendment(&self.dir)?;
        let fingerprints = self.fingerprints()?;
        let stored = self.dir.plan()?;
        let resumed = stored.is_some();
        let (plan, held) = match stored {
            Some(plan) => self.take_up(plan, &fingerprints).await?,
            None => {
                self.hold_variables(|_| true)?;
                (self.new_plan(&fingerprints)?, Held::default())
            }
        };
        Ok(Claim { plan, resumed, folder, locks, fingerprints, secrets: self.secrets(), held })
    }

    /// Returns `plan` with what may change between runners.
    async fn take_up(
        &mut self,
        mut plan: JobPlan,
        fingerprints: &HashMap<String, Fingerprint>,
    ) -> Result<(JobPlan, Held)> {
        if self.only_trial.is_none() {
            refuse_if_queued(&self.dir, &plan).await?;
        }
        self.check_against(&plan)?;
        let is_own = |trial: &&PlannedTrial| self.only_trial.as_ref().is_none_or(|only| *only == trial.name);
        let is_unfinished = |trial: &&PlannedTrial| !self.dir.trial(&trial.name).result_path().exists();
        let due = Vec::from_iter(plan.trials.iter().filter(is_own).filter(is_unfinished));
        let mut held = self.held(&plan, fingerprints);
        if let Some(reason) = held.reason_if_all(&due) {
            return Err(reason.clone());
        }
        self.variables = plan.variables.clone();
        held.warnings.extend(self.hold_variables(|task| due.iter().any(|trial| trial.task == task.dir_name))?);
        self.keep_providers_of(&plan);
        // A plan of format 1 has coarser digests, or none.
        for task in &self.tasks {
            let fingerprint = &fingerprints[&task.dir_name];
            if plan.task_digest(&task.dir_name) == Some(&fingerprint.digest()) {
                plan.tasks.insert(task.dir_name.clone(), PlannedTask::new(task, fingerprint));
            }
        }
        plan.folder = Some(self.dir.0.clone());
        plan.experiment = self.experiment.clone();
        plan.schedule = self.schedule.clone();
        plan.variables = self.variables.clone();
        Ok((plan, held))
    }

    /// The job's first command may be run again with another address or key for an arm. Otherwise the choice stands.
    fn keep_providers_of(&mut self, plan: &JobPlan) {
        for (arm, stored) in self.experiment.arms.iter_mut().zip(&plan.experiment.arms) {
            let has_other_key = arm.model_api_key_name.is_some() && arm.model_api_key_name != stored.model_api_key_name;
            if arm.base_url != stored.base_url || has_other_key {
                continue;
            }
            arm.model_api_key_name.clone_from(&stored.model_api_key_name);
            if stored.base_url.is_some() {
                arm.provider.clone_from(&stored.provider);
            }
        }
        self.experiment.choose_providers(&self.host);
    }

    fn lock(&self) -> Result<Vec<RunnerLock>> {
        let dir = &self.dir;
        let folder = self.dir.0.display();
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
    Err(Error::failed(format!("Slurm still has trials of {} in its queue", dir.0.display()))
        .hint(format!("wait for them, or run `{}` first", Queued::of(plan).cancel_command())))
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
        for (key, image) in images {
            known.entry(key.clone()).or_insert_with(|| image.clone());
        }
    }
    dir.write_plan(&plan)
}
