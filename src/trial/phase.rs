//! One phase: the agent's work, and the interim grading that may follow it.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use super::attempt::Attempt;
use super::grading::{GradingKind, Occasion};
use super::interim::{self, Interim};
use super::sampler::Sampler;
use super::sentinel::Sentinel;
use super::{Trial, feedback, hearing, timed};
use crate::agent::{Boundaries, Clock};
use crate::checkpoint::Point;
use crate::error::Result;
use crate::record::{CheckpointRecord, EventKind, Span, Stage, Stopwatch};
use crate::sandbox::{Halt, StillSandbox};

pub async fn run_agent(attempt: &mut Attempt<'_>) -> Result<(), Halt> {
    let trial = attempt.trial;
    let journal = &attempt.trial.journal;
    trial.agent.get_ready(attempt.workplace()).await?;
    // It comes before the clock's start, so that the first fence and a resume's thaw are not charged to the agent.
    let fence = attempt.release(&trial.job.experiment.agent_network(trial.arm, trial.task, trial.step())).await?;
    journal.observe_fence(fence);
    let attempt = &*attempt;
    let mut sentinel = Sentinel::post(attempt.workplace()).await?;
    journal.enter_stage(Stage::Agent);

    let budget = journal.step(|step| step.budget_sec.map(Duration::from_secs_f64));
    let (number, began) = journal.phase(|phase| (phase.number, Duration::from_secs_f64(phase.started_sec)));
    let stopwatch = start_clock(trial);
    let mut sampler = Sampler::new(attempt, stopwatch.clone());
    sampler.open_desk().await?;
    let (boundaries, mut calls) = journal.step(Boundaries::new);
    let clock = Clock::new(stopwatch.clone(), budget).phase(began, trial.agent.phase_limit());
    let mut work = std::pin::pin!(async {
        let instruction = trial.files.read(async { instruction(trial) }).await?;
        trial.agent.run_phase(attempt.workplace(), clock.with_boundaries(boundaries.clone()), &instruction).await
    });
    let end = loop {
        let until_boundary = async {
            loop {
                tokio::select! {
                    biased;
                    due = sampler.due() => sampler.serve(due?).await?,
                    end = &mut work => return end.map(ControlFlow::Break),
                    Some(call) = calls.recv() => return Ok(ControlFlow::Continue(call)),
                }
            }
        };
        let call = match sentinel.watch(&stopwatch, until_boundary).await? {
            ControlFlow::Break(end) => break end,
            ControlFlow::Continue(call) => call,
        };
        let _pause = journal.pause_clock();
        let _no_requests = boundaries.grading.write().await;
        let still = timed::freeze(attempt).await?;
        sentinel.dismiss().await;
        timed::grade_and_go_on(attempt, still, call.wake).await?;
        sentinel = Sentinel::post(attempt.workplace()).await?;
        journal.step(|step| boundaries.follow(step));
        let _ = call.graded.send(());
    };
    if !charges_gradings(trial) {
        journal.stop_clock();
    }
    journal.end_phase(end.clone())?;
    sentinel.dismiss().await;
    journal.emit(EventKind::PhaseEnded { number, end });
    Ok(())
}

/// LHTB's loop does, unless it has timed gradings or a judge.
fn charges_gradings(trial: &Trial) -> bool {
    trial.journal.step(|step| step.grading_interval_sec.is_none() && step.judge.is_none())
}

/// Without a runner, an agent that calls a model cannot work.
fn start_clock(trial: &Trial) -> Stopwatch {
    let stopwatch = trial.journal.start_clock();
    if trial.model.is_some() {
        trial.journal.watch_for_suspension();
    }
    stopwatch
}

/// Before the first phase, or after a wake or a phase. The agent stays frozen.
pub async fn take_checkpoint(attempt: &mut Attempt<'_>, name: String) -> Result<(), Halt> {
    if attempt.frozen.is_none() && name != CheckpointRecord::START {
        let _pause = attempt.trial.journal.pause_clock();
        attempt.frozen = Some(StillSandbox::freeze(&attempt.sandbox, attempt.trial.exemptions()).await?);
    }
    Ok(attempt.checkpoints.take(Point::named(name)).await?)
}

/// Freezes the agent and grades the present phase. The agent stays frozen.
pub async fn grade(attempt: &mut Attempt<'_>) -> Result<(), Halt> {
    let trial = attempt.trial;
    let journal = &attempt.trial.journal;
    let number = journal.phase(|phase| phase.number);
    let span = Span::begin();
    if charges_gradings(trial) {
        start_clock(trial);
    }
    journal.enter_stage(Stage::InterimGrading);
    let still = attempt.still_for_grading(true).await?;
    let checkpoint = journal.read(|record| CheckpointRecord::name_of_phase(record.phases().count()));
    let logs = interim_logs(trial, number);
    let occasion = Occasion { logs: &logs, artifacts: None, agent_returns: true, kind: GradingKind::Claim, checkpoint };
    let Interim { grading, still, .. } =
        interim::grade(attempt, still, span, occasion, &format!("phase {number}")).await?;
    attempt.frozen = Some(still);
    let reward = grading.reward;
    journal.grade_phase(grading)?;
    journal.emit(EventKind::InterimGraded { number, reward });
    Ok(())
}

/// The same text whenever it is asked for, so that a resumed phase keeps its task.
fn instruction(trial: &Trial) -> Result<String> {
    let journal = &trial.journal;
    let mut instruction = trial.job.experiment.instruction(trial.step())?;
    if let Some(briefing) = hearing::briefing(trial) {
        instruction = format!("{}\n\n---\n\n{briefing}\n", instruction.trim_end());
    }
    let rejected = journal.step(|step| step.phases.iter().nth_back(1).map(|it| (it.number, it.grading.clone())));
    let Some((number, grading)) = rejected else { return Ok(instruction) };

    let budget = journal.step(|step| step.budget_sec.unwrap_or_default());
    let seconds_left = budget - journal.phase(|phase| phase.started_sec);
    if journal.step(|step| step.judge.is_some()) {
        return Ok(feedback::encouragement(&instruction, number, seconds_left as u64));
    }
    let error = grading.and_then(|grading| grading.error);
    let is_diagnostic = journal.read(|record| record.diagnostic_feedback);
    let diagnosis = is_diagnostic.then(|| feedback::diagnosis(&interim_logs(trial, number), error.as_deref()));
    Ok(feedback::continuation(&instruction, number, seconds_left as u64, diagnosis.as_deref()))
}

fn interim_logs(trial: &Trial, phase: u32) -> PathBuf {
    trial.journal.dir.interim_logs(trial.step().name.as_deref(), phase)
}
