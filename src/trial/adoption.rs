//! Taking up the sandbox that holds the trial's work.

use super::attempt::Attempt;
use super::start::{images, passed_healthchecks, restart_spec};
use super::{Trial, grading};
use crate::error::Result;
use crate::record::TaskImages;
use crate::sandbox::{Adoption, Halt, Role, StillSandbox};
use crate::task::MAIN_SERVICE;

pub async fn adopt(trial: &Trial<'_>) -> Result<(Adoption, TaskImages)> {
    let sandboxes = &trial.job.sandboxes;
    let images = images(trial).await?;
    sandboxes.remove(trial.name, Some(Role::Verifier)).await?;
    let recorded = trial.journal.read(|record| record.services.clone());
    let adoption = sandboxes.adopt(&restart_spec(trial, &images), &recorded).await?;
    Ok((adoption, images))
}

/// Makes an adopted sandbox this runner's. `restarted` are the services that had to be started again.
pub async fn take_over(attempt: &mut Attempt<'_>, restarted: &[String]) -> Result<(), Halt> {
    let trial = attempt.trial;
    let sandbox = &attempt.sandbox;
    sandbox.outlast_wardens().await?;
    let still = StillSandbox::freeze(sandbox, trial.exemptions()).await?;
    sandbox.fence(&trial.job.experiment.restart_network(trial.arm, trial.task, trial.step())).await?;
    let has_lost_nothing = restarted.is_empty() || outlasts_a_stop(attempt)?;
    grading::undo_unfinished(attempt, &still).await?;
    attempt.frozen = Some(still);
    sandbox.reach_gateway().await?;
    if restarted.is_empty() {
        return Ok(());
    }
    let unhealthy = if restarted.iter().any(|service| service == MAIN_SERVICE) {
        attempt.sandbox.first_unhealthy(&passed_healthchecks(trial)).await?
    } else {
        trial.journal.read(|record| record.unhealthy_since_restart.clone())
    };
    let services = restarted.join(", ");
    trial.journal.note(format!("{services} had stopped and was started again, so its processes were lost"));
    if !has_lost_nothing {
        trial.journal.observe_lost_processes(format!("{services} had stopped, and lost its processes"));
    }
    Ok(trial.journal.count_restart(attempt.sandbox.read_back(), unhealthy)?)
}

/// Only a grading that was under way shows what was alive, and can put back what an entrypoint has written over.
fn outlasts_a_stop(attempt: &Attempt<'_>) -> Result<bool> {
    let is_plain = attempt.sandbox.read_back().len() == 1 && attempt.sandbox.areas().left_out.is_empty();
    Ok(is_plain && attempt.restore_points.due()?.is_some_and(|restore_point| restore_point.outlasts_a_stop()))
}
