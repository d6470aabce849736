//! An agent's work, as one checkpoint has it.

use crate::agent;
use crate::checkpoint::{self, Difference, Patches, Snapshot};
use crate::config::Arm;
use crate::error::Result;
use crate::record::{CheckpointRecord, TrialDir, TrialRecord};
use crate::task::MAIN_SERVICE;

pub struct Work {
    pub checkpoint: CheckpointRecord,
    pub snapshot: Snapshot,
    /// What the agent found, if that was saved. Without it, the work is set against the images.
    pub start: Option<Snapshot>,
    /// The trial's final checkpoint, if this is another.
    last: Option<Snapshot>,
    own_paths: Vec<String>,
}

impl Work {
    /// `point` is as a user names it.
    pub fn open(dir: &TrialDir, record: &TrialRecord, arm: &Arm, point: &str) -> Result<Self> {
        let checkpoint = checkpoint::find(record, point)?.clone();
        let last = checkpoint::find(record, CheckpointRecord::FINAL).ok().filter(|it| it.name != checkpoint.name);
        Ok(Self {
            snapshot: Snapshot::open(dir, &checkpoint.name)?,
            start: Snapshot::open(dir, CheckpointRecord::START).ok(),
            last: last.and_then(|last| Snapshot::open(dir, &last.name).ok()),
            own_paths: agent::of(arm).own_paths(),
            checkpoint,
        })
    }

    /// With the task's set-up and the agent's own files.
    pub fn whole(self) -> Self {
        Self { start: None, own_paths: Vec::new(), ..self }
    }

    pub fn differences(&self) -> Vec<Difference<'_>> {
        let is_agents_own =
            |it: &Difference| it.service == MAIN_SERVICE && self.own_paths.iter().any(|own| it.path().starts_with(own));
        let all = checkpoint::differences(&self.snapshot, self.start.as_ref());
        all.into_iter().filter(|it| !is_agents_own(it)).collect()
    }

    pub fn patch(&self, difference: &Difference) -> Result<String> {
        Patches { now: &self.snapshot, before: self.start.as_ref(), last: self.last.as_ref() }.of(difference)
    }
}
