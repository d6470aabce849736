//! The end of a step: the agent is stilled for good or until the next step, and its work is collected and graded.

use super::attempt::Attempt;
use super::{Trial, blame};
use crate::checkpoint::{Point, due_for_step};
use crate::error::{Kind, Result};
use crate::grading::{Artifacts, Verdict};
use crate::record::{Exception, ExceptionType, Span, Stage, headline};
use crate::sandbox::paths::{AGENT_LOGS, OUR_AGENT_FILES};
use crate::sandbox::{Filter, Halt, StillSandbox};

/// The tests may change the workspace, so this is done once, before their first run.
pub async fn collect(attempt: &mut Attempt<'_>) -> Result<(), Halt> {
    let Trial { journal, policy, task, .. } = attempt.trial;
    let still = still(attempt).await?;
    let due = journal.read(|record| due_for_step(record, &policy.times, task.steps.len()));
    if let Some(name) = due.filter(|_| !attempt.trial.is_regrade()) {
        attempt.checkpoints.take(Point::named(name)).await?;
    }
    copy_agents_logs(attempt.trial, &still).await?;
    attempt.collect_artifacts(&still, &journal.step_folder().join("artifacts"), "final").await?;
    journal.save_step(|step| step.artifacts_collected = true)?;
    attempt.ready_for_tests = Some(still);
    Ok(())
}

/// Runs the tests once. That finishes the step, unless they failed and may run again.
pub async fn grade(attempt: &mut Attempt<'_>) -> Result<(), Halt> {
    let (trial, journal) = (attempt.trial, &attempt.trial.journal);
    let still = match attempt.ready_for_tests.take() {
        Some(still) => still,
        None => still(attempt).await?,
    };
    let mut verdict = None;
    if trial.rules().is_graded {
        let latest = run_tests(attempt, &still).await?;
        let runs = journal.step(|step| step.verifier_runs);
        if let Err(failure) = &latest
            && blame::tests_run_again(failure, runs, trial.job.schedule.max_retries)
        {
            journal.note(format!("the verifier runs again after this: {}", failure.exception_message));
            return Ok(());
        }
        verdict = Some(latest);
    }
    if agent_returns(trial) && still.agent_has_run().await? {
        let message = "a frozen process of the agent's ran while it was graded";
        verdict = Some(Err(Exception::new(ExceptionType::AgentNotStill, message)));
    }
    attempt.frozen = Some(still);
    Ok(save_verdict(trial, verdict)?)
}

fn has_next_step(trial: &Trial) -> bool {
    trial.journal.read(|record| record.steps.len()) < trial.task.steps.len()
}

/// Whether what the agent left running goes on in the next step.
fn agent_returns(trial: &Trial) -> bool {
    has_next_step(trial) && !trial.journal.step(|step| step.has_timed_out())
}

async fn still(attempt: &Attempt<'_>) -> Result<StillSandbox, Halt> {
    let journal = &attempt.trial.journal;
    journal.enter_stage(Stage::Grading);
    let still = attempt.still_for_grading(agent_returns(attempt.trial)).await?;
    // Only the first proof shows what was running when the agent's time ended.
    if journal.step(|step| step.still.is_none()) {
        journal.set_step(|step| step.still = Some(still.proof.clone()));
    }
    Ok(still)
}

async fn copy_agents_logs(trial: &Trial<'_>, still: &StillSandbox) -> Result<()> {
    let (folder, saved_folders) = (trial.journal.step_folder().join("agent"), trial.agent.saved_folders());
    fs_err::create_dir_all(&folder)?;
    let mut copies = Vec::new();
    if !still.is_known_empty(AGENT_LOGS) {
        let reserved = OUR_AGENT_FILES.into_iter().chain(saved_folders.iter().map(|(_, name)| *name)).collect();
        copies.push((AGENT_LOGS, folder.clone(), Filter { reserved, ..Filter::default() }));
    }
    copies.extend(saved_folders.iter().map(|(source, name)| (*source, folder.join(name), Filter::default())));
    for (source, target, filter) in copies {
        match still.sandbox().download(None, source, &target, filter).await {
            Err(error) if error.kind == Kind::Rejected => {
                trial.journal.note(format!("{source} was not copied: {error}"))
            }
            Err(error) if error.kind != Kind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

async fn run_tests(attempt: &Attempt<'_>, still: &StillSandbox) -> Result<Verdict, Halt> {
    let (journal, span) = (&attempt.trial.journal, Span::begin());
    let (folder, grader) = (journal.step_folder(), attempt.grader());
    let verdict = if grader.is_separate() {
        let artifacts = Artifacts::open(&folder.join("artifacts"), attempt.sandbox.workdir())?;
        attempt.grade_separate(&artifacts, &folder.join("verifier")).await?
    } else {
        grader.grade_shared(still, &folder.join("verifier"), has_next_step(attempt.trial)).await?
    };
    journal.set_step(|step| {
        step.verifier_runs += 1;
        step.verifier = Some(step.verifier.unwrap_or(span).ended());
    });
    Ok(verdict)
}

/// As in Harbor the first exception is the one that is kept, so the agent's outranks the verifier's.
fn save_verdict(trial: &Trial, verdict: Option<Verdict>) -> Result<()> {
    let journal = &trial.journal;
    let (rewards, of_verifier) = match verdict {
        Some(Ok(rewards)) => (Some(rewards), None),
        Some(Err(failure)) => (None, Some(failure)),
        None => (None, None),
    };
    let of_agent = journal.read(|record| blame::exception(record, rewards.as_ref()));
    if let (Some(_), Some(Exception { exception_type, exception_message, .. })) = (&of_agent, &of_verifier) {
        journal.note(format!("there is no reward because of {exception_type}: {exception_message}"));
    }
    journal.set(|record| {
        let last = record.checkpoints.last().filter(|it| it.ends_a_step() && it.step + 1 == record.steps.len());
        let graded = record.next_to_regrade().or(last.map(|it| it.name.as_str())).map(str::to_owned);
        graded.inspect(|name| record.set_reward_of(name, rewards.as_ref().and_then(headline)));
    });
    journal.save_step(|step| {
        step.rewards = rewards;
        step.exception = of_agent.or(of_verifier);
        step.finished = true;
    })
}
