//! A job's folder, opened to read what its trials have left. It needs neither an engine nor the tasks.

use std::path::PathBuf;

use crate::agent;
use crate::checkpoint::{self, Difference, Snapshot};
use crate::error::{Context, Result};
use crate::record::{CheckpointRecord, JobDir, JobPlan, PlannedTrial, TrialRecord};
use crate::task::MAIN_SERVICE;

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

    /// With `takes_all`, also the task's set-up and the agent's own files.
    pub fn work(&self, trial: &PlannedTrial, point: &str, takes_all: bool) -> Result<Work> {
        let (checkpoint, snapshot) = self.checkpoint(trial, point)?;
        if takes_all {
            return Ok(Work { checkpoint, snapshot, start: None, own_paths: Vec::new() });
        }
        let start = Snapshot::open(&self.dir.trial(&trial.name), CheckpointRecord::START).ok();
        Ok(Work { checkpoint, snapshot, start, own_paths: agent::of(self.plan.arm(trial)).own_paths() })
    }
}

/// An agent's work, as one checkpoint has it.
pub struct Work {
    pub checkpoint: CheckpointRecord,
    pub snapshot: Snapshot,
    /// What the agent found, if that was saved. Without it, the work is set against the images.
    pub start: Option<Snapshot>,
    own_paths: Vec<String>,
}

impl Work {
    pub fn differences(&self) -> Vec<Difference<'_>> {
        let is_agents_own =
            |it: &Difference| it.service == MAIN_SERVICE && self.own_paths.iter().any(|own| it.path().starts_with(own));
        checkpoint::differences(&self.snapshot, self.start.as_ref())
            .into_iter()
            .filter(|it| !is_agents_own(it))
            .collect()
    }
}
