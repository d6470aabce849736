//! What follows a fault of the machine: the trial is taken up again as a `resume` would, until that stops helping.

use std::time::Duration;

use super::{Trial, Unfinished};
use crate::error::Error;
use crate::record::{Cause, End, Fault, TrialRecord};
use crate::sandbox::{Halt, Loss, LossKind, Sandbox};

/// Faults in a row, with no progress between them, that park the trial.
const MAX_FAULTS: u32 = 4;
/// A container that dies this often by itself is the task's or the agent's doing.
const MAX_DEATHS: u32 = 3;
/// Each takes about two seconds, so this outlasts a quick restart of the engine.
const PINGS: usize = 5;

pub(super) struct Recovery {
    /// Whether this runner has yet to start or adopt the trial's containers.
    pub is_new_runner: bool,
    faults: u32,
    deaths: u32,
    /// The trial's progress at the last fault.
    progress: usize,
}

impl Default for Recovery {
    fn default() -> Self {
        Self { is_new_runner: true, faults: 0, deaths: 0, progress: 0 }
    }
}

impl Trial<'_> {
    /// Looks behind a failure. It may be only the first sign that the engine, a container or the task's folder has gone.
    pub(super) async fn diagnose(&self, halt: Halt, sandbox: Option<&Sandbox>, recovery: &mut Recovery) -> Halt {
        if matches!(halt, Halt::Hold(_) | Halt::Park(_)) {
            return halt;
        }
        // The time that this takes is not the agent's.
        self.journal.stop_clock();
        if let Err(error) = self.await_engine().await {
            return Halt::Park(error);
        }
        if let Err(error) = self.files.check() {
            return error.into();
        }
        let Some(sandbox) = sandbox else { return halt };
        match sandbox.settled_loss().await {
            Ok(None) => halt,
            Ok(Some(loss)) => self.after_loss(&loss, recovery),
            Err(error) => error.into(),
        }
    }

    async fn await_engine(&self) -> Result<(), Error> {
        for _ in 1..PINGS {
            if self.setting.site.engine.ping().await.is_ok() {
                return Ok(());
            }
        }
        self.setting.site.engine.ping().await
    }

    fn after_loss(&self, loss: &Loss, recovery: &mut Recovery) -> Halt {
        recovery.deaths += u32::from(matches!(loss.kind, LossKind::Died(_)));
        match loss.kind {
            LossKind::Removed if self.has_work() => self.after_removal(loss),
            LossKind::Died(_) if recovery.deaths >= MAX_DEATHS => {
                self.end_open_phase(loss);
                Halt::Fault(Fault::ContainerDied, loss.to_error())
            }
            _ => Halt::Machine(loss.to_error()),
        }
    }

    /// The work is lost. Paying for it again takes a retry, or the user's word.
    pub(super) fn after_removal(&self, loss: &Loss) -> Halt {
        if self.journal.read(TrialRecord::retries) >= self.setting.schedule.max_retries {
            return Halt::Hold(loss.to_error().hint("a resume starts this trial again from its beginning"));
        }
        self.end_open_phase(loss);
        Halt::Fault(Fault::ContainerRemoved, loss.to_error())
    }

    fn end_open_phase(&self, loss: &Loss) {
        self.journal.jot(|record, _| {
            let phase = record.steps.last_mut().and_then(|step| step.phases.last_mut());
            if let Some(phase) = phase.filter(|phase| phase.end.is_none()) {
                (phase.span, phase.end) = (phase.span.ended(), Some(End::new(Cause::ContainerDied, loss.to_string())));
            }
        });
    }

    /// Returns when the trial can be taken up again.
    pub(super) async fn recover(&self, error: Error, recovery: &mut Recovery) -> Result<(), Unfinished> {
        self.close_open_work()?;
        let progress = self.journal.read(progress);
        recovery.faults = if progress == recovery.progress { recovery.faults + 1 } else { 1 };
        recovery.progress = progress;
        if recovery.faults >= MAX_FAULTS {
            return Err(Unfinished::Held(error));
        }
        self.journal.note(format!("it went on after this fault: {error:.500}", error = error.to_string()));
        tokio::time::sleep(Duration::from_millis(500) * (recovery.faults - 1)).await;
        Ok(())
    }
}

/// A count that changes whenever the trial gets further.
fn progress(record: &TrialRecord) -> usize {
    let of_steps = record.steps.iter().map(|step| {
        let stages = [step.preparation.is_none(), step.agent_end.is_some(), step.artifacts_collected, step.finished];
        1 + stages.into_iter().filter(|&is_done| is_done).count() + step.verifier_runs as usize
    });
    let gradings = record.phases().filter(|phase| phase.grading.is_some()).count();
    of_steps.sum::<usize>() + gradings + record.wakes().filter(|wake| wake.was_answered()).count()
}
