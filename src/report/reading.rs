//! A job, opened to read single trials, whether we wrote it or Harbor did.

use std::path::PathBuf;

use super::Job;
use super::trial::Trial;
use crate::error::Result;
use crate::job::StoredJob;
use crate::record::{JobDir, Naming, PlannedTrial};

pub enum Reading {
    Ours(Box<StoredJob>),
    /// With the trials that have a folder.
    Harbor(Box<Job>, Vec<PlannedTrial>),
}

impl Reading {
    pub fn open(folder: PathBuf) -> Result<Self> {
        let dir = JobDir(folder);
        if dir.plan_path().exists() {
            return Ok(Self::Ours(StoredJob::open(dir.0)?.into()));
        }
        let job = Job::read(&dir)?;
        let trials = job.named_trials();
        Ok(Self::Harbor(job.into(), trials))
    }

    pub fn naming(&self) -> Naming<'_> {
        match self {
            Self::Ours(job) => Naming { job: &job.plan.name, trials: &job.plan.trials },
            Self::Harbor(job, trials) => Naming { job: &job.name, trials },
        }
    }

    pub fn ours(&self) -> Option<&StoredJob> {
        if let Self::Ours(job) = self { Some(job) } else { None }
    }

    pub(super) fn trial(&self, planned: &PlannedTrial) -> Trial {
        match self {
            Self::Ours(job) => Trial::read(&job.dir, &job.plan, planned, job.dir.has_runner()),
            Self::Harbor(job, _) => job.trials().find(|it| it.label() == planned.name).cloned().unwrap_or_default(),
        }
    }
}

impl Job {
    /// Those that have a name.
    fn named_trials(&self) -> Vec<PlannedTrial> {
        let of_arm = |arm: &str, trial: &Trial| {
            Some(PlannedTrial {
                name: trial.name.clone()?,
                task: trial.task_label().to_owned(),
                task_digest: trial.task_digest.clone().unwrap_or_default(),
                arm: arm.to_owned(),
                attempt: trial.attempt,
            })
        };
        self.arms.iter().flat_map(|arm| arm.trials.iter().filter_map(|trial| of_arm(&arm.name, trial))).collect()
    }
}
