//! The totals of one arm.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::trial::Trial;
use super::{cost, format, statistics};
use crate::record::{CostBasis, Spend, TrialStatus, is_full};

/// The reward from which LHTB calls a task solved.
pub const SOLVED: f64 = 0.95;
const MAX_K: usize = 100;

#[derive(Serialize)]
pub struct Score {
    pub planned: usize,
    pub graded: usize,
    pub errors: usize,
    /// By the machine or the provider. They are among the errors.
    pub spoiled: usize,
    pub unfinished: usize,
    /// Over all planned trials, with 0 for each that has no reward.
    pub mean: f64,
    /// 95%, clustered by task. There is none for one task.
    pub interval: Option<[f64; 2]>,
    /// For each k up to the fewest attempts that a task has. Empty if that is one.
    pub passes: Vec<Passes>,
    pub accuracy: Accuracy,
    /// Over the graded trials and the void ones.
    pub graded_mean: Option<f64>,
    /// They are among the errors.
    pub void: usize,
    /// They are among the graded.
    pub doubted: usize,
    /// As `mean`, with the doubted trials left out. There is none if all are doubted.
    pub mean_without_doubted: Option<f64>,
    pub solved: Solved,
    pub errors_by_cause: BTreeMap<String, usize>,
    #[serde(flatten)]
    pub spend: Spend,
    /// Trials that used tokens at an unknown price, which the cost leaves out.
    pub unpriced: usize,
    cost_sources: BTreeSet<&'static str>,
    #[serde(skip)]
    cost_basis: CostBasis,
    pub agent_sec: f64,
    /// The mean of the trials that have one.
    pub cpu_pressure: Option<f64>,
}

/// The share of tasks that at least one, and that every one, of `k` attempts solves.
#[derive(Serialize)]
pub struct Passes {
    pub k: usize,
    pub pass_at_k: f64,
    pub pass_hat_k: f64,
}

/// The share of all trials that have the full reward, as Terminal-Bench scores.
#[derive(Serialize)]
pub struct Accuracy {
    pub share: f64,
    /// With the tasks held fixed. There is none unless each has two attempts.
    pub standard_error: Option<f64>,
}

impl Accuracy {
    fn of(by_task: &[Vec<f64>]) -> Self {
        let success = |reward: &f64| f64::from(is_full(Some(*reward)));
        let variance = |rewards: &Vec<f64>| {
            let share = mean(rewards.iter().map(success))?;
            (rewards.len() > 1).then(|| share * (1.0 - share) / (rewards.len() - 1) as f64)
        };
        let variances: Option<f64> = by_task.iter().map(variance).sum();
        Self {
            share: mean(by_task.iter().flatten().map(success)).unwrap_or_default(),
            standard_error: variances.map(|sum| sum.sqrt() / by_task.len().max(1) as f64),
        }
    }

    /// Such as `41.2%, with a standard error of 1.3 for these very tasks`.
    pub fn words(&self) -> String {
        let error = |it: f64| format!(", with a standard error of {:.1} for these very tasks", 100.0 * it);
        format!("{:.1}%{}", 100.0 * self.share, self.standard_error.map(error).unwrap_or_default())
    }
}

/// How many trials reached each reward.
#[derive(Serialize)]
pub struct Solved {
    #[serde(rename = "0.90")]
    pub nearly: usize,
    #[serde(rename = "0.95")]
    pub official: usize,
    #[serde(rename = "1.00")]
    pub fully: usize,
}

