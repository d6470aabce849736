//! A trial that runs no agent. Each of its steps takes the work, and the record, of one of its parent's checkpoints.

use super::attempt::Attempt;
use super::first_tests::{self, first_grading};
use super::grading::{GradingKind, Occasion};
use super::{Trial, interim};
use crate::checkpoint::{Snapshot, rewind};
use crate::error::{Error, Result};
use crate::record::{
    Cause, CheckpointRecord, End, ExceptionType, Span, Stage, TrialDir, TrialRecord, copy_tree, headline,
};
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
    step.audit = None;
    step.judge.clone_from(&now.verifier.judge);
    step.rounds.iter_mut().for_each(|round| round.grading = None);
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
    let occasion = Occasion {
        logs: &logs,
        artifacts: None,
        agent_returns: false,
        kind: GradingKind::Final,
        checkpoint: name.to_owned(),
    };
    let verdict = interim::run_tests(attempt, &still, occasion, name).await?.verdict;
    if let Err(failure) = &verdict {
        journal.note(format!("its checkpoint {name} got no reward: {}", failure.exception_message));
    }
    Ok(journal.regrade_checkpoint(name, verdict.as_ref().ok().and_then(headline))?)
}

/// Takes what a run of the first tests has come to. What would keep them from running again ends the tries.
pub fn add_to_proof(trial: &Trial, outcome: Result<Option<f64>, Halt>) -> Result<(), Halt> {
    let journal = &trial.journal;
    match outcome {
        Ok(reward) => Ok(journal.add_run_of_first_tests(reward)?),
        Err(Halt::ParkTrial(error)) => {
            trial.files.check()?;
            journal.note(format!("the first tests cannot be run on its restored work: {error}"));
            Ok(journal.give_up_on_first_tests(format!("{:.500}", error.to_string()))?)
        }
        Err(halt) => Err(halt),
    }
}

/// An amendment's regrade falls back on the first grading, which it was to replace.
pub fn fail_proof(trial: &Trial, why: String) -> Result<()> {
    let journal = &trial.journal;
    let first = first_grading(trial);
    let replaced = journal.read(|record| record.earlier_attempts.last().map(|attempt| attempt.folder.clone()));
    let Some(replaced) = replaced.filter(|_| first.rewards.is_some()) else { return journal.fail_proof(why, None) };

    let logs = journal.step_folder().join("verifier");
    let of_new_tests = journal.step_folder().join(first_tests::FOLDER).join("new-tests");
    if logs.exists() && !of_new_tests.exists() {
        fs_err::create_dir_all(journal.step_folder().join(first_tests::FOLDER))?;
        fs_err::rename(&logs, of_new_tests)?;
    }
    let first_logs = TrialDir(journal.dir.0.join(replaced)).step(trial.step().name.as_deref()).join("verifier");
    let is_inside = fs_err::canonicalize(&journal.dir.0)
        .is_ok_and(|own| fs_err::canonicalize(&first_logs).is_ok_and(|first_logs| first_logs.starts_with(own)));
    if is_inside && !logs.exists() {
        copy_tree(&first_logs, &logs, &|_| true)?;
    }
    journal.note(format!("it keeps the reward of the first tests, since {why}"));
    journal.fail_proof(why, Some(first))
}
