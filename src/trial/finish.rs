//! The end of a step: the agent is stilled for good or until the next step, and its work is collected and graded.

use super::attempt::Attempt;
use super::grading::{self, Graded, GradingKind, Occasion};
use super::{Trial, blame, interim, judging, leak, sampler, verdict};
use crate::checkpoint::{Point, due_for_step};
use crate::error::{Kind, Result};
use crate::grading::Artifacts;
use crate::record::{CheckpointRecord, Exception, ExceptionType, GradingWatch, Span, Stage};
use crate::sandbox::paths::{AGENT_LOGS, OUR_AGENT_FILES};
use crate::sandbox::{Filter, Halt, StillSandbox};

const AGENT_HAS_RUN: &str =
    "a frozen process of the agent's ran during the grading, so all of them were ended and the work was graded again";

/// The tests may change the workspace, so this is done once, before their first run.
pub async fn collect(attempt: &mut Attempt<'_>) -> Result<(), Halt> {
    let Trial { journal, policy, task, .. } = attempt.trial;
    let still = still(attempt).await?;
    // Before the checkpoint, so that a regrade knows of them.
    look_for_a_crash(attempt).await?;
    leak::look(attempt).await?;
    sampler::take_final(attempt, &still).await?;
    let due = journal.read(|record| due_for_step(record, &policy.times, task.steps.len()));
    if let Some(name) = due
        && !attempt.trial.is_regrade()
    {
        let taken = attempt.checkpoints.take_last_of_step(Point::named(name.clone())).await;
        taken.map_err(|error| match error.kind {
            Kind::DiskFull => Halt::ParkTrial(error.context(format!("its checkpoint {name} waits for room"))),
            _ => error.into(),
        })?;
    }
    copy_agents_logs(attempt.trial, &still).await?;
    attempt.collect_artifacts(&still, &journal.step_folder().join("artifacts"), "final").await?;
    journal.finish_collection(attempt.trial.tests_digest().clone())?;
    attempt.ready_for_tests = Some(still);
    Ok(())
}

/// Runs the tests once. That finishes the step, unless they failed and may run again.
pub async fn grade(attempt: &mut Attempt<'_>) -> Result<(), Halt> {
    let trial = attempt.trial;
    let journal = &attempt.trial.journal;
    let mut still = match attempt.ready_for_tests.take() {
        Some(still) => still,
        None => still(attempt).await?,
    };
    let span = Span::begin();
    judging::await_rounds(trial).await;
    if let Some(verdict) = judging::verdict(trial)? {
        journal.observe_verifier_run(span);
        attempt.frozen = Some(still);
        return Ok(save_verdict(trial, Some(Graded { verdict, watch: GradingWatch::default(), has_a_spy: false }))?);
    }
    let mut graded = None;
    if trial.rules().is_graded {
        let latest = run_tests(attempt, &still).await?;
        let runs = journal.step(|step| step.verifier_runs);
        if let Err(failure) = &latest.verdict
            && blame::tests_run_again(failure, runs, trial.job.schedule.max_retries)
        {
            journal.note(format!("the verifier runs again after this: {}", failure.exception_message));
            return Ok(());
        }
        graded = Some(latest);
    }
    let has_run = still.has_frozen_any() && still.agent_has_run().await?;
    if has_run || graded.as_ref().is_some_and(|graded| graded.has_a_spy) {
        journal.note(if has_run { AGENT_HAS_RUN } else { interim::SERVICE_HAS_SPIED }.to_owned());
        still = StillSandbox::kill(&attempt.sandbox, trial.exemptions()).await?;
    }
    if has_run && graded.is_some() {
        graded = Some(run_tests(attempt, &still).await?);
    }
    if has_next_step(trial) && !agent_returns(trial) && still.has_frozen_any() {
        still = StillSandbox::kill(&attempt.sandbox, trial.exemptions()).await?;
    }
    attempt.frozen = Some(still);
    if graded.is_some() && !attempt.grader().is_separate() {
        look_for_a_crash(attempt).await?;
    }
    Ok(save_verdict(trial, graded)?)
}

