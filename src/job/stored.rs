//! A job's folder, opened to read what its trials have left. It needs neither an engine nor the tasks.

use std::path::PathBuf;

use super::work::Work;
use crate::checkpoint::{self, Snapshot};
use crate::error::{Context, Result};
use crate::record::{CheckpointRecord, JobDir, JobPlan, PlannedTrial, TrialRecord};

pub struct StoredJob {
    /// As the user named it.
    pub dir: JobDir,
    /// Absolute, with no links.
    pub(super) real_dir: JobDir,
    pub plan: JobPlan,
}

impl StoredJob {
    pub fn open(folder: PathBuf) -> Result<Self> {
        let dir = JobDir(folder);
        let plan = dir.required_plan()?;
        Ok(Self { real_dir: JobDir(fs_err::canonicalize(&dir.0)?), dir, plan })
    }

    /// An empty one if the trial has not begun.
    pub fn record(&self, trial: &PlannedTrial) -> Result<TrialRecord> {
        Ok(self.dir.trial(&trial.name).record()?.unwrap_or_default())
    }

    /// The checkpoint that a user means by `point`.
    pub fn checkpoint(&self, trial: &PlannedTrial, point: &str) -> Result<(CheckpointRecord, Snapshot)> {
        let record = self.record(trial)?;
        let found = checkpoint::find(&record, point).context(|| format!("cannot use the trial {}", trial.name))?;
        Ok((found.clone(), Snapshot::open(&self.dir.trial(&trial.name), &found.name)?))
    }

    pub fn work(&self, trial: &PlannedTrial, point: &str) -> Result<Work> {
        let work = Work::open(&self.dir.trial(&trial.name), &self.record(trial)?, self.plan.arm(trial), point);
        work.context(|| format!("cannot use the trial {}", trial.name))
    }
}
