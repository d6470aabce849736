//! Sets each trial of a job back to the grading that counts at a moment.

use super::job::{Arm, Job};
use super::moment::Moment;
use super::progress::{Reading, final_sec, readings};
use super::trial::Trial;
use crate::config::Pricing;
use crate::error::{Error, Result};
use crate::record::{Cost, Rewards, TrialStatus};

/// What times and dollars may be off by, after they were added up.
const ROUNDING: f64 = 1e-6;

/// A grading that a trial can be set back to.
struct Stop {
    reading: Reading,
    /// Unknown without a log of requests.
    cost: Option<Cost>,
}

impl Job {
    /// Returns the warnings.
    pub fn rewind(&mut self, moment: Moment) -> Result<Vec<String>> {
        let mut stops = Vec::new();
        for arm in &self.arms {
            for trial in &arm.trials {
                stops.push(choose(self, arm, trial, moment)?);
            }
        }
        let unlogged = stops.iter().flatten().filter(|stop| stop.cost.is_none()).count();
        let has_readings = self.trials().any(|trial| !interim(trial).is_empty());
        for (trial, stop) in self.arms.iter_mut().flat_map(|arm| &mut arm.trials).zip(stops) {
            if let Some(stop) = stop {
                set_back(trial, stop);
            }
        }
        self.moment = Some(moment);
        let name = &self.name;
        let warnings = [
            (!has_readings).then(|| format!("{name} has no interim rewards, so a trial counts as 0 until its end")),
            (unlogged > 0)
                .then(|| format!("{unlogged} of {name}'s trials have no log of requests, and keep their whole cost")),
        ];
        Ok(warnings.into_iter().flatten().collect())
    }
}

/// A step's reward is not its trial's, so a task with steps has none.
fn interim(trial: &Trial) -> Vec<Reading> {
    let has_steps = trial.steps().iter().any(|step| step.name.is_some());
    if has_steps { Vec::new() } else { readings(trial) }
}

/// `None` if the trial stays as it is.
fn choose(job: &Job, arm: &Arm, trial: &Trial, moment: Moment) -> Result<Option<Stop>> {
    if trial.is_void() {
        return Ok(None);
    }
    let stops = stops(job, arm, trial);
    // A fork's parent has paid for its start.
    let inherited = trial.parent().filter(|_| trial.record.as_ref().is_some_and(|record| record.regrade.is_none()));
    let inherited = inherited.and_then(|parent| parent.spend.cost_usd).unwrap_or_default();
    Ok(match moment {
        Moment::Best => best(trial, stops),
        Moment::AgentSec(limit) => {
            last_within(trial, stops, limit, final_sec(job, arm, trial), |it| it.reading.agent_sec)
        }
        Moment::CostUsd(limit) => {
            require_dollars(trial, &stops)?;
            let dollars = |stop: &Stop| stop.cost.as_ref().and_then(|cost| cost.spend.cost_usd).unwrap_or_default();
            last_within(trial, stops, limit - inherited, trial.spend.cost_usd.unwrap_or_default(), dollars)
        }
    })
}

fn stops(job: &Job, arm: &Arm, trial: &Trial) -> Vec<Stop> {
    let readings = interim(trial);
    let times = Vec::from_iter(readings.iter().filter_map(|reading| reading.at));
    let pricing = Pricing::new(&job.experiment, &arm.settings);
    let logged = trial.dir.as_ref().zip(trial.record.as_ref());
    let mut costs = logged.and_then(|(log, record)| log.costs_by(&times, record, &pricing)).into_iter().flatten();
    readings.into_iter().map(|reading| Stop { reading, cost: costs.next() }).collect()
}

/// The earliest of the best. A trial that did not get all its time has no best.
fn best(trial: &Trial, stops: Vec<Stop>) -> Option<Stop> {
    let best = stops.into_iter().rev().max_by(|one, other| one.reading.reward.total_cmp(&other.reading.reward))?;
    let beats_the_last = trial.reward.is_none_or(|last| best.reading.reward > last);
    (beats_the_last && trial.is_finished() && !trial.is_spoiled()).then_some(best)
}

/// `measure` gives a stop's time or cost, and `total` is the whole trial's.
fn last_within(
    trial: &Trial,
    stops: Vec<Stop>,
    limit: f64,
    total: f64,
    measure: impl Fn(&Stop) -> f64,
) -> Option<Stop> {
    let has_passed = if trial.is_finished() {
        total > limit + ROUNDING
    } else {
        stops.iter().any(|stop| measure(stop) > limit - ROUNDING)
    };
    if !has_passed || trial.status == TrialStatus::Ungraded {
        return None;
    }
    let start = Stop { reading: Reading { agent_sec: 0.0, reward: 0.0, at: None }, cost: Some(Cost::default()) };
    let last = stops.into_iter().rfind(|stop| measure(stop) <= limit + ROUNDING);
    Some(last.unwrap_or(start))
}

fn require_dollars(trial: &Trial, stops: &[Stop]) -> Result<()> {
    let name = trial.label();
    if trial.cost_basis.unpriced_tokens > 0 {
        return Err(Error::input(format!("--at names a cost, and {name} used tokens that have no price"))
            .hint("give the model a price in `lhtb_docker.prices` with `amend -c`, or name a time"));
    }
    if stops.iter().any(|stop| stop.cost.is_none()) {
        return Err(
            Error::input(format!("--at names a cost, and {name} has no log of its requests")).hint("name a time")
        );
    }
    Ok(())
}

fn set_back(trial: &mut Trial, Stop { reading, cost }: Stop) {
    trial.status = TrialStatus::Graded;
    trial.reward = Some(reading.reward);
    trial.rewards = Rewards::from_iter(serde_json::Number::from_f64(reading.reward).map(|it| ("reward".into(), it)));
    trial.exception = None;
    trial.cut_sec = Some(reading.agent_sec);
    if let Some(Cost { spend, basis }) = cost {
        trial.spend = spend;
        trial.cost_basis = basis;
    }
}
