//! A trial's record, taken back to one of its checkpoints. Pure.

use crate::error::{Error, Result};
use crate::record::{CheckpointRecord, Spend, TrialRecord};

/// The checkpoint that a user means by `point`. In a trial that stopped before its last step, `final` is its last.
pub fn find<'a>(record: &'a TrialRecord, point: &str) -> Result<&'a CheckpointRecord> {
    let point = point.trim().to_lowercase();
    let of_last_step = |it: &&CheckpointRecord| it.ends_a_step() && it.step + 1 == record.steps.len();
    let mut found = record.checkpoint(&point);
    if found.is_none() && record.concluded && point == CheckpointRecord::FINAL {
        found = record.checkpoints.iter().find(of_last_step);
    }
    let error = match found.filter(|it| it.name != CheckpointRecord::START) {
        Some(CheckpointRecord { missed: Some(why), .. }) => {
            Error::input(format!("its checkpoint {point} was missed: {why}"))
        }
        Some(checkpoint) => return Ok(checkpoint),
        None => Error::input(format!("it has no checkpoint {point:?}")),
    };
    let names = Vec::from_iter(record.checkpoints.iter().filter(|it| it.is_restorable()).map(|it| it.name.as_str()));
    Err(match &names[names.len().saturating_sub(10)..] {
        [] => error.hint("it has none; a job takes them under `--checkpoints final`"),
        latest => error.hint(format!("pass --at with one such as {}", latest.join(", "))),
    })
}

/// Gives `record` the progress of `then`, which is what `checkpoint` holds. New containers are due afterwards.
pub fn rewind(record: &mut TrialRecord, checkpoint: &CheckpointRecord, mut then: TrialRecord) {
    then.interrupt_wake(checkpoint.taken_at);
    if checkpoint.inherited {
        let wakes = then.steps.iter_mut().flat_map(|step| &mut step.phases).flat_map(|phase| &mut phase.wakes);
        for wake in wakes {
            wake.inherited = true;
        }
        then.spend = Spend::default();
    }
    if checkpoint.name == CheckpointRecord::PARENTS_FINAL {
        reopen(&mut then);
    }
    record.steps = then.steps;
    record.agent_state = then.agent_state;
    record.spend = then.spend;
    record.provider_lost_sec = then.provider_lost_sec;
    record.unhealthy_since_restart = then.unhealthy_since_restart;
    record.restoring = Some(checkpoint.name.clone());
}

/// Lets an agent that had stopped go on with its last phase.
fn reopen(record: &mut TrialRecord) {
    let Some(step) = record.steps.last_mut() else { return };
    step.agent_end = None;
    step.still = None;
    if let Some(span) = &mut step.agent {
        span.finished_at = None;
    }
    if let Some(phase) = step.phases.last_mut() {
        phase.end = None;
        phase.grading = None;
        phase.span.finished_at = None;
    }
}
