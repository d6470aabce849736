//! Containers that have failed by themselves.

use crate::compose::MAIN;
use crate::engine::{ContainerState, Engine};
use crate::error::Result;
use crate::record::{ServiceReadBack, Time};

const LOG_LINES: u32 = 10;

/// As `Sandbox::crashed_sidecar`.
pub async fn of_any_sidecar(engine: &Engine, recorded: &[ServiceReadBack], since: Time) -> Result<Option<String>> {
    for sidecar in recorded.iter().filter(|it| it.service != MAIN && !it.finished) {
        if let Some(how) = crash(engine, sidecar, since).await? {
            return Ok(Some(format!("the sidecar {} {how}", sidecar.service)));
        }
    }
    Ok(None)
}

async fn crash(engine: &Engine, sidecar: &ServiceReadBack, since: Time) -> Result<Option<String>> {
    let id = &sidecar.container_id;
    let Some(state) = engine.container_state(id).await? else { return Ok(None) };
    if !state.running || state.restarting {
        if state.exit_code == 0 && !state.oom_killed {
            return Ok(None);
        }
        return Ok(Some(format!("stopped {}", describe_death(engine, id, &state).await)));
    }
    let is_new = state.started_at.parse::<Time>().is_ok_and(|started_at| started_at > since);
    if state.started_at == sidecar.started_at || !is_new {
        return Ok(None);
    }
    let statuses = engine.exit_statuses(id, &sidecar.started_at).await?;
    Ok(match statuses.iter().find(|status| **status != 0) {
        Some(status) => Some(format!("stopped with status {status}, and was started again")),
        None if statuses.is_empty() => Some("stopped, and was started again".to_owned()),
        None => None,
    })
}

pub async fn describe_death(engine: &Engine, id: &str, state: &ContainerState) -> String {
    let memory = if state.oom_killed { ", out of memory" } else { "" };
    let output = last_output(engine, id).await.map(|output| format!(": {output}")).unwrap_or_default();
    format!("with status {}{memory}{output}", state.exit_code)
}

/// In words for an error. `None` if the container printed nothing, or its log cannot be read.
pub async fn last_output(engine: &Engine, id: &str) -> Option<String> {
    let log = engine.log_tail(id, LOG_LINES).await.ok()?;
    let log = log.trim();
    if log.is_empty() { None } else { Some(format!("its last output: {log:.2000}")) }
}
