//! Takes hold of a job's folder, new or begun, so that no other runner can.

use std::collections::HashMap;
use std::path::PathBuf;

use super::{Request, has_in_queue};
use crate::error::{Error, Result};
use crate::record::{JobDir, JobPlan, RunnerLock, write_json};
use crate::task::Fingerprint;

pub struct Claim {
    /// The plan that the folder has, or is to get.
    pub plan: JobPlan,
    pub resumed: bool,
    pub locks: Vec<RunnerLock>,
    pub fingerprints: HashMap<PathBuf, Fingerprint>,
}

impl Request {
    pub(super) async fn claim(&mut self) -> Result<Claim> {
        let locks = self.lock()?;
        self.dir.0 = fs_err::canonicalize(&self.dir.0)?;
        let fingerprints = self.fingerprints()?;
        let Some(plan) = self.dir.plan()? else {
            return Ok(Claim { plan: self.new_plan(&fingerprints)?, resumed: false, locks, fingerprints });
        };
        if self.only_trial.is_none() && has_in_queue(&plan).await {
            let array = plan.slurm_array.unwrap_or_default();
            return Err(Error::failed(format!("Slurm still has trials of {} in its queue", self.dir.0.display()))
                .hint(format!("wait for them, or run `scancel {array}` first")));
        }
        self.check_against(&plan, &fingerprints)?;
        let plan = JobPlan { schedule: serde_json::json!(self.schedule), ..plan };
        Ok(Claim { plan, resumed: true, locks, fingerprints })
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
