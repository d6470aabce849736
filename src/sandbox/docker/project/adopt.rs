//! Takes over the containers of a project that was started earlier.

use std::collections::{BTreeMap, BTreeSet};

use super::detached::DetachedStart;
use super::loss::{Started, looks_stopped};
use super::plan::{Placement, Plan};
use super::{Project, fence_holders, holders, may_end, up};
use crate::compose::{CheckedProject, Condition, Definition, MAIN};
use crate::engine::{Engine, Limits};
use crate::error::{Context, Error, Result};
use crate::record::ServiceReadBack;
use crate::sandbox::docker::firewall::{Fenced, Firewall};
use crate::sandbox::{Loss, LossKind};
use crate::task::Network;

impl Project {
    /// Starts and names the containers that were stopped, fenced as `policy` says before they reach anything.
    /// The inner error is a container that is gone.
    pub async fn adopt(
        engine: &Engine,
        checked: &CheckedProject,
        placement: &Placement,
        firewall: &Firewall,
        policy: &Network,
        recorded: &[ServiceReadBack],
    ) -> Result<Result<(Self, Vec<String>), Loss>> {
        let definition = checked.definition();
        let has_finished =
            |record: &&ServiceReadBack| record.finished || is_awaited_to_end(definition, &record.service);
        let finished = BTreeSet::from_iter(recorded.iter().filter(has_finished).map(|record| record.service.clone()));
        let mut stopped = BTreeMap::new();
        for ServiceReadBack { service, container_id: id, started_at, .. } in recorded {
            let mut may_end = may_end(definition, service, &finished);
            // The engine restarts a sidecar that ends, and not one that was stopped.
            if may_end && !finished.contains(service) {
                let state = engine.container_state(id).await?;
                let was_stopped = state.is_some_and(|it| !it.running && looks_stopped(it.exit_code));
                may_end = !was_stopped;
            }
            let started = Started { service, id, started_at, may_end };
            let Some(loss) = started.loss(engine).await? else { continue };
            if loss.kind == LossKind::Removed {
                return Ok(Err(loss));
            }
            stopped.insert(service.clone(), id.clone());
        }
        let containers = BTreeMap::from_iter(recorded.iter().map(|it| (it.service.clone(), it.container_id.clone())));
        if !containers.keys().eq(definition.services.keys()) {
            return Err(Error::rejected("the task now has other services than those that were started"));
        }
        let mut plan = Plan::find(engine, definition, placement).await?;
        plan.holders = holders::find(engine, definition, recorded).await?;
        let cut_off = match holders::cut_off(engine, definition, &plan.holders, recorded).await? {
            Ok(services) => services,
            Err(loss) => return Ok(Err(loss)),
        };
        // Only a new start takes a service into its holder's new namespace.
        for service in cut_off.difference(&finished) {
            engine.stop_container(&containers[service]).await?;
            stopped.insert(service.clone(), containers[service].clone());
        }
        // After a reboot a sidecar's status says nothing, so all that ran come back with the main container.
        if stopped.contains_key(MAIN) {
            let running = recorded.iter().filter(|record| !finished.contains(&record.service));
            stopped.extend(running.map(|record| (record.service.clone(), record.container_id.clone())));
        }
        firewall.forget();
        if !stopped.is_empty() || !cut_off.is_empty() {
            fence_holders(engine, &plan, firewall, policy).await?;
        }
        let detached = DetachedStart::of_main(engine, firewall, &plan, &containers, Fenced::under(policy))?;
        let started = up::start_all(engine, definition, &stopped, detached.as_ref()).await;
        started.context(|| "its stopped containers do not start")?;

        // An earlier runner may have raised it to freeze the agent.
        let process_limit = Limits::of(&definition.services[MAIN]).pids;
        if process_limit > 0 {
            engine.limit_processes(&containers[MAIN], process_limit).await?;
        }
        let mut services = BTreeMap::new();
        for ServiceReadBack { service, container_id, .. } in recorded {
            let facts = engine.service_facts(container_id).await?;
            services.insert(service.clone(), facts.ok_or_else(|| Error::failed(format!("{service} was removed")))?);
        }
        let project = Self::confirm(engine, plan, checked, services, finished).await?;
        Ok(Ok((project, stopped.into_keys().collect())))
    }
}

/// Records of format 1 do not say which sidecars had finished.
fn is_awaited_to_end(definition: &Definition, service: &str) -> bool {
    let mut awaited = definition.services.values().filter_map(|other| other.depends_on.get(service));
    awaited.any(|dependency| dependency.condition == Condition::Completed)
}
