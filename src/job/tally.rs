//! A job's `result.json`, in Harbor's form.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::config::{Experiment, Metric};
use crate::error::Result;
use crate::record::{
    AgentResult, JobDir, JobPlan, PlannedTrial, Rewards, Spend, Time, TrialRecord, TrialView, write_json,
};

/// What the job's `result.json` needs of each finished trial. That file is only ever derived from these.
#[derive(Default)]
pub struct JobTally(HashMap<String, Finished>);

struct Finished {
    valid_rewards: Option<Rewards>,
    exception_type: Option<String>,
    spend: Spend,
    retries: u32,
    at: Option<Time>,
}

/// The planned trials that share one entry of `evals`.
type Group<'a> = Vec<(&'a PlannedTrial, Option<&'a Finished>)>;

impl JobTally {
    pub fn add(&mut self, name: &str, trial: &TrialView) {
        let Some(result) = &trial.result else { return };
        let finished = Finished {
            valid_rewards: result.valid_rewards().cloned(),
            exception_type: result.exception().map(|exception| exception.exception_type.clone()),
            spend: trial.spend,
            retries: trial.record.as_ref().map_or(0, TrialRecord::retries),
            at: result.finished_at,
        };
        self.0.insert(name.to_owned(), finished);
    }

    pub fn write(&self, job: &JobDir, plan: &JobPlan, running: usize) -> Result<()> {
        write_json(&job.0.join("result.json"), &self.document(plan, running))
    }

    fn document(&self, plan: &JobPlan, running: usize) -> Value {
        let mut groups = BTreeMap::<String, Group>::new();
        for planned in &plan.trials {
            groups.entry(evals_key(&plan.experiment, planned)).or_default().push((planned, self.0.get(&planned.name)));
        }
        let finished = Vec::from_iter(plan.trials.iter().filter_map(|planned| self.0.get(&planned.name)));
        let unfinished = plan.trials.len() - finished.len();
        let totals = AgentResult::new(finished.iter().map(|trial| trial.spend).sum(), None);
        let finished_at = if unfinished == 0 { finished.iter().filter_map(|trial| trial.at).max() } else { None };
        let evals_of = |group: &Group| evals(group, &metrics(&plan.experiment, group));
        json!({
            "schema_version": 1,
            "id": plan.id,
            "started_at": plan.created_at,
            "updated_at": chrono::Utc::now(),
            "finished_at": finished_at,
            "n_total_trials": plan.trials.len(),
            "stats": {
                "n_completed_trials": finished.len(),
                "n_errored_trials": finished.iter().filter(|trial| trial.exception_type.is_some()).count(),
                "n_running_trials": running.min(unfinished),
                "n_pending_trials": unfinished.saturating_sub(running),
                "n_cancelled_trials": 0,
                "n_retries": finished.iter().map(|trial| trial.retries).sum::<u32>(),
                "evals": BTreeMap::from_iter(groups.iter().map(|(key, group)| (key, evals_of(group)))),
                "n_input_tokens": totals.n_input_tokens,
                "n_cache_tokens": totals.n_cache_tokens,
                "n_output_tokens": totals.n_output_tokens,
                "cost_usd": totals.cost_usd,
            },
        })
    }
}

/// Harbor's `agent__model__dataset`. Where two arms would share it, their names stand in for the agent's.
fn evals_key(experiment: &Experiment, planned: &PlannedTrial) -> String {
    let arm = experiment.arm(&planned.arm);
    let agent = arm.map(|arm| arm.agent.name());
    let model = arm.and_then(|arm| arm.model());
    let alike = experiment.arms.iter().filter(|arm| Some(arm.agent.name()) == agent && arm.model() == model).count();
    let task = experiment.task(&planned.task);
    let dataset = task.and_then(|task| task.source.as_deref()).unwrap_or("adhoc");
    let name = match agent {
        Some(agent) if alike == 1 => agent,
        _ => planned.arm.as_str(),
    };
    let parts = [Some(name), model, Some(dataset)];
    Vec::from_iter(parts.into_iter().flatten()).join("__")
}

/// The dataset's own, then the job's.
fn metrics(experiment: &Experiment, group: &Group) -> Vec<Metric> {
    let source = experiment.task(&group[0].0.task).and_then(|task| task.source.as_ref());
    let dataset = experiment.datasets.iter().find(|dataset| dataset.name.as_ref() == source);
    let all = [dataset.map_or(&[][..], |dataset| &dataset.metrics), &experiment.metrics].concat();
    if all.is_empty() { vec![Metric::Mean] } else { all }
}

/// Unlike Harbor's, it is over every planned trial: one without a valid reward counts as 0.
fn measure<'a>(metric: Metric, group: &Group<'a>) -> BTreeMap<&'a str, f64> {
    let rewards = Vec::from_iter(group.iter().map(|(_, trial)| (*trial)?.valid_rewards.as_ref()));
    let keys = BTreeSet::from_iter(rewards.iter().flatten().flat_map(|rewards| rewards.keys()).map(String::as_str));
    let of_key = |key: &str| {
        let value = |rewards: &Option<&Rewards>| rewards.and_then(|it| it.get(key)?.as_f64()).unwrap_or_default();
        metric.of(&Vec::from_iter(rewards.iter().map(value)))
    };
    if keys.len() < 2 {
        return BTreeMap::from([(metric.name(), of_key(keys.first().unwrap_or(&"")))]);
    }
    keys.into_iter().map(|key| (key, of_key(key))).collect()
}

