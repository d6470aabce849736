//! Reads a job's folder, whether we wrote it or Harbor did.

use super::harbor;
use super::job::{Arm, Job, Origin, not_a_job};
use super::trial::{Status, Trial};
use crate::config::{self, Experiment};
use crate::error::{Context, Error, Result};
use crate::record::{JobDir, JobPlan, Stage};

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
        let experiment: Experiment =
            serde_json::from_value(plan.experiment).context(|| format!("cannot read {}", dir.plan_path().display()))?;
        let arm = |settings: &config::Arm| Arm {
            name: settings.name.clone(),
            agent: settings.agent.name().to_owned(),
            settings: settings.clone(),
            trials: Vec::new(),
        };
        let mut arms: Vec<_> = experiment.arms.iter().map(arm).collect();
        let has_runner = dir.has_runner();
        for planned in plan.trials {
            let Some(arm) = arms.iter_mut().find(|arm| arm.name == planned.arm) else {
                let path = dir.plan_path();
                return Err(Error::input(format!(
                    "{} has a trial of an unknown arm, {:?}",
                    path.display(),
                    planned.arm
                )));
            };
            let folder = dir.trial(&planned.name);
            let mut trial = Trial {
                name: Some(planned.name),
                task: Some(planned.task),
                task_digest: Some(planned.task_digest),
                attempt: planned.attempt,
                ..Trial::default()
            };
            if !trial.finish(&folder, folder.result()) {
                match folder.state() {
                    Ok(None) => {}
                    Ok(Some(record)) if record.is_only_planned() => {}
                    Ok(Some(record)) => {
                        let live = folder.live();
                        let parked = live.as_ref().is_some_and(|live| live.stage == Stage::Parked);
                        trial.status = if has_runner && !parked { Status::Running } else { Status::Stopped };
                        trial.follow(record, live);
                    }
                    Err(error) => trial.unreadable(&error),
                }
            }
            arm.trials.push(trial);
        }
        Ok(Self {
            name: plan.name,
            origin: Origin::Ours(plan.provenance),
            experiment,
            arms,
            images: plan.images,
            derived: plan.derived,
        })
    }
}
