//! Reads a job's folder, whether we wrote it or Harbor did.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::harbor;
use super::job::{Arm, Job, Origin, not_a_job};
use super::trial::{Status, Trial};
use crate::config::{self, Experiment};
use crate::error::{Context, Error, Result};
use crate::record::{JobDir, JobPlan, PlannedTrial, Stage};
use crate::task::{Metadata, Task};

impl Job {
    pub fn read(dir: &JobDir) -> Result<Self> {
        let read = || match dir.plan()? {
            Some(plan) => Self::planned(dir, plan),
            None => harbor::read(dir),
        };
        if !dir.0.is_dir() {
            return Err(not_a_job(dir, "there is no such folder"));
        }
        let mut job = read().map_err(|error| error.with_kind(crate::error::Kind::Input))?;
        for arm in &mut job.arms {
            arm.trials.sort_by(|a, b| (&a.task, a.attempt).cmp(&(&b.task, b.attempt)));
        }
        Ok(job)
    }

    fn planned(dir: &JobDir, plan: JobPlan) -> Result<Self> {
        let experiment = Experiment::deserialize(&plan.experiment)
            .context(|| format!("cannot read {}", dir.plan_path().display()))?;
        let arm = |settings: &config::Arm| Arm {
            name: settings.name.clone(),
            agent: settings.agent.name().to_owned(),
            settings: settings.clone(),
            trials: Vec::new(),
        };
        let mut arms: Vec<_> = experiment.arms.iter().map(arm).collect();
        let has_runner = dir.has_runner();
        for planned in &plan.trials {
            let Some(arm) = arms.iter_mut().find(|arm| arm.name == planned.arm) else {
                let path = dir.plan_path();
                return Err(Error::input(format!(
                    "{} has a trial of an unknown arm, {:?}",
                    path.display(),
                    planned.arm
                )));
            };
            arm.trials.push(Trial::read(dir, planned, has_runner));
        }
        let (metadata, JobPlan { name, provenance, images, derived, amendments, .. }) = (metadata(&plan), plan);
        let origin = Origin::Ours(Box::new(provenance));
        Ok(Self { name, origin, experiment, arms, images, derived, amendments, metadata })
    }
}

impl Trial {
    pub fn read(job: &JobDir, planned: &PlannedTrial, has_runner: bool) -> Self {
        let PlannedTrial { name, task, task_digest, attempt, .. } = planned.clone();
        let folder = job.trial(&name);
        let mut trial =
            Self { name: Some(name), task: Some(task), task_digest: Some(task_digest), attempt, ..Self::default() };
        if trial.finish(&folder, folder.result()) {
            return trial;
        }
        match folder.state() {
            Ok(None) => {}
            Ok(Some(record)) if record.is_only_planned() => trial.spend = record.total_spend(),
            Ok(Some(record)) => {
                let live = folder.live();
                let parked = live.as_ref().is_some_and(|live| live.stage == Stage::Parked);
                trial.status = if has_runner && !parked { Status::Running } else { Status::Stopped };
                trial.follow(record, live);
            }
            Err(error) => trial.unreadable(&error),
        }
        trial
    }
}

/// A plan of an earlier release has none, so it is read from the task, if that is still there.
fn metadata(plan: &JobPlan) -> BTreeMap<String, Metadata> {
    let paths = BTreeMap::from_iter(plan.trials.iter().map(|trial| (&trial.task, &trial.task_path)));
    let of_task = |(name, path): (&String, &PathBuf)| {
        let planned = plan.tasks.get(name).map(|task| task.metadata.clone());
        Some((name.clone(), planned.or_else(|| Some(Task::load(path).ok()?.metadata))?))
    };
    paths.into_iter().filter_map(of_task).collect()
}
