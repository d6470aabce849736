//! The job and its trials as an amendment finds them.

use std::path::PathBuf;

use super::folder::finish_amendment;
use crate::error::{Error, Result};
use crate::job::StoredJob;
use crate::job::claim::refuse_if_queued;
use crate::record::{AmendedTrial, Fate, PlannedTrial, RunnerLock};

/// Takes the job's lock, and finishes any amendment that a crash cut short.
pub(super) async fn hold(folder: PathBuf) -> Result<(StoredJob, RunnerLock)> {
    let dir = StoredJob::open(folder)?.dir;
    let running =
        || Error::failed(format!("{} is running", dir.0.display())).hint("wait for its end, or park it with Ctrl-C");
    let lock = dir.lock()?.ok_or_else(running)?;
    finish_amendment(&dir)?;
    let job = StoredJob::open(fs_err::canonicalize(&dir.0)?)?;
    refuse_if_queued(&job.dir, &job.plan).await?;
    Ok((job, lock))
}

pub(super) fn amended_trial(job: &StoredJob, trial: &PlannedTrial, fate: Fate) -> Result<AmendedTrial> {
    let view = job.dir.trial(&trial.name).view(false)?;
    Ok(AmendedTrial {
        name: trial.name.clone(),
        arm: trial.arm.clone(),
        fate,
        reward: view.reward,
        spend: view.spend,
        was_void: view.is_void(),
    })
}
