//! A running trial's record. Every change is on disk before the trial goes on, so that any runner can continue it.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use chrono::Utc;
use tokio::sync::mpsc::UnboundedSender;

use super::state_file::StateFile;
use super::{
    Event, EventKind, Live, Phase, Scrubber, Stage, StepRecord, TrialDir, TrialRecord, Wake, WakeOutcome, write_json,
};
use crate::error::Result;

pub struct Journal {
    pub dir: TrialDir,
    trial: String,
    events: UnboundedSender<Event>,
    pub secrets: Scrubber,
    state: Mutex<State>,
}

struct State {
    record: TrialRecord,
    file: StateFile,
    live: Live,
    /// While the agent's clock runs: an instant, and the time spent by then.
    clock: Option<(Instant, Duration)>,
}

impl State {
    fn catch_up(&mut self) {
        if let (Some((instant, spent)), Some(step)) = (self.clock, self.record.steps.last_mut()) {
            step.spent_sec = (spent + instant.elapsed()).as_secs_f64();
        }
    }
}

impl Journal {
    pub fn new(
        dir: TrialDir,
        trial: &str,
        record: TrialRecord,
        events: UnboundedSender<Event>,
        secrets: Scrubber,
    ) -> Self {
        let state = Mutex::new(State { record, file: StateFile::new(dir.clone()), live: Live::default(), clock: None });
        Self { dir, trial: trial.to_owned(), events, secrets, state }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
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

    /// For figures whose loss would harm nothing. They are saved with the next update.
    pub fn jot(&self, change: impl FnOnce(&mut TrialRecord, &mut Live)) {
        let state = &mut *self.state();
        change(&mut state.record, &mut state.live);
    }

    pub fn jot_step(&self, change: impl FnOnce(&mut StepRecord)) {
        self.jot(|record, _| change(record.steps.last_mut().expect("a step has begun")));
    }

    pub fn update(&self, change: impl FnOnce(&mut TrialRecord)) -> Result<()> {
        let state = &mut *self.state();
        state.catch_up();
        change(&mut state.record);
        state.file.save_change(&state.record)
    }

    /// As `update`, and leaves all of the record in `state.json`. For the few turning points of a trial.
    pub fn update_whole(&self, change: impl FnOnce(&mut TrialRecord)) -> Result<()> {
        let state = &mut *self.state();
        state.catch_up();
        change(&mut state.record);
        state.file.save_whole(&state.record)
    }

    pub fn update_step(&self, change: impl FnOnce(&mut StepRecord)) -> Result<()> {
        self.update(|record| change(record.steps.last_mut().expect("a step has begun")))
    }

    pub fn update_phase(&self, change: impl FnOnce(&mut Phase)) -> Result<()> {
        self.update_step(|step| change(step.phases.last_mut().expect("a phase has begun")))
    }

    /// Adds a wake to the present phase, or replaces the one with its id, and writes its receipt.
    pub fn record_wake(&self, wake: &Wake) -> Result<()> {
        let folder = self.step(|step| self.dir.wake(step.name.as_deref(), &wake.id));
        fs_err::create_dir_all(&folder)?;
        self.update_phase(|phase| {
            phase.wakes.retain(|known| known.id != wake.id);
            phase.wakes.push(wake.clone());
        })?;
        write_json(&folder.join("receipt.json"), wake)
    }

    /// Starts the agent's clock from what the present step has spent, and returns that reading.
    pub fn start_clock(&self) -> (Instant, Duration) {
        let reading = (Instant::now(), Duration::from_secs_f64(self.step(|step| step.spent_sec)));
        self.state().clock = Some(reading);
        reading
    }

    pub fn stop_clock(&self) {
        let mut state = self.state();
        state.catch_up();
        state.clock = None;
    }

    /// Closes what a runner left open when it died or parked the trial. `live` is its last `live.json`.
    pub fn close_interrupted(&self, live: &Live) -> Result<()> {
        self.jot(|record, _| {
            if live.spend.likely_tokens() > record.spend.likely_tokens() {
                record.spend = live.spend;
            }
            if let Some(step) = record.steps.get_mut(live.step).filter(|step| step.agent_end.is_none()) {
                step.spent_sec = step.spent_sec.max(live.spent_sec);
            }
        });
        let running =
            self.read(|record| record.wakes().last().filter(|it| it.outcome == WakeOutcome::Running).cloned());
        let Some(mut wake) = running else { return Ok(()) };
        self.jot(|record, _| record.spend += live.in_flight);
        wake.set_spend(self.read(|record| record.spend.since(record.wakes().map(Wake::spend).sum())));
        wake.outcome = WakeOutcome::Interrupted;
        wake.span.finished_at = Some(live.updated_at.max(wake.span.started_at));
        let folder = self.step(|step| self.dir.wake(step.name.as_deref(), &wake.id));
        super::summarize_wake(&folder.join("events.jsonl"), &mut wake);
        self.record_wake(&wake)
    }

    pub fn present_stage(&self) -> Stage {
        self.state().live.stage
    }

    pub fn stage(&self, stage: Stage) {
        if std::mem::replace(&mut self.state().live.stage, stage) != stage {
            self.emit(EventKind::StageChanged { stage });
        }
    }

    /// Tells the reader of the score something, once.
    pub fn note(&self, text: String) {
        if self.read(|record| !record.notes.contains(&text)) {
            self.jot(|record, _| record.notes.push(text.clone()));
            self.emit(EventKind::Note { text });
        }
    }

    pub fn emit(&self, kind: EventKind) {
        let event = Event::now(Some(self.trial.clone()), self.secrets.value(kind));
        tracing::debug!(?event);
        event.append_to(&self.dir.0.join("trial.log"));
        let _ = self.events.send(event);
    }

    /// Rewrites `live.json`. A full disk is left for the next update to report.
    pub fn publish(&self) -> Live {
        let mut state = self.state();
        state.catch_up();
        let (record, step) = (&state.record, state.record.steps.last());
        let live = Live {
            updated_at: Utc::now(),
            step: record.steps.len().saturating_sub(1),
            phase: step.and_then(|step| step.phases.last()).map_or(0, |phase| phase.number),
            wakes: record.wakes().count() as u32,
            budget_sec: step.and_then(|step| step.budget_sec),
            spent_sec: step.map_or(0.0, |step| step.spent_sec),
            interim_reward: record.phases().rev().find_map(|phase| phase.grading.as_ref()?.reward),
            spend: record.spend,
            earlier_spend: record.earlier_spend(),
            ..state.live.clone()
        };
        let _ = self.dir.write_live(&live);
        live
    }
}
