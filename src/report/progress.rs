//! Rewards by the agent's clock.

use super::job::{Arm, Job};
use super::trial::Trial;
use crate::record::{
    CheckpointRecord, InterimGrading, ProcessReward, RoundKind, Time, TrialRecord, headline, result_of,
};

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
        if record.steps.iter().any(|step| step.judge.is_some()) {
            return in_order(of_rounds(record));
        }
        let earlier = trial.regraded_checkpoints().filter(|it| !record.ends_regraded_step(&it.name));
        let reading = |it: &CheckpointRecord| {
            let agent_sec = record.steps.first().map_or(it.agent_sec, |step| step.nominal_sec(it.agent_sec));
            Some(Reading { agent_sec, reward: it.reward?, at: Some(it.taken_at) })
        };
        return in_order(earlier.filter_map(reading).chain(of_rounds(record)).collect());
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
