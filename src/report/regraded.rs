//! Which of a job's rewards a regrade has given again.

use super::format;
use super::job::Job;
use super::lines::Lines;
use super::trial::Trial;
use crate::record::ExceptionType;

pub struct Regraded<'a> {
    /// Each trial that has a reward, with its regrade.
    pairs: Vec<(&'a Trial, Option<&'a Trial>)>,
}

impl<'a> Regraded<'a> {
    pub fn new(job: &'a Job, regrade: &'a Job) -> Self {
        let pair = |trial: &'a Trial| (trial, regrade.trials().find(|again| again.name == trial.name));
        Self { pairs: job.trials().filter(|trial| trial.reward.is_some()).map(pair).collect() }
    }

    pub fn all_hold(&self) -> bool {
        self.pairs.iter().all(|(trial, again)| holds(trial, *again))
    }

    pub fn text(&self) -> String {
        let mut lines = Lines::default();
        let held = self.pairs.iter().filter(|(trial, again)| holds(trial, *again)).count();
        lines.line(format!("Graded again here, {held} of {} hold.", format::count(self.pairs.len(), "reward")));
        let row = |(trial, again): &(&Trial, Option<&Trial>)| {
            let verdict = match again.and_then(Trial::error) {
                _ if holds(trial, *again) => "holds".to_owned(),
                Some(error) if error.class == ExceptionType::NoCheckpoint.name() => "its work was not saved".to_owned(),
                Some(error) => format::shortened(&error.message, 300),
                None => "differs".to_owned(),
            };
            [
                trial.label().to_owned(),
                format::reward(trial.reward),
                format::reward(again.and_then(|it| it.reward)),
                verdict,
            ]
        };
        lines.table(["Trial", "Published", "Here", ""], &[0, 3], &Vec::from_iter(self.pairs.iter().map(row)));
        lines.finish()
    }
}

fn holds(trial: &Trial, again: Option<&Trial>) -> bool {
    again.is_some_and(|again| again.reward == trial.reward)
}
