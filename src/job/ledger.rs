//! Where a job's trials stand. It is read from their folders, and never from the job's `result.json`.

use std::collections::{BTreeMap, BTreeSet};

use super::harbor_files::JobTally;
use crate::config::Experiment;
use crate::error::{Error, Kind, Result};
use crate::record::{JobDir, JobPlan, Spend, TrialResult};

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
    is_ungraded: bool,
}

impl Ledger {
    pub fn read(job: &JobDir, plan: &JobPlan, experiment: &Experiment) -> Result<Self> {
        let mut ledger = Self { is_ungraded: experiment.verifier.disable, ..Self::default() };
        plan.trials.iter().try_for_each(|planned| ledger.read_trial(job, &planned.name))?;
        Ok(ledger)
    }

    /// Reads the trials that other runners have, and returns what they have spent since the last look.
    pub fn catch_up(&mut self, job: &JobDir, plan: &JobPlan, own: &str) -> Spend {
        let before = self.spend();
        for name in plan.trials.iter().map(|planned| &planned.name).filter(|name| *name != own) {
            if !self.finished.contains(name) {
                // What is wrong with a trial is for its own runner to report.
                let _ = self.read_trial(job, name);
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

    pub fn add(&mut self, result: &TrialResult) {
        let is_well = match self.is_ungraded {
            true => result.exception().is_none_or(|exception| exception.reward_counts()),
            false => result.valid_rewards().is_some(),
        };
        self.failed.extend((!is_well).then(|| result.trial_name.clone()));
        self.finished.insert(result.trial_name.clone());
        self.tally.add(result);
    }

    fn read_trial(&mut self, job: &JobDir, name: &str) -> Result<()> {
        let dir = job.trial(name);
        let damaged = |error: Error| {
            error
                .with_kind(Kind::Input)
                .hint(format!("restore it, or move {} away to run that trial again", dir.0.display()))
        };
        let mut readings = Vec::from_iter(self.spends.get(name).copied());
        if let Some(result) = dir.result().map_err(damaged)? {
            readings.push(result.spend());
            self.add(&result);
        } else if let Some(record) = dir.state().map_err(damaged)? {
            let spends = [record.spend, dir.live().unwrap_or_default().spend];
            readings.extend(spends.map(|spend| [spend, record.earlier_spend()].into_iter().sum::<Spend>()));
            if !record.is_only_planned() {
                self.started.insert(name.to_owned());
                self.begun.extend(record.has_work().then(|| name.to_owned()));
            }
        }
        let latest = readings.into_iter().max_by_key(|spend| spend.likely_tokens());
        self.spends.extend(latest.map(|spend| (name.to_owned(), spend)));
        Ok(())
    }
}
