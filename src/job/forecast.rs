//! What a job that has not begun will take at the most.

use std::time::Duration;

use super::Request;
use super::capacity::has_room;
use super::plan::{budget, rounds};
use crate::config::{Arm, Caps, Limits, Pricing};
use crate::task::Task;

pub struct Forecast<'a> {
    pub request: &'a Request,
    /// In the order in which they start.
    pub trials: Vec<(&'a Task, &'a Arm)>,
}

impl<'a> Forecast<'a> {
    /// `all_tasks` are those of the whole job, of which the request may be a shard.
    pub fn new(request: &'a Request, all_tasks: &'a [Task]) -> Self {
        let rounds = rounds(&request.experiment, all_tasks).into_iter().enumerate();
        let own = rounds.filter(|(round, _)| request.shard.is_none_or(|shard| shard.has_round(*round)));
        let trials = own.flat_map(|(_, (task, _))| request.experiment.arms.iter().map(move |arm| (task, arm)));
        let mut trials = Vec::from_iter(trials);
        trials.sort_by(|(one, _), (other, _)| request.longest_first(one, other));
        Self { request, trials }
    }

    /// `None` if it has no limit.
    pub fn budget_sec(&self, task: &Task, arm: &Arm) -> Option<f64> {
        Some(budget(&self.request.experiment, arm, task)).filter(|it| *it < Duration::MAX).map(|it| it.as_secs_f64())
    }

    /// The limits on a trial's build, set-up and tests together.
    pub fn other_limits_sec(&self, task: &Task, arm: &Arm) -> f64 {
        let experiment = &self.request.experiment;
        let tests =
            task.steps.iter().filter(|_| !experiment.verifier.disable).map(|step| experiment.verifier_timeout(step));
        tests.chain([experiment.build_timeout(task), experiment.setup_timeout(arm)]).map(|it| it.as_secs_f64()).sum()
    }

    /// Plays the dispatcher with trials of these lengths. `None` if one of them has none.
    pub fn wall_sec(&self, length: impl Fn(&Task, &Arm) -> Option<f64>) -> Option<f64> {
        let Request { experiment, schedule, .. } = self.request;
        let mut now = 0.0;
        let mut running = Vec::<(f64, Limits)>::new();
        for (task, arm) in &self.trials {
            let limits = experiment.limits_of_trial(task);
            while !has_room(schedule, &Vec::from_iter(running.iter().map(|(_, limits)| *limits)), limits) {
                running.sort_by(|a, b| b.0.total_cmp(&a.0));
                now = running.pop()?.0;
            }
            running.push((now + length(task, arm)?, limits));
        }
        Some(running.iter().map(|(end, _)| *end).fold(now, f64::max))
    }

    /// What the trials that can run at once declare, if any does.
    pub fn declared_storage_mb(&self) -> Option<u64> {
        let mut sizes = Vec::from_iter(self.trials.iter().filter_map(|(task, _)| task.environment.storage_mb));
        sizes.sort_unstable();
        sizes.into_iter().rev().take(self.request.schedule.concurrency).reduce(u64::saturating_add)
    }

    /// The lowest bound that the caps give. One on tokens bounds the cost too, at the highest price.
    pub fn most_spend(&self) -> Caps {
        let Request { experiment, schedule, host, .. } = self.request;
        let paying = Vec::from_iter(self.trials.iter().map(|(_, arm)| *arm).filter(|arm| arm.agent.calls_model()));
        let trial = schedule.trial_caps;
        let job = schedule.job_caps;
        let tokens =
            trial.tokens.map(|each| each.saturating_mul(paying.len() as u64)).into_iter().chain(job.tokens).min();
        let highest = |arm: &&Arm| {
            let pricing = Pricing::new(experiment, arm);
            pricing.price(&arm.provider_host(host), None).map(|(price, _)| price.highest_rate())
        };
        let price = paying.iter().map(highest).try_fold(0.0, |most, price| Some(price?.max(most)));
        let of_tokens = tokens.zip(price).map(|(tokens, price)| tokens as f64 * price / 1e6);
        let bounds = [trial.usd.map(|each| each * paying.len() as f64), job.usd, of_tokens];
        Caps { tokens, usd: bounds.into_iter().flatten().reduce(f64::min) }
    }
}
