//! Rewards by the agent's clock.

use std::collections::BTreeMap;

use super::job::{Arm, Job};
use super::trial::Trial;
use super::{score, statistics};
use crate::record::{
    CheckpointRecord, InterimGrading, ProcessReward, RoundKind, Time, TrialRecord, headline, result_of,
};

/// At how many moments an arm's mean is taken.
const SAMPLES: u32 = 300;
/// LHTB's Harbor stops its agent a little after a boundary. From this time on, boundaries fall on whole minutes.
const MINUTES_FROM_SEC: f64 = 600.0;

/// One reward of a trial.
#[derive(Clone, Copy)]
pub struct Reading {
    pub agent_sec: f64,
    pub reward: f64,
    /// When the work was taken. Unknown in Harbor's trials.
    pub at: Option<Time>,
}

/// An arm's mean over the agent's time, with its 95% interval.
pub struct Curve {
    pub means: Vec<(f64, f64)>,
    /// Empty for one task.
    pub lows: Vec<(f64, f64)>,
    pub highs: Vec<(f64, f64)>,
}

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

pub fn interim_rewards(trial: &Trial) -> Vec<(f64, f64)> {
    readings(trial).iter().map(|reading| (reading.agent_sec, reading.reward)).collect()
}

/// The interim ones. A void trial has none, so that it counts as 0 at every moment. A void interim grading gives 0.
pub fn readings(trial: &Trial) -> Vec<Reading> {
    let mut readings = all_readings(trial);
    readings.retain(|reading| trial.cut_sec.is_none_or(|cut| reading.agent_sec <= cut));
    readings
}

fn all_readings(trial: &Trial) -> Vec<Reading> {
    let Some(record) = &trial.record else { return trial.process_rewards.iter().filter_map(of_harbor).collect() };
    if record.is_void() {
        return Vec::new();
    }
    // The interim gradings in a regrade's record are those of the old tests.
    if record.regrade.is_some() {
        let earlier = trial.regraded_checkpoints().filter(|it| !record.ends_regraded_step(&it.name));
        let reading = |it: &CheckpointRecord| {
            let agent_sec = record.steps.first().map_or(it.agent_sec, |step| step.nominal_sec(it.agent_sec));
            Some(Reading { agent_sec, reward: it.reward?, at: Some(it.taken_at) })
        };
        let of_checkpoints = earlier.filter(|_| record.steps.iter().all(|step| step.judge.is_none()));
        return in_order(of_checkpoints.filter_map(reading).chain(of_rounds(record)).collect());
    }
    let mut readings = Vec::new();
    let mut before = 0.0;
    for step in &record.steps {
        let reading = |grading: &InterimGrading| {
            let agent_sec = before + step.nominal_sec(grading.at_sec.min(step.spent_sec));
            Some(Reading { agent_sec, reward: counted_reward(grading)?, at: Some(grading.span.started_at) })
        };
        readings.extend(step.interim_gradings().into_iter().filter_map(reading));
        before += step.spent_sec;
    }
    readings.extend(of_rounds(record));
    in_order(readings)
}

fn in_order(mut readings: Vec<Reading>) -> Vec<Reading> {
    readings.sort_by(|one, other| one.agent_sec.total_cmp(&other.agent_sec));
    readings
}

/// With a judge, each has the reward of the best round so far.
fn of_rounds(record: &TrialRecord) -> Vec<Reading> {
    let mut readings = Vec::new();
    let mut before = 0.0;
    for step in &record.steps {
        for (index, round) in step.rounds.iter().enumerate().filter(|(_, round)| round.kind != RoundKind::Final) {
            let Some(own) = round.grading.as_ref().and_then(|grading| grading.reward) else { continue };
            let reward =
                step.judge.as_ref().map_or(own, |judge| judge.reward(result_of(&step.rounds[..=index], judge)));
            readings.push(Reading { agent_sec: before + round.at_sec, reward, at: Some(round.taken_at) });
        }
        before += step.spent_sec;
    }
    readings
}

fn of_harbor(line: &ProcessReward) -> Option<Reading> {
    let seconds = line.active_agent_time_sec;
    let unit = if seconds < MINUTES_FROM_SEC { 1.0 } else { 60.0 };
    Some(Reading { agent_sec: (seconds / unit).floor() * unit, reward: headline(line.rewards.as_ref()?)?, at: None })
}

/// The agent's time at the final grading. What it took to stop the agent after its budget is left out.
pub fn final_sec(job: &Job, arm: &Arm, trial: &Trial) -> f64 {
    match &trial.record {
        Some(record) => record.steps.iter().map(|step| step.spent_sec.min(step.budget_sec.unwrap_or(f64::MAX))).sum(),
        None => trial.agent_sec().unwrap_or_default().min(job.budget_sec(arm).unwrap_or(f64::MAX)),
    }
}

fn counted_reward(grading: &InterimGrading) -> Option<f64> {
    if grading.is_void() { Some(0.0) } else { grading.reward }
}

impl Curve {
    /// Of each trial's latest reward, until `end_sec`. A trial counts as 0 until its first.
    fn new(arm: &Arm, end_sec: f64) -> Self {
        let mut by_task = BTreeMap::<_, Vec<_>>::new();
        arm.trials.iter().for_each(|trial| by_task.entry(&trial.task).or_default().push(progress(trial)));
        let mut curve = Self { means: Vec::new(), lows: Vec::new(), highs: Vec::new() };
        let mut rewards = Vec::new();
        let mut interval = None;
        for time in (0..=SAMPLES).map(|sample| end_sec * (f64::from(sample) / f64::from(SAMPLES))) {
            let now = Vec::from_iter(by_task.values().map(|trials| latest(trials, time)));
            if now != rewards {
                interval = statistics::clustered_interval(&now);
                rewards = now;
            }
            curve.means.push((time, score::mean(rewards.iter().flatten().copied()).unwrap_or_default()));
            curve.lows.extend(interval.map(|[low, _]| (time, low)));
            curve.highs.extend(interval.map(|[_, high]| (time, high)));
        }
        curve
    }

    /// One for each arm, all until the longest trial's end.
    pub fn of_all(arms: &[&Arm]) -> Vec<Self> {
        let end_sec = arms.iter().flat_map(|arm| &arm.trials).filter_map(Trial::agent_sec).fold(0.0, f64::max);
        arms.iter().map(|arm| Self::new(arm, end_sec)).collect()
    }

    pub fn points(&self) -> impl Iterator<Item = &(f64, f64)> {
        self.means.iter().chain(&self.lows).chain(&self.highs)
    }

    /// The corners of the interval's band: forth along its top, and back along its bottom.
    pub fn band(&self) -> Vec<(f64, f64)> {
        corners(&self.highs).into_iter().chain(corners(&self.lows).into_iter().rev()).collect()
    }
}

fn latest(trials: &[Vec<(f64, f64)>], time: f64) -> Vec<f64> {
    let reward = |points: &Vec<(f64, f64)>| {
        points[..points.partition_point(|point| point.0 <= time)].last().map_or(0.0, |point| point.1)
    };
    trials.iter().map(reward).collect()
}

/// Of a line that holds each value until the next.
fn corners(points: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let changes = points.windows(2).filter(|pair| pair[0].1 != pair[1].1);
    let between = changes.flat_map(|pair| [(pair[1].0, pair[0].1), pair[1]]);
    points.first().copied().into_iter().chain(between).chain(points.last().copied()).collect()
}
