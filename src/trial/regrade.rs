//! A trial that runs no agent. Each of its steps takes the work, and the record, of one of its parent's checkpoints.

use super::attempt::Attempt;
use super::grading::Occasion;
use super::{Trial, phase};
use crate::checkpoint::{Snapshot, rewind};
use crate::error::{Error, Result};
use crate::record::{Cause, CheckpointRecord, End, ExceptionType, Span, Stage, TrialRecord, headline};
use crate::sandbox::Halt;

pub fn begin_step(trial: &Trial) -> Result<(), Halt> {
    let journal = &trial.journal;
    let index = trial.journal.read(|record| record.steps.len());
    let of_step = |record: &TrialRecord| record.checkpoint(record.regrade.as_ref()?.of_steps.get(index)?).cloned();
    let Some(checkpoint) = journal.read(of_step) else { return end_before_step(trial, index) };
    let no_checkpoint = |error| Halt::Verdict(ExceptionType::NoCheckpoint, error);
    let then = Snapshot::open(&journal.dir, &checkpoint.name).and_then(|it| it.verify().and_then(|()| it.record()));
    let mut parents = TrialRecord::default();
    rewind(&mut parents, &checkpoint, then.map_err(no_checkpoint)?);

    let now = &trial.task.steps[index];
    let Some(mut step) = parents.steps.get(index).cloned().filter(|step| step.name == now.name) else {
        return Err(no_checkpoint(Error::input("the task now has other steps than those that were run")));
    };
    step.verifier_timeout_sec = trial.job.experiment.verifier_timeout(now).as_secs_f64();
    if step.agent_end.is_none() {
        let end = End::new(Cause::Checkpoint, checkpoint.name);
        let ended = |span: Span| Span { finished_at: Some(checkpoint.taken_at), ..span };
        for phase in step.phases.iter_mut().filter(|phase| phase.end.is_none()) {
            phase.span = ended(phase.span);
            phase.end = Some(end.clone());
        }
        step.agent = step.agent.map(ended);
        step.agent_end = Some(end);
    }
    Ok(journal.begin_regraded_step(step, &parents)?)
}

/// A regrade of an earlier point ends with that point's step. One of the whole trial lacks a part of its reward.
fn end_before_step(trial: &Trial, index: usize) -> Result<(), Halt> {
    let is_whole = trial.journal.read(|it| it.parent.as_ref().is_some_and(|it| it.point == CheckpointRecord::FINAL));
    if is_whole {
        let name = trial.task.steps[index].name.as_deref().unwrap_or_default();
        let error = Error::input(format!("the step {name} is now due, and the agent never worked on it"));
        return Err(Halt::Verdict(ExceptionType::NoCheckpoint, error));
    }
    Ok(trial.journal.conclude(None)?)
}

/// The tests may change the workspace, so the next checkpoint gets containers of its own.
pub async fn grade_checkpoint(attempt: &Attempt<'_>, name: &str) -> Result<(), Halt> {
    let journal = &attempt.trial.journal;
    journal.enter_stage(Stage::InterimGrading);
    let still = attempt.still_for_grading(false).await?;
    let logs = journal.step_folder().join("interim_verifier_artifacts").join(name);
    let occasion =
        Occasion { logs: &logs, artifacts: None, agent_returns: false, is_interim: false, checkpoint: name.to_owned() };
    let verdict = phase::run_interim_tests(attempt, &still, occasion, name).await?.verdict;
    if let Err(failure) = &verdict {
        journal.note(format!("its checkpoint {name} got no reward: {}", failure.exception_message));
    }
    Ok(journal.regrade_checkpoint(name, verdict.as_ref().ok().and_then(headline))?)
}
