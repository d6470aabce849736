//! Makes the sandbox ready for a step's agent.

use super::Trial;
use super::attempt::Attempt;
use crate::error::Context;
use crate::record::{ExceptionType, Preparation};
use crate::sandbox::paths::AGENT_LOGS;
use crate::sandbox::{Blame, Halt, Output};
use crate::warden::{Command, Op};

/// A failure of the task's own ends the step.
pub async fn prepare(attempt: &mut Attempt<'_>, due: Preparation) -> Result<(), Halt> {
    let Trial { task, journal, .. } = attempt.trial;
    let step = attempt.trial.step();
    attempt.release(&attempt.trial.job.experiment.environment_network(task)).await?;
    let (outcome, next) = match due {
        Preparation::Upload => (upload(attempt).await, Some(Preparation::SetupScript)),
        Preparation::SetupScript => (run_setup_script(attempt).await, Some(Preparation::Healthcheck)),
        Preparation::Healthcheck => (check_health(attempt).await, None),
    };
    if let Err(halt) = outcome {
        let failure = halt.into_exception()?;
        attempt.sandbox.check_intact().await?;
        return Ok(journal.fail_preparation(failure)?);
    }
    match next {
        Some(next) if step.workdir_upload.is_some() => journal.advance_preparation(next)?,
        _ => journal.observe_preparation(next),
    }
    if next.is_none() {
        attempt.streaks = Default::default();
    }
    Ok(())
}

async fn upload(attempt: &Attempt<'_>) -> Result<(), Halt> {
    let Attempt { trial, sandbox, .. } = attempt;
    let follows_a_step = trial.journal.read(|record| record.steps.len() > 1);
    if follows_a_step {
        let empty_logs = vec![Op::Remove { path: AGENT_LOGS.to_owned() }, Op::OpenUp { path: AGENT_LOGS.to_owned() }];
        sandbox.perform_as_root(empty_logs).await.blame(ExceptionType::AgentSetup)?;
    }
    let Some(folder) = &trial.step().workdir_upload else { return Ok(()) };
    trial.files.read(sandbox.upload_to_workdir(folder.clone())).await.blame(ExceptionType::AgentSetup)
}

async fn run_setup_script(attempt: &Attempt<'_>) -> Result<(), Halt> {
    let Attempt { trial, sandbox, .. } = attempt;
    let step = attempt.trial.step();
    let has_script = step.workdir_upload.as_ref().is_some_and(|folder| folder.join("setup.sh").is_file());
    trial.files.check()?;
    if !has_script {
        return Ok(());
    }
    let command = Command {
        receipt: Some(trial.journal.step(|step| step.receipt("setup"))),
        ..sandbox.command(["bash", "setup.sh"], trial.job.experiment.setup_timeout(trial.arm))
    };
    let run = sandbox.run(step.agent.user.as_deref(), Vec::new(), command).await;
    run.and_then(Output::require_success).context(|| "the step's setup.sh failed").blame(ExceptionType::AgentSetup)
}

async fn check_health(attempt: &Attempt<'_>) -> Result<(), Halt> {
    match &attempt.trial.step().healthcheck {
        Some(check) => attempt.sandbox.await_health(check).await,
        None => Ok(()),
    }
}
