//! Starts containers as their `depends_on` allow, and waits until all are ready.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::sync::SetOnce;

use super::detached::DetachedStart;
use super::loss::looks_stopped;
use crate::compose::{Condition, Definition, MAIN};
use crate::engine::{Engine, ServiceFacts, Status};
use crate::error::{Context, Error, Kind, Result};
use crate::sandbox::docker::crash::last_output;

const POLL: Duration = Duration::from_millis(150);

/// `containers` has each service's ID. Returns what the engine said of each once it was ready.
pub async fn start_all(
    engine: &Engine,
    definition: &Definition,
    containers: &BTreeMap<String, String>,
    detached_main: Option<&DetachedStart<'_>>,
) -> Result<BTreeMap<String, ServiceFacts>> {
    let started = &BTreeMap::from_iter(containers.keys().map(|name| (name.as_str(), SetOnce::new())));
    let start = async |(name, id): (&String, &String)| {
        let service = &definition.services[name];
        for other in service.prerequisites().filter_map(|other| started.get(other)) {
            other.wait().await;
        }
        for (other, dependency) in service.depends_on.iter().filter(|(_, it)| it.condition != Condition::Started) {
            let Some(other_id) = containers.get(other) else { continue };
            match await_condition(engine, other, other_id, dependency.condition).await {
                Err(error) if dependency.required == Some(false) && error.kind == Kind::Rejected => {}
                outcome => drop(outcome.context(|| format!("the service {name} cannot start"))?),
            }
        }
        let detached = detached_main.filter(|_| name == MAIN);
        start_fenced(engine, id, detached).await.context(|| format!("cannot start the service {name}"))?;
        started[name.as_str()].set(()).expect("each service starts once");
        Ok::<_, Error>(())
    };
    let mut starts = Vec::new();
    for container in containers {
        starts.push(start(container));
    }
    try_join_all(starts).await?;

    let waits = containers.iter().map(|(name, id)| await_condition(engine, name, id, Condition::Started));
    let facts = try_join_all(Vec::from_iter(waits)).await?;
    Ok(containers.keys().cloned().zip(facts).collect())
}

async fn start_fenced(engine: &Engine, id: &str, detached: Option<&DetachedStart<'_>>) -> Result<()> {
    let Some(detached) = detached else { return start_one(engine, id).await };
    detached.detach().await?;
    start_one(engine, id).await?;
    detached.fence_and_attach().await
}

async fn start_one(engine: &Engine, id: &str) -> Result<()> {
    let Err(error) = engine.start_container(id).await else { return Ok(()) };
    // As in a shell: the command was not found, or cannot be run.
    let is_the_tasks = engine.container_state(id).await?.is_some_and(|state| [126, 127].contains(&state.exit_code));
    Err(if is_the_tasks { error.with_kind(Kind::Rejected) } else { error })
}

async fn await_condition(engine: &Engine, name: &str, id: &str, condition: Condition) -> Result<ServiceFacts> {
    loop {
        let facts = engine.service_facts(id).await?;
        let facts = facts.ok_or_else(|| Error::failed(format!("the service {name} was removed while it started")))?;
        match verdict(&facts.status, condition, name == MAIN) {
            Ok(true) => return Ok(facts),
            Ok(false) => tokio::time::sleep(POLL).await,
            Err(fault) => {
                let was_stopped = matches!(facts.status, Status::Exited(status) if looks_stopped(status));
                let kind = if was_stopped { Kind::Failed } else { Kind::Rejected };
                let mut error = Error::new(kind, format!("the service {name} {fault}"));
                if let Some(output) = last_output(engine, id).await {
                    error.causes.push(output);
                }
                return Err(error);
            }
        }
    }
}

/// Whether `condition` holds now, or else why it never will. `Started` stands for being ready, as `up --wait` has it.
fn verdict(status: &Status, condition: Condition, is_main: bool) -> Result<bool, String> {
    match (status, condition) {
        (Status::Exited(0), Condition::Completed | Condition::Started) if !is_main => Ok(true),
        (Status::Exited(code), _) => Err(format!("exited with status {code}")),
        (Status::Starting, _) | (_, Condition::Completed) => Ok(false),
        (Status::Unhealthy(probe), _) => Err(format!("is unhealthy (its last check printed `{:.500}`)", probe.trim())),
        (Status::Running, Condition::Healthy) => Err("has no healthcheck to wait for".to_owned()),
        (Status::Running | Status::Healthy, _) => Ok(true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sidecar_may_finish_and_only_with_status_0() {
        assert_eq!(verdict(&Status::Exited(0), Condition::Started, false), Ok(true));
        assert!(verdict(&Status::Exited(0), Condition::Started, true).is_err());
        assert!(verdict(&Status::Exited(0), Condition::Healthy, false).is_err());
        assert_eq!(verdict(&Status::Exited(3), Condition::Completed, false), Err("exited with status 3".to_owned()));
        assert_eq!(verdict(&Status::Healthy, Condition::Completed, false), Ok(false));
    }

    #[test]
    fn health_is_awaited_only_where_there_is_a_check() {
        assert_eq!(verdict(&Status::Starting, Condition::Started, true), Ok(false));
        assert_eq!(verdict(&Status::Running, Condition::Started, true), Ok(true));
        assert!(verdict(&Status::Running, Condition::Healthy, false).is_err());
        assert!(
            verdict(&Status::Unhealthy("refused".into()), Condition::Started, false).unwrap_err().contains("refused")
        );
    }
}