fn evals(group: &Group, metrics: &[Metric]) -> Value {
    let mut reward_stats = BTreeMap::<&str, BTreeMap<String, Vec<&str>>>::new();
    let mut exception_stats = BTreeMap::<&str, Vec<&str>>::new();
    let mut graded = BTreeSet::new();
    for (planned, trial) in group.iter().filter_map(|(planned, trial)| Some((planned, (*trial)?))) {
        for (key, value) in trial.valid_rewards.iter().flatten() {
            let value = value.as_f64().unwrap_or_default();
            reward_stats.entry(key).or_default().entry(format!("{value:?}")).or_default().push(&planned.name);
            graded.insert(&planned.name);
        }
        if let Some(class) = &trial.exception_type {
            exception_stats.entry(class).or_default().push(&planned.name);
        }
    }
    json!({
        "n_trials": graded.len(),
        "n_errors": exception_stats.values().map(Vec::len).sum::<usize>(),
        "metrics": Vec::from_iter(metrics.iter().map(|metric| measure(*metric, group))),
        "pass_at_k": pass_at_k(group).unwrap_or_default(),
        "reward_stats": reward_stats,
        "exception_stats": exception_stats,
    })
}

/// For Harbor's values of k, once all trials have ended and if every reward is a single 0 or 1.
fn pass_at_k(group: &Group) -> Option<BTreeMap<u32, f64>> {
    let mut by_task = BTreeMap::<&str, (u32, u32)>::new();
    for (planned, trial) in group {
        let values = Vec::from_iter((*trial)?.valid_rewards.iter().flatten().map(|(_, value)| value.as_f64()));
        let (attempts, failures) = by_task.entry(&planned.task).or_default();
        *attempts += 1;
        match values[..] {
            [] | [Some(0.0)] => *failures += 1,
            [Some(1.0)] => {}
            _ => return None,
        }
    }
    let all_fail = |k, &(attempts, failures): &(u32, u32)| -> f64 {
        (0..k).map(|drawn| f64::from(failures.saturating_sub(drawn)) / f64::from(attempts - drawn)).product()
    };
    let pass_rate = |k| 1.0 - by_task.values().map(|counts| all_fail(k, counts)).sum::<f64>() / by_task.len() as f64;
    let attempts = by_task.values().map(|(attempts, _)| *attempts).min()?;
    Some((2..=attempts).filter(|k| k.is_power_of_two() || k % 5 == 0).map(|k| (k, pass_rate(k))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Arm;
    use crate::record::{Exception, ExceptionType, TrialResult, VerifierResult};

    /// Four attempts at one task for each of two arms that Harbor would not tell apart.
    fn plan() -> JobPlan {
        let arms = ["a", "b"].map(|name| Arm { name: name.into(), ..Arm::default() }).to_vec();
        let trial = |(arm, attempt): (&str, u32)| {
            json!({
                "name": format!("{arm}{attempt}"), "task": "t", "task_digest": "",
                "arm": arm, "attempt": attempt,
            })
        };
        let trials = Vec::from_iter((1..=4).flat_map(|attempt| [("a", attempt), ("b", attempt)]).map(trial));
        let plan = json!({
            "format": 1, "id": uuid::Uuid::nil(), "name": "job", "created_at": Time::default(),
            "experiment": Experiment { arms, ..Experiment::default() }, "schedule": {}, "trials": trials,
        });
        serde_json::from_value(plan).unwrap()
    }

    fn ended(reward: f64, fault: Option<ExceptionType>) -> TrialView {
        TrialView::of_result(TrialResult {
            verifier_result: Some(VerifierResult {
                rewards: serde_json::from_value(json!({"reward": reward})).unwrap(),
            }),
            exception_info: fault.map(|fault| Exception::new(fault, "")),
            reward_valid: Some(fault.is_none()),
            finished_at: Some(Time::default()),
            ..TrialResult::default()
        })
    }

    #[test]
    fn the_mean_is_over_all_planned_trials_of_one_arm() {
        let mut tally = JobTally::default();
        for _ in 0..2 {
            tally.add("a1", &ended(1.0, None));
        }
        tally.add("a2", &ended(1.0, Some(ExceptionType::ContainerDied)));
        tally.add("b1", &ended(0.5, None));
        let document = tally.document(&plan(), 2);
        let a = &document["stats"]["evals"]["a__adhoc"];
        let stats = &document["stats"];
        assert_eq!(a["metrics"], json!([{"mean": 0.25}]));
        assert_eq!(a["reward_stats"], json!({"reward": {"1.0": ["a1"]}}));
        assert_eq!(a["exception_stats"], json!({"ContainerDiedError": ["a2"]}));
        assert_eq!(stats["evals"]["b__adhoc"]["metrics"], json!([{"mean": 0.125}]));
        let counts = ["completed", "errored", "running", "pending"].map(|what| &stats[format!("n_{what}_trials")]);
        assert_eq!(json!(counts), json!([3, 1, 2, 3]));
        assert_eq!(document["finished_at"], Value::Null);
    }

    #[test]
    fn a_finished_job_has_an_end_and_pass_rates_for_binary_rewards() {
        let mut tally = JobTally::default();
        let plan = plan();
        for (planned, reward) in plan.trials.iter().zip([1.0, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0]) {
            tally.add(&planned.name, &ended(reward, None));
        }
        let document = tally.document(&plan, 0);
        assert_eq!(document["finished_at"], json!(Time::default()));
        assert_eq!(document["stats"]["evals"]["a__adhoc"]["pass_at_k"], json!({"2": 0.5, "4": 1.0}));
        assert_eq!(document["stats"]["evals"]["b__adhoc"]["pass_at_k"], json!({}));
    }
}
