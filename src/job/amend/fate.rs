//! What a change to its task costs a trial. Nothing is run again that a regrade can give.

use crate::checkpoint;
use crate::error::Result;
use crate::job::StoredJob;
use crate::record::{CheckpointRecord, Fate, PlannedTask, PlannedTrial, TrialRecord};
use crate::task::Reader;

/// `changed` are the parts in which the task, which is `now`, differs from the job's.
pub(super) fn after_change(
    job: &StoredJob,
    trial: &PlannedTrial,
    changed: &[Reader],
    now: &PlannedTask,
) -> Result<Fate> {
    let needs = job.plan.experiment.needs(job.plan.arm(trial));
    let read = Vec::from_iter(changed.iter().copied().filter(|reader| reader.is_among(needs)));
    let record = job.record(trial)?;
    let dir = job.dir.trial(&trial.name);
    let has_ended = record.concluded || dir.result_path().exists();
    if read.is_empty() || !(has_ended || record.has_work() || record.regrade.is_some()) {
        return Ok(Fate::Kept);
    }
    // An audit has to see the solution run, and pays no model for that.
    if read != [Reader::Tests] || job.plan.experiment.audit.is_some() {
        return Ok(Fate::RunAgain);
    }
    let then = job.plan.tasks.get(&trial.task);
    if !has_ended && !has_stale_step(&record, then, now) {
        return Ok(Fate::Kept);
    }
    let can_restore =
        |point: &str| checkpoint::find(&record, point).is_ok_and(|it| checkpoint::is_stored(&dir, &it.name));
    if can_restore(CheckpointRecord::FINAL) && (has_ended || record.regrade.is_some()) {
        return Ok(Fate::Regraded);
    }
    // It sees by these digests that it is to be regraded at its end.
    let mut finished = record.steps.iter().zip(1..).filter(|(step, _)| step.finished);
    let can_regrade_later = finished.all(|(step, number)| {
        step.tests_digest.is_some() && can_restore(&CheckpointRecord::name_of_step(number, now.tests_of_steps.len()))
    });
    Ok(if !has_ended && can_regrade_later { Fate::Kept } else { Fate::RunAgain })
}

/// Whether a step has been graded by tests that are no longer the task's.
fn has_stale_step(record: &TrialRecord, then: Option<&PlannedTask>, now: &PlannedTask) -> bool {
    let digest_then =
        |index: usize| record.steps[index].tests_digest.as_ref().or_else(|| then?.tests_of_steps.get(index));
    let mut finished = (0..record.steps.len()).filter(|&index| record.steps[index].finished);
    finished.any(|index| digest_then(index) != now.tests_of_steps.get(index))
}
