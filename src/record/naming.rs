//! How users name the trials of a job.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const NAMES_IN_A_HINT: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedTrial {
    /// The trial's folder name.
    pub name: String,
    /// The task's folder name.
    pub task: String,
    pub task_digest: String,
    pub arm: String,
    /// From 1.
    pub attempt: u32,
}

#[derive(Clone, Copy)]
pub struct Naming<'a> {
    pub job: &'a str,
    pub trials: &'a [PlannedTrial],
}

impl<'a> Naming<'a> {
    /// By a trial's name, by `TASK[/ARM[/ATTEMPT]]`, or with the start of the name or the task. Never none.
    pub fn all(self, wanted: &str) -> Result<Vec<&'a PlannedTrial>> {
        let wanted = wanted.trim_end_matches('/');
        // An arm's name may hold a slash, and a task's may not.
        let (task, rest) = wanted.split_once('/').map_or((wanted, None), |(task, rest)| (task, Some(rest)));
        let has_rest = |trial: &PlannedTrial| {
            rest.is_none_or(|rest| rest == trial.arm || rest == format!("{}/{}", trial.arm, trial.attempt))
        };
        let named = |matches: &dyn Fn(&str) -> bool| {
            Vec::from_iter(self.trials.iter().filter(|it| matches(&it.name) || matches(&it.task)))
        };
        let mut of_task = named(&|name| name == task);
        if of_task.is_empty() {
            of_task = named(&|name| name.starts_with(task));
        }
        let found = Vec::from_iter(of_task.iter().copied().filter(|trial| has_rest(trial)));
        if found.is_empty() {
            let candidates = if of_task.is_empty() { self.trials.iter().collect() } else { of_task };
            return Err(self.with_choice(format!("the job {} has no trial {wanted:?}", self.job), &candidates));
        }
        Ok(found)
    }

    pub fn one(self, wanted: &str) -> Result<&'a PlannedTrial> {
        match self.all(wanted)?[..] {
            [trial] => Ok(trial),
            ref several => Err(self.ambiguity(wanted, several)),
        }
    }

    pub fn ambiguity(self, wanted: &str, found: &[&PlannedTrial]) -> Error {
        self.with_choice(format!("{:?} matches {} trials", wanted.trim_end_matches('/'), found.len()), found)
    }

    /// The shortest of `TASK`, `TASK/ARM` and `TASK/ARM/ATTEMPT` that names only this trial.
    pub fn short_name(self, trial: &PlannedTrial) -> String {
        let PlannedTrial { task, arm, attempt, .. } = trial;
        let names = [task.clone(), format!("{task}/{arm}"), format!("{task}/{arm}/{attempt}")];
        let is_its_own = |name: &String| self.all(name).is_ok_and(|found| found == [trial]);
        names.into_iter().find(is_its_own).unwrap_or_else(|| trial.name.clone())
    }

    fn with_choice(self, message: String, candidates: &[&PlannedTrial]) -> Error {
        let more = if candidates.len() > NAMES_IN_A_HINT { ", …" } else { "" };
        let shown = Vec::from_iter(candidates.iter().take(NAMES_IN_A_HINT).map(|trial| self.short_name(trial)));
        Error::input(message).hint(format!("name one of {}{more}", shown.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_trial_is_found_by_each_of_its_names_whatever_its_neighbours_are_called() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut trials = Vec::new();
            for task in ["sort", "sort-2", "a__b"] {
                for arm in ["agent", "agent-openai/gpt", "2"].into_iter().take(random.usize(1..4)) {
                    for attempt in 1..=random.u32(1..3) {
                        let name = format!("{task}__{:07x}", trials.len());
                        trials.push(PlannedTrial {
                            name,
                            task: task.into(),
                            task_digest: String::new(),
                            arm: arm.into(),
                            attempt,
                        });
                    }
                }
            }
            let naming = Naming { job: "job", trials: &trials };
            for trial in &trials {
                let PlannedTrial { name, task, arm, attempt, .. } = trial;
                for wanted in [format!("{name}/"), format!("{task}/{arm}/{attempt}"), naming.short_name(trial)] {
                    assert_eq!(naming.one(&wanted).unwrap(), trial, "seed {seed}");
                }
                assert!(naming.all(task).unwrap().iter().all(|it| it.task == *task), "seed {seed}");
                assert!(naming.one(&format!("{task}/none")).unwrap_err().hint.unwrap().contains(task));
            }
        }
    }
}
