//! A running trial's record. What must not be done twice is on disk before the trial goes on.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use chrono::Utc;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use super::state_file::StateFile;
use super::{
    Event, EventKind, Live, Pause, Phase, Stage, StepRecord, Stopwatch, TrialDir, TrialRecord, Wake, WakeOutcome,
    while_others_run,
};
use crate::config::Secrets;
use crate::error::Result;

/// It changes only through the methods in `operations`.
pub struct Journal {
    pub dir: TrialDir,
    trial: String,
    events: UnboundedSender<Event>,
    pub secrets: Secrets,
    state: Mutex<State>,
}

struct State {
    record: TrialRecord,
    file: StateFile,
    live: Live,
    /// Present while the agent's time is counted.
    clock: Option<Stopwatch>,
}

impl Journal {
    pub fn new(
        dir: TrialDir,
        trial: &str,
        record: TrialRecord,
        events: UnboundedSender<Event>,
        secrets: Secrets,
    ) -> Self {
        let state = Mutex::new(State {
            record,
            file: StateFile::new(dir.clone(), secrets.clone()),
            live: Live::default(),
            clock: None,
        });
        Self { dir, trial: trial.to_owned(), events, secrets, state }
    }

    pub fn trial_name(&self) -> &str {
        &self.trial
    }

    /// With the agent's time brought up to date.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap();
        let State { record, clock, .. } = &mut *state;
        if let Some(clock) = clock
            && let Some(step) = record.steps.last_mut()
        {
            step.spent_sec = clock.read().as_secs_f64();
            record.suspended_sec += clock.take_suspended().as_secs_f64();
        }
        state
    }

    pub fn read<T>(&self, look: impl FnOnce(&TrialRecord) -> T) -> T {
        look(&self.state().record)
    }

    /// Looks at the present step.
    pub fn step<T>(&self, look: impl FnOnce(&StepRecord) -> T) -> T {
        self.read(|record| look(record.steps.last().expect("a step has begun")))
    }

    /// Looks at the present phase.
    pub fn phase<T>(&self, look: impl FnOnce(&Phase) -> T) -> T {
        self.step(|step| look(step.phases.last().expect("a phase has begun")))
    }

    /// The record as a file may hold it.
    pub fn masked_record(&self) -> Result<TrialRecord> {
        Ok(serde_json::from_value(self.read(|record| self.secrets.masked(record)))?)
    }

    pub(super) fn observe(&self, change: impl FnOnce(&mut TrialRecord)) {
        change(&mut self.state().record);
    }

    pub(super) fn observe_live(&self, change: impl FnOnce(&mut Live)) {
        change(&mut self.state().live);
    }

    pub(super) fn save(&self, change: impl FnOnce(&mut TrialRecord)) -> Result<()> {
        while_others_run(|| {
            let state = &mut *self.state();
            change(&mut state.record);
            state.file.save_change(&state.record)
        })
    }

    /// As `save`, and leaves all of the record in `state.json`. For the few turning points of a trial.
    pub(super) fn save_whole(&self, change: impl FnOnce(&mut TrialRecord)) -> Result<()> {
        while_others_run(|| {
            let state = &mut *self.state();
            change(&mut state.record);
            state.file.save_whole(&state.record)
        })
    }

    /// The folder of the present step.
    pub fn step_folder(&self) -> PathBuf {
        self.step(|step| self.dir.step(step.name.as_deref()))
    }

    pub fn wake_folder(&self, wake: &Wake) -> PathBuf {
        self.step(|step| self.dir.wake(step.name.as_deref(), &wake.id))
    }

    /// Lets the agent's clock run on from what the present step has spent.
    pub fn start_clock(&self) -> Stopwatch {
        let spent = Duration::from_secs_f64(self.step(|step| step.spent_sec));
        self.state().clock.get_or_insert_with(|| Stopwatch::start_at(spent)).clone()
    }

    /// For time that is not the agent's, in the middle of its work.
    pub fn pause_clock(&self) -> Option<Pause> {
        self.state().clock.as_ref().map(Stopwatch::pause)
    }

    /// Lets the clock stand whenever the runner is suspended. `publish` reads it often enough for that.
    pub fn watch_for_suspension(&self) {
        let state = self.state();
        if let Some(clock) = &state.clock {
            clock.watch_for_suspension();
        }
    }

    /// For time that turns out not to have been the agent's. Returns how many of its seconds had been charged.
    pub(super) fn leave_out(&self, time: Range<Instant>) -> f64 {
        self.state().clock.as_ref().map_or(0.0, |clock| clock.leave_out(time).as_secs_f64())
    }

    pub fn stop_clock(&self) {
        self.state().clock = None;
    }

    /// The wake that was running at the time of `live`, ended there and given what no other wake has spent.
    pub fn interrupted_wake(&self, live: &Live) -> Option<Wake> {
        let record = &mut self.state().record;
        if record.wakes().last()?.outcome != WakeOutcome::Running {
            return None;
        }
        record.spend += live.in_flight;
        record.interrupt_wake(live.updated_at).cloned()
    }

    pub fn stage(&self) -> Stage {
        self.state().live.stage
    }

    pub fn enter_stage(&self, stage: Stage) {
        let earlier = std::mem::replace(&mut self.state().live.stage, stage);
        if earlier != stage {
            self.emit(EventKind::StageChanged { stage });
        }
    }

    /// Tells the reader of the score something, once.
    pub fn note(&self, text: String) {
        if self.read(|record| !record.notes.contains(&text)) {
            self.observe(|record| record.notes.push(text.clone()));
            self.emit(EventKind::Note { text });
        }
    }

    pub fn emit(&self, kind: EventKind) {
        let event = Event::now(Some(self.trial.clone()), kind).masked(&self.secrets);
        tracing::debug!(?event);
        event.append_to(&self.dir.0.join("trial.log"));
        let _ = self.events.send(event);
    }

    /// Rewrites `live.json`. A full disk is left for the next save to report.
    pub fn publish(&self) -> Live {
        let state = self.state();
        let record = &state.record;
        let step = state.record.steps.last();
        let live = Live {
            updated_at: Utc::now(),
            step: record.steps.len().saturating_sub(1),
            phase: step.and_then(|step| step.phases.last()).map_or(0, |phase| phase.number),
            wakes: record.wakes().count() as u32,
            budget_sec: step.and_then(|step| step.budget_sec),
            spent_sec: step.map_or(0.0, |step| step.spent_sec),
            uncharged_sec: Some(record.uncharged_sec()),
            interim_reward: record.latest_interim_reward(),
            spend: record.spend,
            earlier_spend: record.earlier_spend(),
            ..state.live.clone()
        };
        let _ = self.dir.write_live(&live);
        live
    }
}
