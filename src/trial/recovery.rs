//! What follows a fault of the machine: the trial is taken up again as a `resume` would, until that stops helping.

use std::time::Duration;

use super::Trial;
use crate::error::Error;
use crate::record::{Cause, End, ExceptionType, TrialRecord};
use crate::sandbox::{Halt, Loss, LossKind, Sandbox, Sandboxes};

/// Faults in a row, with no progress between them, that park the trial.
const MAX_FAULTS: u32 = 4;
/// A container that dies this often by itself is the task's or the agent's doing.
const MAX_DEATHS: u32 = 3;
const MAX_REMOVALS: u32 = 3;
/// Each takes about two seconds, so this outlasts a quick restart of the engine.
const PINGS: usize = 5;
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Recovery {
    faults: u32,
    deaths: u32,
    removals: u32,
    /// The trial's progress at the last fault.
    progress: usize,
}

impl Recovery {
    /// Looks behind a failure. It may be only the first sign that the engine, a container or the task's folder has gone.
    pub async fn diagnose(&mut self, trial: &Trial<'_>, halt: Halt, sandbox: Option<&dyn Sandbox>) -> Halt {
        if !matches!(halt, Halt::Machine(_) | Halt::Verdict(..)) {
            return halt;
        }
        // The time that this takes is not the agent's.
        trial.journal.stop_clock();
        if let Err(error) = await_engine(&*trial.job.sandboxes).await {
            return Halt::ParkJob(error);
        }
        if let Err(error) = trial.files.check() {
            return error.into();
        }
        let Some(sandbox) = sandbox else { return halt };
        match sandbox.settled_loss().await {
            Ok(None) => halt,
            Ok(Some(loss)) => self.after_loss(trial, &loss),
            Err(error) => error.into(),
        }
    }

    fn after_loss(&mut self, trial: &Trial, loss: &Loss) -> Halt {
        if matches!(loss.kind, LossKind::Died(_)) {
            self.deaths += 1;
        }
        match loss.kind {
            LossKind::Removed if trial.has_work() && !trial.journal.read(can_be_restored) => {
                Self::after_removal(trial, loss)
            }
            LossKind::Died(_) if self.deaths >= MAX_DEATHS => verdict(trial, ExceptionType::ContainerDied, loss),
            _ => Halt::Machine(loss.to_error()),
        }
    }

    /// Whoever keeps removing a trial's containers must not make it pay for the same wakes without end.
    pub fn count_removal(&mut self, loss: &Loss) -> Result<(), Halt> {
        self.removals += 1;
        if self.removals > MAX_REMOVALS {
            return Err(Halt::ParkTrial(loss.to_error().hint("a resume goes on from its last checkpoint")));
        }
        Ok(())
    }

    /// The work is lost, and no checkpoint holds any. Paying for it again takes a retry, or the user's word.
    pub fn after_removal(trial: &Trial, loss: &Loss) -> Halt {
        if trial.journal.read(TrialRecord::retries) >= trial.job.schedule.max_retries {
            return Halt::ParkTrial(loss.to_error().hint("a resume starts this trial again from its beginning"));
        }
        verdict(trial, ExceptionType::ContainerRemoved, loss)
    }

    /// Returns when the trial can be taken up again.
    pub async fn pause_after(&mut self, trial: &Trial<'_>, error: Error) -> Result<(), Halt> {
        trial.close_open_work()?;
        let progress = trial.journal.read(progress);
        self.faults = if progress == self.progress { self.faults + 1 } else { 1 };
        self.progress = progress;
        if self.faults >= MAX_FAULTS {
            return Err(Halt::ParkTrial(error));
        }
        trial.journal.note(format!("it went on after this fault: {:.500}", error.to_string()));
        // The fault may have been a failed save. What is due next must follow from the disk too.
        trial.journal.save_observations()?;
        tokio::time::sleep(PAUSE * (self.faults - 1)).await;
        Ok(())
    }
}

fn can_be_restored(record: &TrialRecord) -> bool {
    record.fallbacks().next().is_some()
}

async fn await_engine(sandboxes: &dyn Sandboxes) -> Result<(), Error> {
    for _ in 1..PINGS {
        if sandboxes.ping().await.is_ok() {
            return Ok(());
        }
    }
    sandboxes.ping().await
}

/// Also ends the phase that the loss cut short, if there is one.
fn verdict(trial: &Trial, kind: ExceptionType, loss: &Loss) -> Halt {
    trial.journal.observe_loss_of_phase(End::new(Cause::ContainerDied, loss.to_string()));
    Halt::Verdict(kind, loss.to_error())
}

/// A count that changes whenever the trial gets further.
fn progress(record: &TrialRecord) -> usize {
    let of_steps = record.steps.iter().map(|step| {
        let stages = [step.preparation.is_none(), step.agent_end.is_some(), step.artifacts_collected, step.finished];
        let runs = step.verifier_runs as usize + step.proof.as_ref().map_or(0, |proof| proof.runs.len());
        1 + stages.into_iter().filter(|&is_done| is_done).count() + runs
    });
    let gradings = record.interim_gradings().count();
    let graded_checkpoints = record.checkpoints.iter().filter(|checkpoint| checkpoint.reward.is_some()).count();
    of_steps.sum::<usize>() + gradings + graded_checkpoints + record.wakes().filter(|wake| wake.was_answered()).count()
}
