//! The planned entry: Codex plans with LoopX's packet, and the plan is checked against LoopX's own state.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::command::{AGENT, GOAL, LoopxRunner};
use super::work_probe;
use crate::agent::codex::program::CONTROL;
use crate::agent::codex::read_event;
use crate::agent::shell::write_file;
use crate::agent::transcript::last_message;
use crate::agent::wake::{EndedWake, Stop};
use crate::record::{Cause, End, Refusal, Wake, WakeOutcome, tail};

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

pub async fn plan(loopx: &LoopxRunner<'_>, request: &str) -> Result<(), Stop> {
    let wakes = loopx.wakes();
    let journal = wakes.work.journal;
    loop {
        let packet = planning_packet(loopx, request).await?;
        let mut ended = wake_planner(loopx, &packet).await?;
        let has_timed_out = ended.wake.outcome == WakeOutcome::TimedOut;
        let message = last_message(&journal.wake_folder(&ended.wake), read_event);
        let miss = match message.and_then(|message| serde_json::from_str::<Plan>(&message).ok()) {
            _ if has_timed_out => "planning ran out of time".to_owned(),
            None => ended.wake.error.clone().unwrap_or_else(|| "Codex answered with no plan".to_owned()),
            Some(plan) => match check(&plan, &packet, &planning_packet(loopx, request).await?) {
                Ok(Status::Ready) => return Ok(()),
                Ok(Status::Blocked) => {
                    return Err(Stop::End(End::new(Cause::Exited, plan.todo_ids.join(", ")).called("plan_blocked")));
                }
                Err(miss) => miss,
            },
        };
        ended.wake.error = Some(tail(&miss));
        journal.save_wake(&ended.wake)?;

        // Only a non-zero exit earns another attempt. The provider's failures are waited out as in any wake.
        let may_retry = ended.wake.outcome == WakeOutcome::Failed && ended.wake.exit_status.is_some_and(|it| it != 0);
        if has_timed_out || may_retry || ended.wake.refusal == Some(Refusal::TrialCap) {
            wakes.pace(&ended).await?;
        }
        let attempts = journal.phase(|phase| phase.wakes.iter().filter(|wake| is_attempt(wake)).count());
        if !may_retry || attempts >= MAX_ATTEMPTS {
            return Err(Stop::End(End::new(Cause::EntryFailed, tail(&miss))));
        }
    }
}

async fn wake_planner(loopx: &LoopxRunner<'_>, packet: &Value) -> Result<EndedWake, Stop> {
    let codex = &loopx.codex;
    let schema = format!("{CONTROL}/plan-schema.json");
    let guidance = codex.options.planning_guidance.as_ref().map(|text| format!("\n\n{text}")).unwrap_or_default();
    let prompt = format!("$loopx\n\n{packet}{guidance}{}\n", work_probe::note(codex.options));
    let (mut spec, mut dialogue) = codex.exec(prompt, codex.thread_to_resume(), &["--output-schema", &schema])?;
    spec.files.push(write_file(&schema, packet["result_schema"].to_string()));
    spec.planning_limit = Some(codex.options.planning_timeout);
    codex.wakes.run(spec, &mut dialogue).await
}

async fn planning_packet(loopx: &LoopxRunner<'_>, request: &str) -> Result<Value, Stop> {
    let words = format!("todo plan --goal-id {GOAL} --agent-id {AGENT}");
    match loopx.run(&words, &["--project", loopx.wakes().work.sandbox.workdir(), "--text", request]).await {
        Ok(packet) => Ok(packet),
        Err(error) => Err(Stop::End(End::new(Cause::EntryFailed, loopx.own_error(error)?.to_string()))),
    }
}

fn is_attempt(wake: &Wake) -> bool {
    wake.planning && wake.outcome != WakeOutcome::Interrupted && !wake.provider_was_down() && !wake.is_excused()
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
