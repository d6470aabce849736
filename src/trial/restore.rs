//! Makes a new sandbox into the one of a checkpoint: after a loss, for a fork, or for a regrade.

use super::attempt::Attempt;
use super::{Trial, first_tests, start};
use crate::checkpoint::{Restore, Snapshot};
use crate::error::{Error, Result};
use crate::record::{CheckpointRecord, LiveProcess, RestoreProof, StillProof};
use crate::sandbox::{Halt, SandboxSpec};

/// In a message on what was lost.
const MAX_NAMED_PROCESSES: usize = 5;

pub struct RestoredAttempt<'a> {
    pub attempt: Attempt<'a>,
    checkpoint: CheckpointRecord,
    notes: Vec<String>,
    unhealthy: Option<String>,
}

pub fn of<'a>(trial: &'a Trial, spec: &'a SandboxSpec<'a>, checkpoint: &'a CheckpointRecord) -> Restore<'a> {
    Restore {
        sandboxes: &*trial.job.sandboxes,
        spec,
        checkpoint,
        masks: &trial.policy.masks,
        images: &trial.policy.images,
        healthchecks: start::passed_healthchecks(trial),
    }
}

pub async fn restore<'a>(fresh: Attempt<'a>, name: &str) -> Result<RestoredAttempt<'a>, Halt> {
    let Attempt { trial, sandbox, images, .. } = fresh;
    start::await_health(trial, &*sandbox).await?;
    let checkpoint = trial.journal.read(|record| record.checkpoint(name).cloned());
    let checkpoint =
        checkpoint.ok_or_else(|| Error::input(format!("its record does not list the checkpoint {name}")))?;
    let snapshot = Snapshot::open(&trial.journal.dir, name)?;
    snapshot.require_credentials(&trial.policy.masks)?;
    let spec = start::restart_spec(trial, &images);
    let restored = of(trial, &spec, &checkpoint).run(sandbox, snapshot).await?;
    let mut notes = restored.notes;
    notes.extend(checkpoint.left_out.iter().map(|what| format!("its checkpoint could not hold {what}")));
    let attempt = Attempt::new(trial, restored.sandbox, images);
    Ok(RestoredAttempt { attempt, checkpoint, notes, unhealthy: restored.unhealthy })
}

impl RestoredAttempt<'_> {
    /// Records that the trial goes on here, and what it goes on without.
    pub async fn make_ready(&self) -> Result<(), Halt> {
        let Self { attempt, checkpoint, notes, .. } = self;
        let trial = attempt.trial;
        let journal = &trial.journal;
        attempt.sandbox.reach_gateway().await?;
        let is_fork = checkpoint.inherited && !trial.is_regrade();
        if is_fork {
            trial.agent.set_up_fork(attempt.workplace()).await?;
        }
        notes.iter().for_each(|note| journal.note(note.clone()));
        if trial.is_regrade() && !journal.read(|record| record.ends_regraded_step(&checkpoint.name)) {
            // It is only a point of a curve.
            return Ok(journal.finish_restore(attempt.sandbox.read_back(), None, false)?);
        }

        let could_be_met = |proof: &StillProof| proof.has_services || !proof.spared.is_empty();
        let needs_agents = journal.step(|step| step.still.as_ref().is_some_and(could_be_met)) || !trial.is_regrade();
        let processes = Vec::from_iter(checkpoint.processes.iter().filter(|it| needs_agents || !it.of_agent));
        let mut lost = Vec::from_iter(processes.iter().take(MAX_NAMED_PROCESSES).map(|it| describe_loss(it)));
        lost.extend(notes.iter().cloned());
        if trial.is_regrade() {
            let has_same_tests = first_tests::are_the_present_ones(trial);
            let lacks_services = processes.iter().any(|process| process.of_agent);
            journal.observe_restore(RestoreProof { has_same_tests, lost, lacks_services, ..RestoreProof::default() });
        } else if is_fork {
            journal.forget_losses();
        } else if !lost.is_empty() {
            let name = &checkpoint.name;
            journal.observe_lost_processes(format!("it went back to its checkpoint {name}: {}", lost.join("; ")));
        }
        Ok(journal.finish_restore(attempt.sandbox.read_back(), self.unhealthy.clone(), !processes.is_empty())?)
    }
}

fn describe_loss(LiveProcess { service, of_agent, command }: &LiveProcess) -> String {
    if *of_agent {
        format!("the agent's `{command}` is gone")
    } else {
        format!("what `{command}` in {service} had in memory is gone")
    }
}
