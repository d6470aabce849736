//! Containers that have failed by themselves.

use crate::compose::MAIN;
use crate::engine::{ContainerState, Engine};
use crate::error::Result;
use crate::record::{ServiceReadBack, Time};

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
    let log = engine.log_tail(id, 10).await.unwrap_or_default();
    let output = if log.trim().is_empty() { String::new() } else { format!(": its last output: {:.2000}", log.trim()) };
    format!("with status {}{memory}{output}", state.exit_code)
}
