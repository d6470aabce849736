//! What a finished pilot says of a larger job: its cost, its time, and the difference that it could detect. Pure.

use std::collections::BTreeMap;

use statrs::statistics::Statistics;

use super::job::{Arm, Job};
use super::score::mean;
use super::statistics::t_quantile;
use super::trial::Trial;
use crate::config;
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub struct Estimate {
    pub likely: f64,
    /// 95%. There is none from a pilot of one task.
    pub range: Option<[f64; 2]>,
}

impl Estimate {
    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self { likely: change(self.likely), range: self.range.map(|ends| ends.map(&change)) }
    }

    /// The tasks that are dear for one arm are dear for all, so the ends add up.
    pub fn plus(self, other: Self) -> Self {
        let range = self.range.zip(other.range).map(|(one, other)| [one[0] + other[0], one[1] + other[1]]);
        Self { likely: self.likely + other.likely, range }
    }
}

/// The pilot's arms that say most about `arm`: its equal, or else those of its model, or else all.
pub fn arms_like<'a>(pilot: &'a Job, arm: &config::Arm) -> Vec<&'a Arm> {
    let tests: [&dyn Fn(&config::Arm) -> bool; 4] = [
        &|it| it.is_like(arm),
        &|it| it.agent == arm.agent && it.model_name == arm.model_name,
        &|it| it.model_name == arm.model_name,
        &|_| true,
    ];
    let passing =
        |test: &&dyn Fn(&config::Arm) -> bool| Vec::from_iter(pilot.arms.iter().filter(|it| test(&it.settings)));
    tests
        .iter()
        .map(passing)
        .find(|arms| arms.iter().any(|arm| !by_task(&[arm], |it| it.reward).is_empty()))
        .unwrap_or_default()
}

/// The mean of `figure` for one trial, in a job of so many tasks like the pilot's. Only graded trials count.
pub fn per_trial(arms: &[&Arm], tasks: usize, figure: impl Fn(&Trial) -> Option<f64>) -> Option<Estimate> {
    let means =
        Vec::from_iter(by_task(arms, |trial| trial.reward.and(figure(trial))).iter().map(|(_, values)| values.mean()));
    let likely = mean(means.iter().copied())?;
    // Both the pilot's tasks and the job's are samples.
    let error = (&means).std_dev() * (1.0 / means.len() as f64 + 1.0 / tasks as f64).sqrt();
    let range = t_quantile(0.975, means.len()).map(|t| [(likely - t * error).max(0.0), likely + t * error]);
    Some(Estimate { likely, range })
}

/// The mean time of each task's graded trials.
pub fn likely_sec(pilot: &Job) -> Result<BTreeMap<String, f64>> {
    let times = by_task(&Vec::from_iter(&pilot.arms), |trial| trial.reward.and(trial.busy_sec()));
    if times.is_empty() {
        return Err(no_graded_trial(pilot));
    }
    Ok(times.into_iter().map(|(task, times)| (task.to_owned(), times.mean())).collect())
}

pub fn no_graded_trial(pilot: &Job) -> Error {
    Error::input(format!("the pilot {} has no graded trial", pilot.name)).hint("let it run first")
}

/// The smallest true difference between two arms that `compare` finds four times in five, at the 5% level.
pub fn detectable_difference(pilot: &Job, tasks: usize, attempts: u32) -> Option<f64> {
    let arms = Vec::from_iter(
        pilot.arms.iter().map(|arm| by_task(&[arm], Trial::graded_reward)).filter(|tasks| tasks.len() > 1),
    );
    let of_tasks = || arms.iter().flatten().map(|(_, rewards)| rewards);
    let within =
        mean(of_tasks().filter(|rewards| rewards.len() > 1).map(|rewards| rewards.variance())).unwrap_or_default();
    let share_in_pilot = mean(of_tasks().map(|rewards| 1.0 / rewards.len() as f64))?;

    let (first, others) = arms.split_first()?;
    let differences = |other: &ByTask| {
        let difference = |(task, rewards): &(&str, Vec<f64>)| {
            Some(other.iter().find(|it| it.0 == *task)?.1.as_slice().mean() - rewards.mean())
        };
        Some(first.iter().filter_map(difference).variance()).filter(|variance| variance.is_finite())
    };
    // One arm does not show what pairing would gain, so none is assumed.
    let unpaired = 2.0 * first.iter().map(|(_, rewards)| rewards.mean()).variance();
    let in_pilot = mean(others.iter().filter_map(differences)).unwrap_or(unpaired);
    let variance = (in_pilot - 2.0 * within * share_in_pilot).max(0.0) + 2.0 * within / f64::from(attempts);
    let factor = t_quantile(0.975, tasks)? + t_quantile(0.8, tasks)?;
    Some(factor * (variance / tasks as f64).sqrt()).filter(|difference| *difference > 1e-9)
}

type ByTask<'a> = Vec<(&'a str, Vec<f64>)>;

/// The tasks that have any value of `figure`.
fn by_task<'a>(arms: &[&'a Arm], figure: impl Fn(&Trial) -> Option<f64>) -> ByTask<'a> {
    let mut tasks = BTreeMap::<_, Vec<_>>::new();
    for trial in arms.iter().flat_map(|arm| &arm.trials) {
        if let Some(value) = figure(trial) {
            tasks.entry(trial.task_label()).or_default().push(value);
        }
    }
    tasks.into_iter().collect()
}
