//! Which trials of a job that has begun cannot run, because their task is no longer the one that was planned.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use super::Request;
use crate::error::Error;
use crate::record::{JobPlan, PlannedTrial};
use crate::task::Fingerprint;

#[derive(Default)]
pub struct Held {
    /// The unfinished ones, each with the reason.
    pub trials: BTreeMap<String, Error>,
    /// About the tasks whose results are all there, and are those of their earlier files.
    pub warnings: BTreeSet<String>,
}

impl Held {
    /// The first one's, if none of `trials` can run.
    pub fn reason_if_all(&self, trials: &[&PlannedTrial]) -> Option<&Error> {
        if !trials.iter().all(|trial| self.trials.contains_key(&trial.name)) {
            return None;
        }
        self.trials.get(&trials.first()?.name)
    }
}

impl Request {
    pub(super) fn held(&self, plan: &JobPlan, fingerprints: &HashMap<String, Fingerprint>) -> Held {
        let mut held = Held::default();
        for trial in &plan.trials {
            let Some(reason) = self.reason_to_hold(plan, trial, fingerprints) else { continue };
            if self.dir.trial(&trial.name).result_path().exists() {
                let hint = reason.hint.as_deref().unwrap_or_default();
                held.warnings
                    .insert(format!("{}, and its results are those of the earlier ones; {hint}", reason.message));
            } else {
                held.trials.insert(trial.name.clone(), reason);
            }
        }
        held
    }

    fn reason_to_hold(
        &self,
        plan: &JobPlan,
        trial: &PlannedTrial,
        now: &HashMap<String, Fingerprint>,
    ) -> Option<Error> {
        let path = &self.experiment.task(&trial.task)?.path;
        let causes = match self.broken_tasks.get(&trial.task) {
            Some(error) if !path.exists() => return Some(error.clone()),
            Some(error) => [error.to_string()].into_iter().chain(error.hint.clone()).collect(),
            None => {
                let needs = self.needs(plan.arm(trial));
                let changed = plan.changed_parts(&trial.task, now.get(&trial.task)?).into_iter();
                Vec::from_iter(
                    changed.filter(|reader| reader.is_among(needs)).map(|it| format!("a change to its {}", it.part())),
                )
            }
        };
        let job = self.dir.0.display();
        let task = &trial.task;
        if causes.is_empty() {
            return None;
        }
        let hint = if plan.derived.is_some() || plan.part_of.is_some() {
            "put them back".to_owned()
        } else {
            format!(
                "put them back, or take them with `lhtb-docker amend {job} --replace {task}`, or use `--drop {task}`"
            )
        };
        Some(Error { causes, ..task_has_changed(path).hint(hint) })
    }
}

pub(super) fn task_has_changed(folder: &Path) -> Error {
    Error::input(format!("the files of the task {} have changed", folder.display()))
}
