//! The planned entry: Codex plans with LoopX's packet, and the plan is checked against LoopX's own state.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::codex::exec_argv;
use super::dialogue::Exec;
use super::driver::{Break, Driver, write};
use super::loopx::{AGENT, CONTROL, GOAL};
use super::pacing::provider_was_down;
use super::wake::Launch;
use crate::record::{Cause, End, Refusal, Wake, WakeOutcome, last_message, tail};

const MAX_ATTEMPTS: usize = 3;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Plan {
    input_digest: String,
    status: Status,
    todo_ids: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ready,
    Blocked,
}

impl Driver<'_> {
    pub(super) async fn plan(&mut self, request: &str) -> Result<(), Break> {
        loop {
            let packet = self.planning_packet(request).await?;
            let guidance =
                self.options.planning_guidance.as_ref().map(|text| format!("\n\n{text}")).unwrap_or_default();
            let schema = format!("{CONTROL}/plan-schema.json");
            let thread = self.thread_to_resume();
            let launch = Launch {
                argv: exec_argv(thread.as_deref(), &["--output-schema", &schema]),
                prompt: format!("$loopx\n\n{packet}{guidance}\n"),
                files: vec![write(&schema, packet["result_schema"].to_string())],
                planning: true,
                config: None,
            };
            let mut woken = self.wake(launch, &mut Exec { thread }).await?;
            let timed_out = woken.wake.outcome == WakeOutcome::TimedOut;
            let events =
                self.work.journal.dir.wake(self.work.step.name.as_deref(), &woken.wake.id).join("events.jsonl");
            let plan = last_message(&events).and_then(|message| serde_json::from_str::<Plan>(&message).ok());
            let miss = match plan.filter(|_| !timed_out) {
                Some(plan) => match check(&plan, &packet, &self.planning_packet(request).await?) {
                    Ok(Status::Ready) => return Ok(()),
                    Ok(Status::Blocked) => {
                        return Err(Break::End(End::new(Cause::PlanBlocked, plan.todo_ids.join(", "))));
                    }
                    Err(miss) => miss,
                },
                None if timed_out => "planning ran out of time".to_owned(),
                None => woken.wake.error.clone().unwrap_or_else(|| "Codex answered with no plan".to_owned()),
            };
            woken.wake.error = Some(tail(&miss));
            self.work.journal.record_wake(&woken.wake)?;
            let attempts = self.work.journal.phase(|phase| phase.wakes.iter().filter(|wake| is_attempt(wake)).count());
            // Only a non-zero exit earns another attempt. The provider's failures are waited out as in any wake.
            let may_retry =
                woken.wake.outcome == WakeOutcome::Failed && woken.wake.exit_status.is_some_and(|it| it != 0);
            if timed_out || may_retry || woken.wake.refusal == Some(Refusal::TrialCap) {
                self.pace(&woken).await?;
            }
            if !may_retry || attempts >= MAX_ATTEMPTS {
                return Err(Break::End(End::new(Cause::EntryFailed, tail(&miss))));
            }
        }
    }

    async fn planning_packet(&self, request: &str) -> Result<Value, Break> {
        let words = format!("todo plan --goal-id {GOAL} --agent-id {AGENT}");
        match self.loopx(&words, &["--project", &self.work.sandbox.workdir, "--text", request]).await {
            Ok(packet) => Ok(packet),
            Err(error) => Err(Break::End(End::new(Cause::EntryFailed, self.sift(error)?.to_string()))),
        }
    }
}

fn is_attempt(wake: &Wake) -> bool {
    wake.planning && wake.outcome != WakeOutcome::Interrupted && !provider_was_down(wake)
}

/// Compares what Codex claims with the packets from before and after it planned.
fn check(plan: &Plan, before: &Value, after: &Value) -> Result<Status, String> {
    if before["input_digest"] != plan.input_digest || after["input_digest"] != plan.input_digest {
        return Err("the plan is for another input digest".to_owned());
    }
    if plan.todo_ids.is_empty() || BTreeSet::from_iter(&plan.todo_ids).len() != plan.todo_ids.len() {
        return Err("the plan must name at least one Todo, and each once".to_owned());
    }
    let list = |key: &str| after[key].as_array().map_or(&[][..], Vec::as_slice);
    for id in &plan.todo_ids {
        let is_in = |key| list(key).iter().any(|listed| listed == id);
        let todo = list("existing_todos").iter().find(|todo| todo["todo_id"] == *id);
        let miss = match (todo, plan.status) {
            (None, _) => "is not among LoopX's open Todos for this agent",
            (Some(todo), Status::Ready) if todo["claimed_by"] != AGENT => "is not ours",
            (_, Status::Ready) if !is_in("runnable_todo_ids") => "is not runnable",
            (_, Status::Blocked) if !is_in("blocking_todo_ids") => "blocks nothing",
            _ => continue,
        };
        return Err(format!("the plan's Todo {id} {miss}"));
    }
    Ok(plan.status)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_plan_holds_only_if_loopx_bears_it_out() {
        let todo = |id, owner| json!({"todo_id": id, "claimed_by": owner});
        let packet = json!({
            "input_digest": "d",
            "existing_todos": [todo("ours", AGENT), todo("theirs", "other"), todo("later", AGENT), todo("gate", "")],
            "runnable_todo_ids": ["ours", "theirs"],
            "blocking_todo_ids": ["gate"],
        });
        let verdict = |digest: &str, status, ids: &[&str], after: &Value| {
            let plan =
                Plan { input_digest: digest.into(), status, todo_ids: ids.iter().map(|&id| id.into()).collect() };
            check(&plan, &packet, after)
        };
        assert_eq!(verdict("d", Status::Ready, &["ours"], &packet), Ok(Status::Ready));
        assert_eq!(verdict("d", Status::Blocked, &["gate"], &packet), Ok(Status::Blocked));
        for (digest, status, ids, miss) in [
            ("x", Status::Ready, &["ours"][..], "another input digest"),
            ("d", Status::Ready, &[], "at least one"),
            ("d", Status::Ready, &["ours", "ours"], "each once"),
            ("d", Status::Ready, &["ours", "made-up"], "not among"),
            ("d", Status::Ready, &["theirs"], "not ours"),
            ("d", Status::Ready, &["later"], "not runnable"),
            ("d", Status::Blocked, &["ours"], "blocks nothing"),
        ] {
            assert!(verdict(digest, status, ids, &packet).unwrap_err().contains(miss), "{miss}");
        }
        assert!(
            verdict("d", Status::Ready, &["ours"], &json!({"input_digest": "moved"})).unwrap_err().contains("digest")
        );
    }
}
