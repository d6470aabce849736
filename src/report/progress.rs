//! Rewards by the agent's clock.

use super::job::Arm;
use super::score;
use super::trial::Trial;
use crate::record::InterimGrading;

/// At how many moments an arm's mean is taken.
const SAMPLES: u32 = 300;

pub fn has_interim_rewards(trial: &Trial) -> bool {
    !interim_rewards(trial).is_empty()
}

/// The rewards by the agent's clock: the interim ones, then the one that counts.
pub fn progress(trial: &Trial) -> Vec<(f64, f64)> {
    let mut points = interim_rewards(trial);
    if trial.is_finished() {
        points.push((trial.agent_sec().unwrap_or_default(), trial.reward.unwrap_or_default()));
    }
    points
}

/// A void trial has none, so that it counts as 0 at every moment. A void interim grading gives 0.
pub fn interim_rewards(trial: &Trial) -> Vec<(f64, f64)> {
    let Some(record) = trial.record.as_ref().filter(|record| !record.is_void()) else { return Vec::new() };
    // The interim gradings in a regrade's record are those of the old tests.
    if record.regrade.is_some() {
        let earlier = trial.regraded_checkpoints().filter(|it| !record.ends_regraded_step(&it.name));
        return earlier.filter_map(|checkpoint| Some((checkpoint.agent_sec, checkpoint.reward?))).collect();
    }
    let mut points = Vec::new();
    let mut before = 0.0;
    for step in &record.steps {
        let gradings = step.phases.iter().flat_map(|phase| &phase.grading);
        points.extend(gradings.filter_map(|it| Some((before + it.at_sec.min(step.spent_sec), counted_reward(it)?))));
        before += step.spent_sec;
    }
    points
}

fn counted_reward(grading: &InterimGrading) -> Option<f64> {
    if grading.is_void() { Some(0.0) } else { grading.reward }
}

/// The mean of each trial's latest reward, until `end_sec`. A trial counts as 0 until its first.
pub fn mean_over_time(arm: &Arm, end_sec: f64) -> Vec<(f64, f64)> {
    let trials = Vec::from_iter(arm.trials.iter().map(progress));
    let at = |time: f64| {
        let latest = |points: &Vec<(f64, f64)>| {
            points[..points.partition_point(|point| point.0 <= time)].last().map_or(0.0, |point| point.1)
        };
        (time, score::mean(trials.iter().map(latest)).unwrap_or_default())
    };
    (0..=SAMPLES).map(|sample| at(end_sec * (f64::from(sample) / f64::from(SAMPLES)))).collect()
}
