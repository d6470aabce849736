//! Which of LoopX's replans get a checkpoint: each obligation once, just before the model can see it.

use serde_json::{Value, json};

use crate::agent::wake::Wakes;
use crate::checkpoint::Point;
use crate::error::Result;
use crate::record::TrialRecord;

const OBLIGATION: &str = "obligation_id";
/// Of a checkpoint's name. Its number follows.
const PREFIX: &str = "replan-";

pub fn is_wanted(wakes: &Wakes) -> bool {
    wakes.work.checkpoints.policy.times.replan
}

/// Those that have had their one try, whatever came of it.
pub fn known_obligations(record: &TrialRecord) -> Vec<String> {
    let replans = record.checkpoints.iter().filter(|checkpoint| checkpoint.name.starts_with(PREFIX));
    replans
        .map(|it| it.about.as_ref().and_then(|about| about[OBLIGATION].as_str()).unwrap_or_default().into())
        .collect()
}

/// `None` for a repeat.
pub fn point(record: &TrialRecord, obligation: &str) -> Option<Point> {
    let known = known_obligations(record);
    if known.iter().any(|it| it == obligation) {
        return None;
    }
    let name = format!("{PREFIX}{}", known.len() + 1);
    Some(Point { about: Some(json!({OBLIGATION: obligation})), ..Point::named(name) })
}

/// With the packet that has asked for a wake.
pub async fn before_wake(wakes: &Wakes<'_>, packet: &Value) -> Result<()> {
    if is_wanted(wakes)
        && let Some(obligation) = obligation_in(packet)
        && let Some(point) = wakes.work.journal.read(|record| point(record, obligation))
    {
        wakes.work.checkpoints.take_in_a_pause(point).await?;
    }
    Ok(())
}

fn obligation_in(packet: &Value) -> Option<&str> {
    let replan = &packet["replan_action_packet"];
    let is_new_work = packet["effective_action"] == "autonomous_replan_required" && replan["settlement_only"] != true;
    replan[OBLIGATION].as_str().filter(|id| is_new_work && id.len() <= 200)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::CheckpointRecord;

    #[test]
    fn a_decision_that_only_settles_earlier_work_is_no_point() {
        let packet = |action, settlement_only| json!({"effective_action": action, "replan_action_packet": {OBLIGATION: "a", "settlement_only": settlement_only}});
        assert_eq!(obligation_in(&packet("autonomous_replan_required", false)), Some("a"));
        assert_eq!(obligation_in(&packet("autonomous_replan_required", true)), None);
        assert_eq!(obligation_in(&packet("normal_run", false)), None);
    }

    #[test]
    fn an_obligation_gets_one_try_even_if_that_was_missed() {
        let mut record = TrialRecord::default();
        for obligation in ["a", "a", "b", "a", "b"] {
            let Some(Point { name, about, .. }) = point(&record, obligation) else { continue };
            record.checkpoints.push(CheckpointRecord {
                name,
                about,
                missed: Some(String::new()),
                ..Default::default()
            });
        }
        assert_eq!(Vec::from_iter(record.checkpoints.iter().map(|it| &it.name)), ["replan-1", "replan-2"]);
        assert_eq!(known_obligations(&record), ["a", "b"]);
    }
}
