//! Starting a new sandbox to work in.

use super::Trial;
use super::attempt::Attempt;
use crate::error::{Error, Result};
use crate::record::{ExceptionType, Span, Stage, TaskImages};
use crate::sandbox::{self, Blame, Halt, Purpose, Role, Sandbox, SandboxSpec};

pub async fn start_new<'a>(trial: &'a Trial<'a>) -> Result<Attempt<'a>, Halt> {
    let Trial { job, journal, name, .. } = trial;
    let began = Span::begin();
    let images = images(trial).await.blame(ExceptionType::SandboxBuildFailed)?;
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

pub async fn set_up(attempt: &Attempt<'_>) -> Result<(), Halt> {
    let trial = attempt.trial;
    if let Some(check) = &trial.task.environment.healthcheck {
        attempt.sandbox.await_health(check).await?;
    }
    let span = Span::begin();
    let limit = trial.job.experiment.setup_timeout(trial.arm);
    attempt.sandbox.reach_gateway().await?;
    let Ok(outcome) = tokio::time::timeout(limit, trial.agent.set_up(attempt.workplace())).await else {
        let error = Error::failed(format!("the agent was not set up within {} s", limit.as_secs_f64()));
        return Err(Halt::Verdict(ExceptionType::AgentSetupTimeout, error));
    };
    outcome?;
    trial.journal.observe_agent_setup(span.ended());
    Ok(())
}

/// Some tasks start their daemon with a healthcheck. A failure is returned: the work is still worth grading.
pub async fn repeat_healthchecks(trial: &Trial<'_>, sandbox: &dyn Sandbox) -> Result<Option<String>, Halt> {
    let Trial { journal, task, .. } = trial;
    let prepared_steps = journal.read(|record| record.steps.iter().filter(|it| it.preparation.is_none()).count());
    let of_step = task.steps[..prepared_steps].last().and_then(|step| step.healthcheck.as_ref());
    for check in task.environment.healthcheck.iter().chain(of_step) {
        match sandbox.await_health(check).await {
            Err(Halt::Verdict(_, error)) => return Ok(Some(error.to_string())),
            outcome => outcome?,
        }
    }
    Ok(None)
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

pub fn spec<'a>(trial: &'a Trial, images: &'a TaskImages) -> SandboxSpec<'a> {
    let (name, warden_volume) = trial.journal.read(|record| (record.project.clone(), record.warden_volume.clone()));
    let purpose = Purpose::Agent { staged: &trial.staged, calls_model: trial.model.is_some() };
    let network = trial.job.experiment.environment_network(trial.task);
    SandboxSpec { trial: trial.name, name, task: trial.task, images, warden_volume, purpose, network }
}
