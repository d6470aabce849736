//! One phase: the agent's work, and the interim grading that may follow it.

use std::path::PathBuf;
use std::time::Duration;

use super::attempt::Attempt;
use super::grading::{self, Graded, Occasion};
use super::{Trial, feedback};
use crate::agent::Clock;
use crate::checkpoint::Point;
use crate::error::Result;
use crate::grading::Verdict;
use crate::record::{CheckpointRecord, EventKind, InterimGrading, Span, Stage};
use crate::sandbox::{Halt, StillSandbox};

const AGENT_HAS_RUN: &str = "a frozen process of the agent's ran during an interim grading, so all of them were ended";
pub const SERVICE_HAS_SPIED: &str =
    "a service of the agent's read the tests, so all of the agent's processes were ended";

pub async fn run_agent(attempt: &mut Attempt<'_>) -> Result<(), Halt> {
    let trial = attempt.trial;
    let journal = &attempt.trial.journal;
    trial.agent.get_ready(attempt.workplace()).await?;
    // It comes before the clock's start, so that the first fence and a resume's thaw are not charged to the agent.
    let fence = attempt.release(&trial.job.experiment.agent_network(trial.arm, trial.task, trial.step())).await?;
    journal.observe_fence(fence);
    journal.enter_stage(Stage::Agent);

    let budget = journal.step(|step| step.budget_sec.map(Duration::from_secs_f64));
    let (number, began) = journal.phase(|phase| (phase.number, Duration::from_secs_f64(phase.started_sec)));
    let clock = Clock::new(journal.start_clock(), budget).phase(began, trial.agent.phase_limit());
    let instruction = trial.files.read(async { instruction(trial) }).await?;
    let end = trial.agent.run_phase(attempt.workplace(), clock, &instruction).await?;
    journal.end_phase(end.clone())?;
    journal.emit(EventKind::PhaseEnded { number, end });
    Ok(())
}

/// Before the first phase, or after a wake or a phase. The agent stays frozen.
pub async fn take_checkpoint(attempt: &mut Attempt<'_>, name: String) -> Result<(), Halt> {
    if attempt.frozen.is_none() && name != CheckpointRecord::START {
        let _pause = attempt.trial.journal.pause_clock();
        attempt.frozen = Some(StillSandbox::freeze(&attempt.sandbox, attempt.trial.exemptions()).await?);
    }
    Ok(attempt.checkpoints.take(Point::named(name)).await?)
}

/// Freezes the agent and grades the present phase, on the agent's time. The agent stays frozen.
pub async fn grade(attempt: &mut Attempt<'_>) -> Result<(), Halt> {
    let trial = attempt.trial;
    let journal = &attempt.trial.journal;
    let number = journal.phase(|phase| phase.number);
    let span = Span::begin();
    journal.start_clock();
    journal.enter_stage(Stage::InterimGrading);
    let mut still = attempt.still_for_grading(true).await?;
    let proof = still.proof.clone();
    let checkpoint = journal.read(|record| CheckpointRecord::name_of_phase(record.phases().count()));
    let occasion = Occasion {
        logs: &interim_logs(trial, number),
        artifacts: None,
        agent_returns: true,
        is_interim: true,
        checkpoint,
    };
    let Graded { verdict, watch, has_a_spy } =
        run_interim_tests(attempt, &still, occasion, &format!("phase {number}")).await?;
    let mut reward = interim_reward(verdict);
    let has_run = still.agent_has_run().await?;
    if has_run {
        reward = Err(AGENT_HAS_RUN.to_owned());
    }
    if has_run || has_a_spy {
        journal.note(if has_run { AGENT_HAS_RUN } else { SERVICE_HAS_SPIED }.to_owned());
        still = StillSandbox::kill(&attempt.sandbox, trial.exemptions()).await?;
    }
    attempt.frozen = Some(still);

    let at_sec = journal.step(|step| step.spent_sec);
    let error = reward.clone().err();
    let reward = reward.ok();
    let grading = InterimGrading { span: span.ended(), at_sec, reward, error, still: proof, watch: Some(watch) };
    journal.grade_phase(grading)?;
    journal.emit(EventKind::InterimGraded { number, reward });
    Ok(())
}

/// With artifacts that are not kept. The collect hooks run once for each `receipt`.
pub async fn run_interim_tests(
    attempt: &Attempt<'_>,
    still: &StillSandbox,
    occasion: Occasion<'_>,
    receipt: &str,
) -> Result<Graded, Halt> {
    if !attempt.grader().is_separate() {
        return grading::grade(attempt, still, &occasion).await;
    }
    let passing_copy = attempt.trial.journal.dir.0.join("interim-artifacts");
    let artifacts = attempt.collect_artifacts(still, &passing_copy, receipt).await?;
    let graded = grading::grade(attempt, still, &Occasion { artifacts: Some(&artifacts), ..occasion }).await;
    fs_err::remove_dir_all(passing_copy)?;
    graded
}

/// As in LHTB's Harbor, only the key `reward` counts. An error says why there is none.
fn interim_reward(verdict: Verdict) -> Result<f64, String> {
    let rewards = verdict.map_err(|failure| failure.exception_message)?;
    rewards.get("reward").and_then(|reward| reward.as_f64()).ok_or("there is no key `reward`".to_owned())
}

/// The same text whenever it is asked for, so that a resumed phase keeps its task.
fn instruction(trial: &Trial) -> Result<String> {
    let journal = &trial.journal;
    let instruction = trial.job.experiment.instruction(trial.step())?;
    let rejected = journal.step(|step| step.phases.iter().nth_back(1).map(|it| (it.number, it.grading.clone())));
    let Some((number, grading)) = rejected else { return Ok(instruction) };

    let budget = journal.step(|step| step.budget_sec.unwrap_or_default());
    let seconds_left = budget - journal.phase(|phase| phase.started_sec);
    let error = grading.and_then(|grading| grading.error);
    let is_diagnostic = journal.read(|record| record.diagnostic_feedback);
    let diagnosis = is_diagnostic.then(|| feedback::diagnosis(&interim_logs(trial, number), error.as_deref()));
    Ok(feedback::continuation(&instruction, number, seconds_left as u64, diagnosis.as_deref()))
}

fn interim_logs(trial: &Trial, phase: u32) -> PathBuf {
    trial.journal.dir.interim_logs(trial.step().name.as_deref(), phase)
}
