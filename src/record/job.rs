//! `plan.json`: what a job is to run, and on what.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::disk::is_one_name;
use super::naming::{Naming, PlannedTrial};
use super::{Amendment, HeldVariables, Provenance, Shard, TaskImages, Time};
use crate::config::{Arm, Experiment, Schedule};
use crate::error::{Error, Result};
use crate::task::{Digests, Fingerprint, Metadata, Reader, Task};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobPlan {
    pub format: u32,
    /// The format in which it was first written, if that was an earlier one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgraded_from: Option<u32>,
    pub id: uuid::Uuid,
    pub name: String,
    pub created_at: Time,
    /// Where the job was when the paths in `experiment` were last right.
    #[serde(default)]
    pub folder: Option<PathBuf>,
    /// The settings that define the experiment, which a resume must repeat.
    pub experiment: Experiment,
    /// The settings that may change between runners.
    pub schedule: Schedule,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: HeldVariables,
    pub trials: Vec<PlannedTrial>,
    /// By the name of the task's folder.
    #[serde(default)]
    pub images: BTreeMap<String, TaskImages>,
    #[serde(default)]
    pub provenance: Provenance,
    /// Present when `trials` is a shard of a larger job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_of: Option<PartOf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merged_from: Vec<MergedPart>,
    /// The IDs of the latest submission's arrays, with spaces between them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slurm_array: Option<String>,
    /// Present when the trials start from another job's checkpoints.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub derived: Option<Derived>,
    /// By the name of the task's folder. A task may be missing from a plan of an earlier release.
    #[serde(default)]
    pub tasks: BTreeMap<String, PlannedTask>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub amendments: Vec<Amendment>,
    /// What a trial of each task took in the job that `--like` named, by the name of the task's folder.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub likely_sec: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedTask {
    pub digests: Digests,
    /// For each step, a digest of its tests. Where this is empty, `digests` are split as in format 1.
    #[serde(default)]
    pub tests_of_steps: Vec<String>,
    pub metadata: Metadata,
}

impl PlannedTask {
    pub fn new(task: &Task, fingerprint: &Fingerprint) -> Self {
        let tests_of_steps = (0..task.steps.len()).map(|step| fingerprint.digest_of_tests(step)).collect();
        Self { digests: fingerprint.digests(), tests_of_steps, metadata: task.metadata.clone() }
    }
}

impl JobPlan {
    pub fn find_trial(&self, wanted: &str) -> Result<&PlannedTrial> {
        Naming { job: &self.name, trials: &self.trials }.one(wanted)
    }

    /// The trial's name, with its arm and attempt if the job has several of either.
    pub fn label(&self, trial: &PlannedTrial) -> String {
        let has_siblings = self.experiment.arms.len() > 1 || self.experiment.n_attempts > 1;
        if has_siblings {
            format!("{} ({}, attempt {})", trial.name, trial.arm, trial.attempt)
        } else {
            trial.name.clone()
        }
    }

    pub fn arm(&self, trial: &PlannedTrial) -> &Arm {
        self.experiment.arm(&trial.arm).expect("a plan is checked when it is read")
    }

    /// All of a task's trials have the same.
    pub fn task_digest(&self, task: &str) -> Option<&str> {
        self.trials.iter().find(|trial| trial.task == task).map(|trial| trial.task_digest.as_str())
    }

    /// Whose parts of the task differ from what the plan has.
    pub fn changed_parts(&self, task: &str, now: &Fingerprint) -> Vec<Reader> {
        if self.task_digest(task) == Some(&now.digest()) {
            return Vec::new();
        }
        let Some(then) = self.tasks.get(task) else { return Reader::ALL.to_vec() };
        let now = if then.tests_of_steps.is_empty() { now.digests_of_format_1() } else { now.digests() };
        Vec::from_iter(Reader::ALL.into_iter().filter(|reader| then.digests.get(reader) != now.get(reader)))
    }

    /// A plan may come from anyone, and its trials' names are joined to folders.
    pub(super) fn check(&self) -> Result<()> {
        for trial in self.trials.iter().chain(self.part_of.iter().flat_map(|whole| &whole.trials)) {
            if !is_one_name(&trial.name) {
                return Err(Error::input(format!("it has a trial named {:?}", trial.name)));
            }
            if self.experiment.arm(&trial.arm).is_none() {
                return Err(Error::input(format!("it has a trial of an unknown arm, {:?}", trial.arm)));
            }
        }
        Ok(())
    }

    pub fn is_regrade(&self) -> bool {
        self.derived.as_ref().is_some_and(|derived| derived.by == Derivation::Regrade)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Derived {
    pub by: Derivation,
    /// The other job's name.
    pub job: String,
    /// As the user gave it.
    pub point: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Derivation {
    Regrade,
    Fork,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartOf {
    pub shard: Shard,
    /// The whole job's trials. Other shards give theirs other names.
    pub trials: Vec<PlannedTrial>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MergedPart {
    pub id: uuid::Uuid,
    pub name: String,
    pub shard: Shard,
    pub provenance: Provenance,
}
