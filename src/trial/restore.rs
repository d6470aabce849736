//! Makes a new sandbox into the one of a checkpoint: after a loss, for a fork, or for a regrade.

use super::attempt::Attempt;
use super::start;
use crate::checkpoint::{self, Snapshot};
use crate::error::{Error, Result};
use crate::record::{CheckpointRecord, Journal, StillProof};
use crate::sandbox::Halt;
use crate::task::MAIN_SERVICE;

pub async fn restore<'a>(fresh: Attempt<'a>, name: &str) -> Result<Attempt<'a>, Halt> {
    let Attempt { trial, sandbox, images, .. } = fresh;
    if let Some(check) = &trial.task.environment.healthcheck {
        sandbox.await_health(check).await?;
    }
    let checkpoint = entry(&trial.journal, name)?;
    let snapshot = Snapshot::open(&trial.journal.dir, name)?;
    snapshot.require_credentials(&trial.policy.masks)?;
    let sandboxes = &*trial.job.sandboxes;
    let spec = start::restart_spec(trial, &images);
    let policy = &trial.policy;
    let restored =
        checkpoint::restore(sandboxes, &spec, sandbox, snapshot, &checkpoint, &policy.masks, &policy.images).await?;
    restored.notes.into_iter().for_each(|note| trial.journal.note(note));
    Ok(Attempt::new(trial, restored.sandbox, images))
}

/// Starts what can be started of the original's processes, and records that the trial goes on here.
pub async fn make_ready(attempt: &Attempt<'_>, name: &str) -> Result<(), Halt> {
    let trial = attempt.trial;
    let journal = &attempt.trial.journal;
    let checkpoint = entry(journal, name)?;
    let had_daemon = checkpoint.processes.iter().any(|it| !it.of_agent && it.service == MAIN_SERVICE);
    let unhealthy = if had_daemon { start::repeat_healthchecks(trial, &*attempt.sandbox).await? } else { None };
    attempt.sandbox.reach_gateway().await?;
    if checkpoint.inherited && !trial.is_regrade() {
        trial.agent.set_up_fork(attempt.workplace()).await?;
    }
    let could_be_met = |proof: &StillProof| proof.has_services || !proof.spared.is_empty();
    let needs_agents = journal.step(|step| step.still.as_ref().is_some_and(could_be_met)) || !trial.is_regrade();
    let is_for_a_curve = trial.is_regrade() && !journal.read(|record| record.ends_regraded_step(name));
    checkpoint.left_out.iter().for_each(|what| journal.note(format!("its checkpoint could not hold {what}")));
    let lacks_processes = !is_for_a_curve && checkpoint.processes.iter().any(|it| needs_agents || !it.of_agent);
    let unhealthy = unhealthy.filter(|_| !is_for_a_curve);
    Ok(journal.finish_restore(attempt.sandbox.read_back(), unhealthy, lacks_processes)?)
}

fn entry(journal: &Journal, name: &str) -> Result<CheckpointRecord> {
    let entry = journal.read(|record| record.checkpoint(name).cloned());
    entry.ok_or_else(|| Error::input(format!("its record does not list the checkpoint {name}")))
}
