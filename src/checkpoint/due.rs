//! Which checkpoint is due, and what it is called. It follows from the record. Pure.

use crate::config::CheckpointTimes;
use crate::record::{CheckpointRecord, TrialRecord, WakeOutcome};

/// Under `auto`, the agent's time between a checkpoint and the next at a wake's end.
const AUTO_SEC: f64 = 600.0;
/// The same, if no wake ends.
const AUTO_WITHIN_SEC: f64 = 900.0;

/// While no wake runs, in a step that is prepared and whose agent may still work.
pub fn due_at_rest(record: &TrialRecord, times: &CheckpointTimes) -> Option<String> {
    let Some(phase) = record.steps.last()?.phases.last() else {
        let is_first = record.steps.len() == 1 && !times.is_off();
        return if is_first { unless_tried(record, CheckpointRecord::START.to_owned()) } else { None };
    };
    if phase.grading.is_some() {
        return None;
    }
    let wants_wake = times.wake || (times.auto && since_latest(record) >= AUTO_SEC);
    let has_ended = |outcome| !matches!(outcome, WakeOutcome::Running | WakeOutcome::Interrupted);
    let wake = phase.wakes.last().filter(|wake| has_ended(wake.outcome) && wake.was_answered() && !wake.inherited);
    let mut names = Vec::new();
    if wants_wake && wake.is_some() {
        names.push(CheckpointRecord::name_of_wake(record.wakes().count()));
    }
    if times.phase && phase.end.is_some() {
        names.push(CheckpointRecord::name_of_phase(record.phases().count()));
    }
    names.into_iter().find_map(|name| unless_tried(record, name))
}

/// At any moment of the agent's work. It is named after the clock's reading, or the last multiple of the interval.
pub fn due_by_time(record: &TrialRecord, times: &CheckpointTimes) -> Option<String> {
    let is_overdue = times.auto && since_latest(record) >= AUTO_WITHIN_SEC;
    let interval = if is_overdue { 1 } else { times.every_sec? };
    let passed = record.agent_sec() as u64 / interval * interval;
    if passed == 0 {
        return None;
    }
    unless_tried(record, format!("sec-{passed}"))
}

/// When the agent's time in the present step, of so many, is over.
pub fn due_for_step(record: &TrialRecord, times: &CheckpointTimes, steps: usize) -> Option<String> {
    if times.is_off() {
        return None;
    }
    unless_tried(record, CheckpointRecord::name_of_step(record.steps.len(), steps))
}

fn since_latest(record: &TrialRecord) -> f64 {
    record.agent_sec() - record.checkpoints.last().map_or(0.0, |checkpoint| checkpoint.agent_sec)
}

fn unless_tried(record: &TrialRecord, name: String) -> Option<String> {
    record.checkpoint(&name).is_none().then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Cause, End, Phase, StepRecord, Wake};

    /// The checkpoints of two phases with three wakes each, which last so many seconds.
    fn names(times: &str, wake_sec: u32) -> String {
        let times: CheckpointTimes = serde_json::from_value(times.into()).unwrap();
        let mut record = TrialRecord { steps: vec![StepRecord::default()], ..TrialRecord::default() };
        let take = |record: &mut TrialRecord, due: &dyn Fn(&TrialRecord, &CheckpointTimes) -> Option<String>| {
            while let Some(name) = due(record, &times) {
                record.checkpoints.push(CheckpointRecord { name, agent_sec: record.agent_sec(), ..Default::default() });
            }
        };
        take(&mut record, &due_at_rest);
        for index in 0..2 {
            record.steps[0].phases.push(Phase::default());
            for _ in 0..3 {
                for _ in 0..wake_sec {
                    record.steps[0].spent_sec += 1.0;
                    take(&mut record, &due_by_time);
                }
                let wake = Wake { outcome: WakeOutcome::Completed, answered: 1, ..Wake::default() };
                record.steps[0].phases[index].wakes.push(wake);
                take(&mut record, &due_at_rest);
            }
            record.steps[0].phases[index].finish(End::new(Cause::Exited, ""));
            take(&mut record, &due_at_rest);
        }
        take(&mut record, &|record, times| due_for_step(record, times, 1));
        Vec::from_iter(record.checkpoints.into_iter().map(|checkpoint| checkpoint.name)).join(" ")
    }

    #[test]
    fn each_setting_gives_its_checkpoints_once_and_all_but_off_give_the_final_one() {
        for (times, wake_sec, wanted) in [
            ("off", 900, ""),
            ("final", 900, "start final"),
            ("replan", 900, "start final"),
            ("auto", 99, "start final"),
            ("auto", 299, "start wake-3 wake-6 final"),
            ("auto", 300, "start wake-2 wake-4 wake-6 final"),
            ("auto", 1000, "start sec-900 sec-1800 sec-2700 sec-3600 sec-4500 sec-5400 wake-6 final"),
            ("phase", 1, "start phase-1 phase-2 final"),
            ("wake,phase", 1, "start wake-1 wake-2 wake-3 phase-1 wake-4 wake-5 wake-6 phase-2 final"),
            ("25", 10, "start sec-25 sec-50 final"),
        ] {
            assert_eq!(names(times, wake_sec), wanted, "{times} {wake_sec}");
        }
    }
}
