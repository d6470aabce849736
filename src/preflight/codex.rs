//! How Codex will be called, when the scheduler will stop calling it, and for how long it may work.

use std::net::Ipv4Addr;

use serde_json::json;

use super::Finding;
use crate::agent::codex::program::{self, exec_argv};
use crate::agent::codex::{CodexOptions, ExecutionMode, IterationContext};
use crate::agent::loopx::{Move, Scheduler};
use crate::config::Arm;
use crate::error::{Error, Result};
use crate::job::Request;
use crate::report::some;
use crate::task::Task;

const STOP_ACTIONS: [&str; 2] = ["stop_until_explicit_resume", "return_to_owner_until_material_change"];

pub fn check(request: &Request) -> Vec<Finding> {
    let arms = Vec::from_iter(
        request.experiment.arms.iter().filter_map(|arm| Some((arm, arm.agent.downcast::<CodexOptions>()?))),
    );
    let mut findings = Vec::new();
    for &(arm, options) in &arms {
        findings.push(invocation(request, arm, options).unwrap_or_else(|error| Finding::failed("codex", error)));
        findings.extend(shortened_tasks(request, arm, options));
    }
    if arms.iter().any(|(_, options)| options.execution_mode.uses_loopx()) {
        findings.push(Finding::of("scheduler", stop_packets()));
    }
    findings
}

fn invocation(request: &Request, arm: &Arm, options: &CodexOptions) -> Result<Finding> {
    let mode = options.execution_mode;
    let model = arm.usual_request_model().unwrap_or_default();
    let gateway = (Ipv4Addr::UNSPECIFIED, 0).into();
    let idle_timeout = request.schedule.model_idle_timeout;
    let settings = program::settings(model, options, mode.uses_native_goal(), gateway, idle_timeout);
    if settings.get("web_search").and_then(toml::Value::as_str) != Some("disabled") {
        return Err(Error::failed(format!("{}: Codex's settings leave web search on", arm.name)));
    }
    let resumes = options.iteration_context == IterationContext::Resume;
    let context = if resumes { "resumed" } else { "fresh" };
    let effort = options.reasoning_effort.as_deref().unwrap_or("default");
    let summary = format!("{model}, {effort} effort, {} mode, {context} context, web search off", mode.name());
    let uses_exec = matches!(mode, ExecutionMode::Heartbeat | ExecutionMode::Plain);
    let command = uses_exec.then(|| exec_argv(resumes.then_some("THREAD"), &[]).join(" "));
    Ok(Finding { details: Vec::from_iter(command), ..Finding::of("codex", Ok(summary)) })
}

/// A task that has no second phase loses whatever its first may not use.
fn shortened_tasks(request: &Request, arm: &Arm, options: &CodexOptions) -> Option<Finding> {
    let limit = options.phase_timeout?;
    let experiment = &request.experiment;
    let is_cut = |task: &&Task| {
        let mut budgets = task.steps.iter().map(|step| experiment.agent_timeout(arm, step));
        (!task.continue_until_timeout || experiment.verifier.disable)
            && budgets.any(|budget| budget.is_none_or(|budget| limit < budget))
    };
    let names = Vec::from_iter(request.tasks.iter().filter(is_cut).map(|task| &task.dir_name));
    if names.is_empty() {
        return None;
    }
    let message = format!(
        "LOOPX_SCHEDULER_TIMEOUT_SEC ends the only phase of {} after {} s, before the agent's time is up",
        some(&names),
        limit.as_secs_f64()
    );
    let fix = "unset it, and `scheduler_timeout_sec` in the job file, to give each task all of its time";
    Some(Finding::warning("clock", message, Some(fix)))
}

/// LoopX's stop packets have no cadence, which a scheduler that looked for one first would take for an error.
fn stop_packets() -> Result<String> {
    for action in STOP_ACTIONS {
        let hint = json!({"action": action, "unchanged_poll": {"local_scheduler": "stop"}});
        let next = Scheduler::default().decide(&json!({"ok": true, "should_run": false, "scheduler_hint": hint}))?;
        if !matches!(next, Move::Stop(_)) {
            return Err(Error::failed(format!("the packet {action} leads to {next:?}, and must end the loop")));
        }
    }
    Ok("both of LoopX's stop packets end the loop".to_owned())
}
