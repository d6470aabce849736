//! From LoopX's `quota should-run` packet to the next move: wake, sleep or stop. Pure.

use std::time::Duration;

use serde_json::Value;

use crate::error::{Error, Result};
use crate::record::{Cause, End};

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    Wake,
    /// Zero means: ask again at once.
    Sleep(Duration),
    Stop(End),
}

#[derive(Debug, Default)]
pub struct Scheduler {
    reset_token: String,
    unchanged_polls: usize,
    /// What the packet said when the limit on unchanged polls was reached.
    last_chance: Option<Vec<Value>>,
}

impl Scheduler {
    pub fn decide(&mut self, packet: &Value) -> Result<Move> {
        let hint = &packet["scheduler_hint"];
        let class = hint["cadence_class"].as_str().unwrap_or_default();
        // The only terminal signal. It comes with no cadence, and under actions that LoopX is free to rename.
        if hint["unchanged_poll"]["local_scheduler"] == "stop" {
            return Ok(Move::Stop(End::new(Cause::Exited, class).called("scheduler_stop")));
        }
        let unusable =
            |why: &str| Error::rejected(format!("LoopX's scheduler packet {why} (action {})", hint["action"]));
        if packet["ok"] == false {
            return Err(unusable("reports a failure"));
        }
        let must_attempt = match packet.get("interaction_contract") {
            Some(contract) => &contract["agent_channel"]["must_attempt"],
            None => &packet["should_run"],
        };
        let is_due = must_attempt.as_bool().ok_or_else(|| unusable("does not say whether to run"))?;
        let cadence = &hint["cold_path_detail"]["local_scheduler"];
        if !cadence.is_object() {
            return Err(unusable("has neither a stop directive nor a cadence"));
        }

        let token = hint["reset_policy"]["reset_token"].as_str().unwrap_or_default();
        let situation = [must_attempt, &hint["action"], &hint["cadence_class"], &hint["reset_policy"]["reset_token"]]
            .into_iter()
            .chain([&packet["effective_action"], &packet["selected_todo"]["todo_id"]]);
        let situation: Vec<_> = situation.cloned().collect();
        match self.last_chance.take() {
            Some(before) if before == situation => {
                return Ok(Move::Stop(End::new(Cause::Exited, class).called("scheduler_unchanged")));
            }
            Some(_) => self.unchanged_polls = 0,
            None => {}
        }
        if !token.is_empty() && token != self.reset_token {
            self.reset_token = token.to_owned();
            self.unchanged_polls = 0;
        }
        if is_due {
            self.unchanged_polls = 0;
            return Ok(Move::Wake);
        }

        let steps = cadence["example_progression_minutes"].as_array().map_or(&[][..], Vec::as_slice);
        let minutes =
            steps.get(self.unchanged_polls).or(steps.last()).unwrap_or(&cadence["recommended_interval_minutes"]);
        let seconds = minutes.as_f64().ok_or_else(|| unusable("has no interval"))?.clamp(1.0, 1e6) * 60.0;
        let seconds = cadence["recheck_after_seconds"].as_f64().map_or(seconds, |recheck| recheck.clamp(1.0, seconds));
        self.unchanged_polls += 1;
        let at_limit =
            cadence["unchanged_poll_limit"].as_u64().is_some_and(|limit| self.unchanged_polls as u64 >= limit);
        if at_limit && cadence["after_limit"] == "stop_tick_loop" {
            self.last_chance = Some(situation);
            return Ok(Move::Sleep(Duration::ZERO));
        }
        Ok(Move::Sleep(Duration::from_secs_f64(seconds)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn packet(must_attempt: bool, token: &str) -> Value {
        json!({
            "ok": true,
            "interaction_contract": {"agent_channel": {"must_attempt": must_attempt}},
            "scheduler_hint": {
                "cadence_class": "human_gate",
                "reset_policy": {"reset_token": token},
                "cold_path_detail": {"local_scheduler": {
                    "example_progression_minutes": [30, 60, 120], "unchanged_poll_limit": 3, "after_limit": "stop_tick_loop",
                }},
            },
        })
    }

    fn minutes(count: u64) -> Move {
        Move::Sleep(Duration::from_secs(60 * count))
    }

    #[test]
    fn the_directive_stops_under_any_action_and_its_absence_is_an_error() {
        for action in ["stop_until_explicit_resume", "return_to_owner_until_material_change", "not_yet_invented"] {
            let mut packet = json!({"should_run": false, "scheduler_hint": {"action": action, "cadence_class": "why"}});
            let error = Scheduler::default().decide(&packet).unwrap_err();
            assert!(error.message.contains("neither a stop directive nor a cadence"), "{error}");
            packet["scheduler_hint"]["unchanged_poll"] = json!({"local_scheduler": "stop_until_context_repaired"});
            assert!(Scheduler::default().decide(&packet).is_err());
            packet["scheduler_hint"]["unchanged_poll"] = json!({"local_scheduler": "stop"});
            assert_eq!(
                Scheduler::default().decide(&packet).unwrap(),
                Move::Stop(End::new(Cause::Exited, "why").called("scheduler_stop"))
            );
        }
    }

    #[test]
    fn a_failed_packet_that_looks_like_a_wait_is_an_error() {
        let mut failed = packet(false, "a");
        failed["ok"] = json!(false);
        assert!(Scheduler::default().decide(&failed).is_err());
    }

    #[test]
    fn an_unchanged_wait_backs_off_and_ends_after_one_more_look() {
        let mut scheduler = Scheduler::default();
        let moves = ["a", "a", "b", "b", "b", "b"].map(|token| scheduler.decide(&packet(false, token)).unwrap());
        let stop = Move::Stop(End::new(Cause::Exited, "human_gate").called("scheduler_unchanged"));
        assert_eq!(moves, [minutes(30), minutes(60), minutes(30), minutes(60), minutes(0), stop]);
    }

    #[test]
    fn due_work_always_wakes_and_no_wait_spins() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let mut scheduler = Scheduler::default();
            let mut previous = Move::Wake;
            for _ in 0..30 {
                let is_due = random.u8(..4) == 0;
                let next = scheduler.decide(&packet(is_due, ["a", "a", "a", "b"][random.usize(..4)])).unwrap();
                assert_eq!(next == Move::Wake, is_due);
                assert!(!(next == minutes(0) && previous == minutes(0)));
                if matches!(next, Move::Stop(_)) {
                    assert_eq!(previous, minutes(0));
                    break;
                }
                previous = next;
            }
        }
    }
}
