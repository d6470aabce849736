//! Works out an amendment that accepts or voids rewards. It needs only the job's folder, and runs nothing.

use std::path::PathBuf;

use super::{before, folder};
use crate::error::{Error, Result};
use crate::job::StoredJob;
use crate::record::{
    Amendment, Change, Decision, Event, EventKind, Fate, JobPlan, PlannedTrial, Ruling, RunnerLock, TrialRecord,
    TrialResult,
};
use crate::trial::overrule;

/// A trial as the user named it, and what is to become of its reward.
pub struct RulingRequest {
    pub trial: String,
    pub decision: Decision,
}

pub struct Overruling {
    job: StoredJob,
    why: String,
    /// Each trial's name and present result.
    results: Vec<(String, TrialResult, Decision)>,
    changes: Vec<Change>,
    pub warnings: Vec<String>,
    _lock: RunnerLock,
}

impl Overruling {
    /// Holds the job's lock until it is dropped.
    pub async fn draft(folder: PathBuf, requests: &[RulingRequest], why: &str) -> Result<Self> {
        let why = why.trim().to_owned();
        if why.is_empty() {
            return Err(Error::input("--why is empty").hint("give your reason; reports show it beside the score"));
        }
        let (job, lock) = before::hold(folder).await?;
        let trials = find_trials(&job.plan, requests)?;
        let mut overruling =
            Self { job, why, results: Vec::new(), changes: Vec::new(), warnings: Vec::new(), _lock: lock };
        for (trial, decision) in trials {
            overruling.add(&trial, decision)?;
        }
        Ok(overruling)
    }

    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    pub fn plan(&self) -> &JobPlan {
        &self.job.plan
    }

    pub fn apply(mut self) -> Result<()> {
        let at = chrono::Utc::now();
        let mut results = Vec::new();
        for (name, mut result, decision) in self.results {
            overrule(&mut result, Ruling { decision, why: self.why.clone(), at });
            results.push((name, result));
        }
        self.job.plan.amendments.push(Amendment { at, changes: self.changes });
        folder::write_rulings(&self.job.dir, &self.job.plan, &results)?;
        for (name, _) in results {
            let text = format!("its reward was overruled: {}", self.why);
            Event::now(Some(name), EventKind::Note { text }).append_to(&self.job.dir.events_path());
        }
        Ok(())
    }

    fn add(&mut self, trial: &PlannedTrial, decision: Decision) -> Result<()> {
        let name = &trial.name;
        let Some(result) = self.job.dir.trial(name).result()? else {
            return Err(Error::input(format!("the trial {name} has no result yet"))
                .hint("finish it with `lhtb-docker resume`, and then rule on it"));
        };
        let Some(record) = result.lhtb_docker.as_ref().filter(|_| result.written_rewards().is_some()) else {
            return Err(Error::input(format!("the trial {name} has no reward to accept or void"))
                .hint("`lhtb-docker show` says why, and --rerun runs it again"));
        };
        let (verb, fate) = match decision {
            Decision::Accepted if record.standing().is_none() => {
                self.warnings.push(format!("the reward of {name} is neither void nor doubted"));
                return Ok(());
            }
            Decision::Voided if record.voiding().is_some() => {
                self.warnings.push(format!("a ruling has voided the reward of {name} already"));
                return Ok(());
            }
            Decision::Accepted => ("accept", Fate::Accepted),
            Decision::Voided => ("void", Fate::Voided),
        };
        if decision == Decision::Accepted {
            self.warn_of_missing_steps(trial, record);
        }
        self.changes.push(Change {
            what: format!("{verb} the reward of {name}"),
            why: Some(self.why.clone()),
            trials: vec![before::amended_trial(&self.job, trial, fate)?],
        });
        self.results.push((name.clone(), result, decision));
        Ok(())
    }

    /// A void step ends its trial, and accepting it does not run the steps after it.
    fn warn_of_missing_steps(&mut self, trial: &PlannedTrial, record: &TrialRecord) {
        let steps = self.job.plan.tasks.get(&trial.task).map_or(0, |task| task.tests_of_steps.len());
        if record.steps.len() < steps {
            self.warnings.push(format!(
                "{} ran only {} of its {} steps, and its reward will be of those alone; --rerun runs all of them",
                trial.name,
                record.steps.len(),
                steps
            ));
        }
    }
}

/// Each trial once, however often it was named.
fn find_trials(plan: &JobPlan, requests: &[RulingRequest]) -> Result<Vec<(PlannedTrial, Decision)>> {
    let mut found = Vec::<(PlannedTrial, Decision)>::new();
    for request in requests {
        let trial = plan.find_trial(&request.trial)?;
        match found.iter().find(|(known, _)| known == trial) {
            None => found.push((trial.clone(), request.decision)),
            Some((_, decision)) if *decision == request.decision => {}
            Some(_) => {
                return Err(Error::input(format!("both --accept and --void name the trial {}", trial.name))
                    .hint("leave out one of them"));
            }
        }
    }
    Ok(found)
}