impl Score {
    pub fn of<'a>(trials: impl IntoIterator<Item = &'a Trial>) -> Self {
        let trials = Vec::from_iter(trials);
        let by_task = rewards_by_task(&trials);
        let tries_by_task = rewards_by_task(&tries(&trials));
        let rewards: Vec<_> = trials.iter().filter_map(|trial| trial.reward).collect();
        let reaching = |threshold| rewards.iter().filter(|reward| **reward >= threshold).count();
        let undoubted = trials.iter().filter(|trial| !trial.is_doubted());
        let mut errors_by_cause = BTreeMap::new();
        for failure in trials.iter().filter_map(|trial| trial.error()) {
            *errors_by_cause.entry(failure.class.clone()).or_default() += 1;
        }
        let mut cost_basis = CostBasis::default();
        trials.iter().for_each(|trial| cost_basis.add(&trial.cost_basis));
        Self {
            planned: trials.len(),
            graded: rewards.len(),
            errors: trials.iter().filter(|trial| trial.status == TrialStatus::Error).count(),
            spoiled: trials.iter().filter(|trial| trial.is_spoiled()).count(),
            unfinished: trials.iter().filter(|trial| !trial.is_finished()).count(),
            mean: mean(trials.iter().map(|trial| trial.reward.unwrap_or_default())).unwrap_or_default(),
            interval: statistics::clustered_interval(&by_task),
            passes: passes(&tries_by_task),
            accuracy: Accuracy::of(&tries_by_task),
            graded_mean: mean(trials.iter().filter_map(|trial| trial.graded_reward())),
            void: trials.iter().filter(|trial| trial.is_void()).count(),
            doubted: trials.iter().filter(|trial| trial.is_doubted()).count(),
            mean_without_doubted: mean(undoubted.map(|trial| trial.reward.unwrap_or_default())),
            solved: Solved { nearly: reaching(0.9), official: reaching(SOLVED), fully: reaching(1.0) },
            errors_by_cause,
            spend: trials.iter().map(|trial| trial.spend).sum(),
            unpriced: trials.iter().filter(|trial| trial.cost_basis.unpriced_tokens > 0).count(),
            cost_sources: cost_basis.source_names(),
            cost_basis,
            agent_sec: trials.iter().filter_map(|trial| trial.agent_sec()).fold(0.0, |sum, seconds| sum + seconds),
            cpu_pressure: mean(trials.iter().filter_map(|trial| trial.cpu_pressure())),
        }
    }

    /// What must be said beside the mean, such as `46 trials, 2 errors counted as 0`.
    pub fn basis(&self) -> String {
        let mut words = format!("{}, {}", format::count(self.planned, "trial"), format::count(self.errors, "error"));
        if self.unfinished > 0 {
            words += &format!(" and {} unfinished", self.unfinished);
        }
        if self.graded < self.planned {
            words += " counted as 0";
        }
        words
    }

    /// What must be said beside the mean of the graded trials, such as `44 trials, 1 void counted as 0`.
    pub fn graded_basis(&self) -> String {
        let trials = format::count(self.graded + self.void, "trial");
        if self.void == 0 { trials } else { format!("{trials}, {} void counted as 0", self.void) }
    }

    pub fn has_standings(&self) -> bool {
        self.void + self.doubted > 0
    }

    /// Such as `1 void, 2 doubted; mean without the doubted 0.4100 (44 trials)`. `None` if there is none of either.
    pub fn standings(&self) -> Option<String> {
        let mut words = format!("{} void, {} doubted", self.void, self.doubted);
        if let Some(mean) = self.mean_without_doubted
            && self.doubted > 0
        {
            let trials = format::count(self.planned - self.doubted, "trial");
            words += &format!("; mean without the doubted {mean:.4} ({trials})");
        }
        self.has_standings().then_some(words)
    }

    pub fn interval_words(&self) -> String {
        format::or_none(self.interval.map(|[low, high]| format!("{low:.4} to {high:.4}")))
    }

    /// Such as `pass@3 0.4130, pass^3 0.1087`, for the most attempts that every task has.
    pub fn passes_words(&self) -> Option<String> {
        self.passes
            .last()
            .map(|Passes { k, pass_at_k, pass_hat_k }| format!("pass@{k} {pass_at_k:.4}, pass^{k} {pass_hat_k:.4}"))
    }

    pub fn cost(&self) -> String {
        let is_partial = self.unpriced > 0 || self.cost_basis.lacks_tiers || self.spend.unmetered.requests > 0;
        let floor = if is_partial && self.spend.cost_usd.is_some() { "at least " } else { "" };
        format!("{floor}{}", format::cost(self.spend.cost_usd))
    }

    /// Such as `from the job's prices`.
    pub fn cost_basis(&self) -> Option<String> {
        cost::basis(&self.cost_basis)
    }

    /// What the tokens and the cost leave out.
    pub fn unmetered(&self) -> Option<String> {
        cost::unmetered(self.spend.unmetered)
    }

    /// For below a table: the cost, where it comes from and what it leaves out. `None` if no model was paid.
    pub fn cost_note(&self) -> Option<String> {
        let note = cost::footnote(&self.cost_basis, self.spend.unmetered)?;
        Some(if self.spend.cost_usd.is_some() {
            format!("{}, {note}", self.cost())
        } else {
            format!("unknown; {note}")
        })
    }

    /// Such as `2 VerifierTimeoutError, 1 HealthcheckError`.
    pub fn causes(&self) -> String {
        Vec::from_iter(self.errors_by_cause.iter().map(|(cause, count)| format!("{count} {cause}"))).join(", ")
    }
}

/// A second grading of the same work is no second try at the task.
fn tries<'a>(trials: &[&'a Trial]) -> Vec<&'a Trial> {
    let mut works = BTreeSet::new();
    let mut tries = Vec::new();
    for &trial in trials {
        if let Some(work) = trial.regraded_work()
            && !works.insert(work)
        {
            continue;
        }
        tries.push(trial);
    }
    tries
}

fn rewards_by_task(trials: &[&Trial]) -> Vec<Vec<f64>> {
    let mut by_task = BTreeMap::<_, Vec<_>>::new();
    for trial in trials {
        by_task.entry(&trial.task).or_default().push(trial.reward.unwrap_or_default());
    }
    by_task.into_values().collect()
}

fn passes(by_task: &[Vec<f64>]) -> Vec<Passes> {
    let counts = Vec::from_iter(
        by_task.iter().map(|rewards| (rewards.iter().filter(|it| **it >= SOLVED).count(), rewards.len())),
    );
    let fewest = counts.iter().map(|(_, attempts)| *attempts).min().filter(|fewest| *fewest > 1).unwrap_or_default();
    let of = |k| {
        let all_fail = counts.iter().map(|&(solved, attempts)| statistics::all_among(attempts - solved, attempts, k));
        let all_pass = counts.iter().map(|&(solved, attempts)| statistics::all_among(solved, attempts, k));
        Some(Passes { k, pass_at_k: 1.0 - mean(all_fail)?, pass_hat_k: mean(all_pass)? })
    };
    (1..=fewest.min(MAX_K)).filter_map(of).collect()
}

pub fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0u32), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}