async fn look_for_a_crash(attempt: &Attempt<'_>) -> Result<()> {
    let journal = &attempt.trial.journal;
    let recorded = journal.read(|record| record.services.clone());
    let agents_start = journal.read(|record| record.steps[0].agent.map(|span| span.started_at)).unwrap_or_default();
    if let Some(crash) = attempt.sandbox.crashed_sidecar(&recorded, agents_start).await? {
        // One that was stopped from outside looks the same.
        attempt.sandbox.check_intact().await?;
        journal.observe_crashed_sidecar(crash);
    }
    Ok(())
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
    journal.observe_stillness(still.proof.clone());
    Ok(still)
}

async fn copy_agents_logs(trial: &Trial<'_>, still: &StillSandbox) -> Result<()> {
    let folder = trial.journal.step_folder().join("agent");
    let saved_folders = trial.agent.saved_folders();
    fs_err::create_dir_all(&folder)?;
    let filter = || Filter::for_logs(&trial.journal.secrets);
    let mut copies = Vec::new();
    if !still.is_known_empty(AGENT_LOGS) {
        let reserved = OUR_AGENT_FILES.into_iter().chain(saved_folders.iter().map(|(_, name)| *name)).collect();
        copies.push((AGENT_LOGS, folder.clone(), Filter { reserved, ..filter() }));
    }
    copies.extend(saved_folders.iter().map(|(source, name)| (*source, folder.join(name), filter())));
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

async fn run_tests(attempt: &Attempt<'_>, still: &StillSandbox) -> Result<Graded, Halt> {
    let trial = attempt.trial;
    let journal = &trial.journal;
    let span = Span::begin();
    let folder = journal.step_folder();
    let open_artifacts = || Artifacts::open(&folder.join("artifacts"), attempt.sandbox.workdir());
    let artifacts = attempt.grader().is_separate().then(open_artifacts).transpose()?;
    let checkpoint = journal.read(|record| match record.next_to_regrade() {
        Some(name) => name.to_owned(),
        None => CheckpointRecord::name_of_step(record.steps.len(), trial.task.steps.len()),
    });
    let occasion = Occasion {
        logs: &folder.join("verifier"),
        artifacts: artifacts.as_ref(),
        agent_returns: has_next_step(trial),
        kind: GradingKind::Final,
        checkpoint,
    };
    let graded = grading::grade(attempt, still, &occasion).await?;
    journal.observe_verifier_run(span);
    Ok(graded)
}

/// As in Harbor the first exception is the one that is kept, so the agent's outranks the verifier's.
/// Only a void reward outranks both.
fn save_verdict(trial: &Trial, graded: Option<Graded>) -> Result<()> {
    let journal = &trial.journal;
    let mut watch = graded.as_ref().map(|graded| graded.watch.clone());
    let (rewards, of_verifier) = match graded.map(|graded| graded.verdict) {
        Some(Ok(rewards)) => (Some(rewards), None),
        Some(Err(failure)) => (None, Some(failure)),
        None => (None, None),
    };
    if let Some(leak) = journal.step(|step| step.leak.clone())
        && let Some(watch) = &mut watch
        && let Some(rewards) = &rewards
    {
        watch.doubt_for(leak, rewards);
    }
    let is_void = of_verifier.as_ref().is_some_and(|it| it.exception_type == ExceptionType::GraderTampered.name());
    // Without a grading there is no reward that a loss could have lowered.
    let exception = if watch.is_some() { verdict::exception } else { blame::exception };
    let of_agent = journal.read(|record| exception(record, rewards.as_ref())).filter(|_| !is_void);
    if let (Some(_), Some(Exception { exception_type, exception_message, .. })) = (&of_agent, &of_verifier) {
        journal.note(format!("there is no reward because of {exception_type}: {exception_message}"));
    }
    journal.finish_step(rewards, of_agent.or(of_verifier), watch)
}
