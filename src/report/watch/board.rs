//! Where a job and each of its trials stand, from the job's files alone.

use std::collections::BTreeSet;

use chrono::Utc;
use serde::Serialize;
use serde_json::{Value, json};

use super::time_left::{self, Progress};
use crate::config::Pricing;
use crate::error::Result;
use crate::record::{
    CostBasis, Event, EventKind, FORMAT, JobDir, JobPlan, Live, PlannedTrial, Spend, Stage, Standing, TrialStatus,
    TrialView,
};

pub struct Board {
    pub(super) job: JobDir,
    pub(super) name: String,
    pub(super) state: JobState,
    pub(super) parked_reason: Option<String>,
    pub(super) is_on_slurm: bool,
    /// In the plan's order.
    pub(super) trials: Vec<Row>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum JobState {
    Running,
    /// Its next trial waits for Slurm.
    Queued,
    Parked,
    /// Its runner ended without parking it.
    Dead,
    Finished,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Row {
    pub name: String,
    /// What event lines call it.
    #[serde(skip)]
    pub label: String,
    pub task: String,
    pub arm: String,
    pub attempt: u32,
    pub stage: Stage,
    pub phase: u32,
    pub wakes: u32,
    pub spent_sec: f64,
    pub time_left_sec: Option<f64>,
    /// What its task took in the job that `--like` named.
    #[serde(skip)]
    pub likely_sec: Option<f64>,
    /// Of a finished trial's final gradings.
    #[serde(skip)]
    pub tests_sec: f64,
    pub since_request_sec: Option<f64>,
    pub interim_reward: Option<f64>,
    #[serde(skip)]
    pub is_error: bool,
    pub reward: Option<f64>,
    pub standing: Option<Standing>,
    pub exception_type: Option<String>,
    /// Earlier attempts included.
    pub spend: Spend,
    #[serde(skip)]
    pub pricing: Pricing,
    #[serde(skip)]
    pub cost_basis: CostBasis,
    /// Of a finished trial, the peak.
    pub memory_bytes: Option<u64>,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct Totals {
    pub planned: usize,
    pub queued: usize,
    pub running: usize,
    pub parked: usize,
    pub finished: usize,
    /// Finished without a valid reward.
    pub errors: usize,
    /// Over all planned trials, with errors and unfinished trials as 0.
    pub mean: f64,
    pub spend: Spend,
    cost_sources: BTreeSet<&'static str>,
    #[serde(skip)]
    pub cost_basis: CostBasis,
}

impl Board {
    pub fn load(job: &JobDir, plan: &JobPlan, slurm_has_it: bool) -> Result<Self> {
        let has_runner = job.has_runner();
        let mut board = Self::new(job, plan, has_runner);
        if has_runner {
            return Ok(board);
        }
        if board.trials.iter().all(|row| row.stage == Stage::Done) {
            board.state = JobState::Finished;
        } else if slurm_has_it {
            board.state = JobState::Queued;
        } else {
            board.parked_reason = parked_reason(job)?;
            board.state = if board.parked_reason.is_some() { JobState::Parked } else { JobState::Dead };
        }
        Ok(board)
    }

    /// Unless `attended`, trials in flight are taken for parked.
    pub(super) fn new(job: &JobDir, plan: &JobPlan, attended: bool) -> Self {
        let mut board = Self {
            job: job.clone(),
            name: plan.name.clone(),
            state: JobState::Running,
            parked_reason: None,
            is_on_slurm: plan.slurm_array.is_some(),
            trials: plan.trials.iter().map(|planned| Row::queued(plan, planned)).collect(),
            warnings: Vec::new(),
        };
        for index in 0..board.trials.len() {
            board.refresh(index, attended);
        }
        board
    }

    pub(super) fn refresh(&mut self, index: usize, attended: bool) {
        let row = &mut self.trials[index];
        let dir = self.job.trial(&row.name);
        // While its runner writes it, the live file is ahead of the record and much smaller.
        if let Some(live) = dir.live().filter(|live| attended && live.is_fresh() && !dir.result_path().exists()) {
            if row.cost_basis.sources.is_empty() && live.spend.cost_usd.is_some() {
                row.cost_basis = dir.first_cost_basis(&row.pricing);
            }
            return row.update(&live, true);
        }
        let view = dir.priced_view(attended, &row.pricing).unwrap_or_else(|error| {
            if !self.warnings.contains(&error.to_string()) {
                self.warnings.push(error.to_string());
            }
            TrialView::unreadable(&error)
        });
        row.take(view);
    }

    pub(super) fn totals(&self) -> Totals {
        Totals::of(self.trials.iter())
    }

    /// `None` unless the job runs.
    pub(super) fn likely_left_sec(&self) -> Option<f64> {
        if self.state != JobState::Running {
            return None;
        }
        time_left::estimate(&Vec::from_iter(self.trials.iter().filter_map(Row::progress)))
    }

    /// In the plan's order.
    pub(super) fn arms(&self) -> Vec<(&str, Totals)> {
        let mut arms = Vec::<(&str, Totals)>::new();
        for row in &self.trials {
            if !arms.iter().any(|(name, _)| *name == row.arm) {
                arms.push((&row.arm, Totals::of(self.trials.iter().filter(|other| other.arm == row.arm))));
            }
        }
        arms
    }

    pub fn json(&self) -> Value {
        json!({
            "format": FORMAT,
            "name": self.name,
            "state": self.state,
            "parked_reason": self.parked_reason,
            "likely_left_sec": self.likely_left_sec(),
            "totals": self.totals(),
            "arms": std::collections::BTreeMap::from_iter(self.arms()),
            "trials": self.trials,
        })
    }
}

impl Row {
    fn queued(plan: &JobPlan, planned: &PlannedTrial) -> Self {
        let PlannedTrial { name, task, arm, attempt, .. } = planned.clone();
        Self {
            name,
            task,
            arm,
            attempt,
            label: plan.label(planned),
            pricing: plan.pricing(planned),
            likely_sec: plan.likely_sec.get(&planned.task).copied(),
            ..Self::default()
        }
    }

    pub fn is_running(&self) -> bool {
        !matches!(self.stage, Stage::Queued | Stage::Parked | Stage::Done)
    }

    /// A trial that ended in an error says nothing about how long one takes.
    fn progress(&self) -> Option<Progress> {
        let Self { likely_sec, spent_sec, time_left_sec, .. } = *self;
        match self.stage {
            Stage::Done => (!self.is_error).then_some(Progress::Done { took_sec: spent_sec + self.tests_sec }),
            Stage::Queued | Stage::Parked => Some(Progress::Waiting { likely_sec, spent_sec }),
            _ => Some(Progress::Running {
                likely_sec,
                spent_sec,
                budget_sec: time_left_sec.map(|left| spent_sec + left),
            }),
        }
    }

    fn update(&mut self, live: &Live, attended: bool) {
        self.stage = match live.stage {
            _ if !attended => Stage::Parked,
            // Only a result makes a trial done.
            Stage::Done => Stage::Grading,
            stage => stage,
        };
        let running = self.is_running();
        self.phase = live.phase;
        self.wakes = live.wakes;
        self.spent_sec = live.spent_sec;
        self.time_left_sec = live.budget_sec.map(|budget| (budget - live.spent_sec).max(0.0));
        self.since_request_sec =
            live.last_request_at.filter(|_| running).map(|at| (Utc::now() - at).as_seconds_f64().max(0.0));
        self.interim_reward = live.interim_reward;
        self.spend = [live.spend, live.earlier_spend].into_iter().sum();
        self.memory_bytes = live.memory_bytes.filter(|_| running);
    }

    fn take(&mut self, view: TrialView) {
        if let Some(live) = &view.live {
            self.update(live, view.status == TrialStatus::Running);
        }
        self.spend = view.spend;
        self.cost_basis = view.cost_basis;
        if !view.status.is_finished() {
            return;
        }
        self.stage = Stage::Done;
        self.is_error = view.status == TrialStatus::Error;
        self.reward = view.reward;
        self.standing = view.standing;
        self.exception_type = view.failure.map(|failure| failure.class);
        self.time_left_sec = None;
        self.since_request_sec = None;
        if let Some(record) = &view.record {
            self.phase = record.phases().next_back().map_or(0, |phase| phase.number);
            self.wakes = record.wakes().count() as u32;
            self.spent_sec = record.steps.iter().map(|step| step.spent_sec).sum();
            self.tests_sec = record.steps.iter().filter_map(|step| step.tests_sec).sum();
            self.interim_reward = record.latest_interim_reward().filter(|_| !record.is_void());
            self.memory_bytes = record.peak_memory_bytes;
        }
    }
}

impl Totals {
    fn of<'a>(rows: impl Iterator<Item = &'a Row>) -> Self {
        let mut totals = Self::default();
        for row in rows {
            totals.planned += 1;
            *match row.stage {
                Stage::Queued => &mut totals.queued,
                Stage::Parked => &mut totals.parked,
                Stage::Done => &mut totals.finished,
                _ => &mut totals.running,
            } += 1;
            totals.errors += usize::from(row.is_error);
            totals.mean += row.reward.unwrap_or_default();
            totals.spend += row.spend;
            totals.cost_basis.add(&row.cost_basis);
        }
        totals.cost_sources = totals.cost_basis.source_names();
        totals.mean /= totals.planned.max(1) as f64;
        totals
    }
}

/// Why the latest runner parked the job, if it did. Under Slurm each trial has a runner, which its events name.
fn parked_reason(job: &JobDir) -> Result<Option<String>> {
    let mut reasons = Vec::new();
    Event::read_all(&job.events_path(), |Event { trial, kind, .. }| match kind {
        EventKind::JobParked { reason } if trial.is_none() => reasons = vec![(trial, reason)],
        EventKind::JobParked { reason } => reasons.push((trial, reason)),
        EventKind::JobStarted { .. } => reasons.retain(|(parked, _)| trial.is_some() && *parked != trial),
        _ => {}
    })?;
    Ok(reasons.into_iter().next().map(|(_, reason)| reason))
}
