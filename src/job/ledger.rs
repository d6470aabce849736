//! Where a job's trials stand. It is read from their folders, and never from the job's `result.json`.

use std::collections::{BTreeMap, BTreeSet};

use super::tally::JobTally;
use crate::error::{Kind, Result};
use crate::record::{JobDir, JobPlan, PlannedTrial, Spend, TrialRecord, TrialStatus, TrialView};

#[derive(Default)]
pub struct Ledger {
    pub tally: JobTally,
    pub finished: BTreeSet<String>,
    /// Unfinished, with a record that an earlier runner left.
    pub started: BTreeSet<String>,
    /// Those of them with an agent's work in them.
    pub begun: BTreeSet<String>,
    /// Finished with an error in place of a reward.
    pub failed: BTreeSet<String>,
    /// As last read from each trial's folder.
    spends: BTreeMap<String, Spend>,
}

impl Ledger {
    pub fn read(job: &JobDir, plan: &JobPlan) -> Result<Self> {
        let mut ledger = Self::default();
        plan.trials.iter().try_for_each(|planned| ledger.read_trial(job, plan, planned))?;
        Ok(ledger)
    }

    /// Reads the trials that other runners have, and returns what they have spent since the last look.
    pub fn catch_up(&mut self, job: &JobDir, plan: &JobPlan, own: &str) -> Spend {
        let before = self.spend();
        for planned in plan.trials.iter().filter(|planned| planned.name != own) {
            if !self.finished.contains(&planned.name) {
                // What is wrong with a trial is for its own runner to report.
                let _ = self.read_trial(job, plan, planned);
            }
        }
        self.spend().since(before)
    }

    pub fn spend(&self) -> Spend {
        self.spends.values().copied().sum()
    }

    pub fn is_complete(&self, plan: &JobPlan) -> bool {
        self.finished.len() == plan.trials.len()
    }

    pub fn add(&mut self, name: &str, trial: &TrialView) {
        if trial.status == TrialStatus::Error {
            self.failed.insert(name.to_owned());
        }
        if trial.status.is_finished() {
            self.finished.insert(name.to_owned());
            self.tally.add(name, trial);
        } else if trial.status != TrialStatus::Pending {
            self.started.insert(name.to_owned());
            if trial.record.as_ref().is_some_and(TrialRecord::has_work) {
                self.begun.insert(name.to_owned());
            }
        }
    }

    fn read_trial(&mut self, job: &JobDir, plan: &JobPlan, planned: &PlannedTrial) -> Result<()> {
        let name = &planned.name;
        let dir = job.trial(name);
        let trial = dir.priced_view(false, &plan.pricing(planned)).map_err(|error| {
            let hint = format!("restore it, or move {} away to run that trial again", dir.0.display());
            error.with_kind(Kind::Input).hint(hint)
        })?;
        self.add(name, &trial);
        // Another runner may be between two of its files.
        let spend = self.spends.entry(name.to_owned()).or_default();
        if trial.spend.likely_tokens() >= spend.likely_tokens() {
            *spend = trial.spend;
        }
        Ok(())
    }
}
