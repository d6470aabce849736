//! Starting a new sandbox to work in.

use super::Trial;
use super::attempt::Attempt;
use crate::agent;
use crate::error::{Error, Kind, Result};
use crate::image::is_about_a_pull;
use crate::record::{ExceptionType, Span, Stage, TaskImages};
use crate::sandbox::{self, Halt, Purpose, Role, Sandbox, SandboxSpec};
use crate::task::Healthcheck;

pub async fn start_new<'a>(trial: &'a Trial<'a>) -> Result<Attempt<'a>, Halt> {
    let Trial { job, journal, name, .. } = trial;
    let began = Span::begin();
    let images = images(trial).await.map_err(|error| without_images(trial, error))?;
    let has_started_before = journal.read(|record| !record.project.is_empty() || !record.earlier_attempts.is_empty());
    if has_started_before {
        job.sandboxes.remove(name, None).await?;
    }
    journal.begin_containers(sandbox::unique_name(name, Role::Agent), job.sandboxes.warden_volume(), began)?;
    let spec = spec(trial, &images);
    let limit = job.experiment.build_timeout(trial.task);
    let on_wait = || journal.enter_stage(Stage::WaitingForNetwork);
    let sandbox = trial.files.read(sandbox::start_in_time(&*job.sandboxes, &spec, limit, &on_wait)).await?;
    journal.enter_stage(Stage::Setup);
    journal.observe_containers(sandbox.read_back(), sandbox.conditions());
    Ok(Attempt::new(trial, sandbox, images))
}

/// An image that cannot be pulled parks a trial, since the user may only have to log in. In an audit it is a finding.
fn without_images(trial: &Trial, error: Error) -> Halt {
    let is_not_pulled = matches!(error.kind, Kind::Failed | Kind::NotFound) && is_about_a_pull(&error.to_string());
    if is_not_pulled && trial.job.experiment.audit.is_some() {
        return Halt::Verdict(ExceptionType::SandboxBuildFailed, error);
    }
    Halt::blame(ExceptionType::SandboxBuildFailed, error)
}

pub async fn set_up(attempt: &Attempt<'_>) -> Result<(), Halt> {
    let trial = attempt.trial;
    await_health(trial, &*attempt.sandbox).await?;
    let span = Span::begin();
    attempt.sandbox.reach_gateway().await?;
    agent::set_up(&*trial.agent, attempt.workplace()).await?;
    trial.journal.observe_agent_setup(span.ended());
    Ok(())
}

/// By the check of the task's environment, if it has one.
pub async fn await_health(trial: &Trial<'_>, sandbox: &dyn Sandbox) -> Result<(), Halt> {
    match &trial.task.environment.healthcheck {
        Some(check) => sandbox.await_health(check).await,
        None => Ok(()),
    }
}

/// Those that the trial's containers have passed so far.
pub fn passed_healthchecks<'a>(trial: &Trial<'a>) -> Vec<&'a Healthcheck> {
    let task = trial.task;
    let prepared_steps = trial.journal.read(|record| record.steps.iter().filter(|it| it.preparation.is_none()).count());
    let of_step = task.steps[..prepared_steps].last().and_then(|step| step.healthcheck.as_ref());
    task.environment.healthcheck.iter().chain(of_step).collect()
}

pub async fn images(trial: &Trial<'_>) -> Result<TaskImages> {
    trial.journal.enter_stage(Stage::Starting);
    let log = trial.journal.dir.0.join("build.log");
    trial.files.read(trial.job.sandboxes.images(trial.task, &log)).await
}

/// For containers that have the agent's files.
pub fn restart_spec<'a>(trial: &'a Trial, images: &'a TaskImages) -> SandboxSpec<'a> {
    let network = trial.job.experiment.restart_network(trial.arm, trial.task, trial.step());
    SandboxSpec { network, ..spec(trial, images) }
}

fn spec<'a>(trial: &'a Trial, images: &'a TaskImages) -> SandboxSpec<'a> {
    let (name, warden_volume) = trial.journal.read(|record| (record.project.clone(), record.warden_volume.clone()));
    let purpose = Purpose::Agent { staged: &trial.staged, calls_model: trial.model.is_some() };
    let network = trial.job.experiment.environment_network(trial.task);
    SandboxSpec { trial: trial.name, name, task: trial.task, images, warden_volume, purpose, network }
}
