//! A checked Compose project as engine objects: started or adopted, read back, and removed.

mod areas;
mod logs;
mod loss;
mod plan;
mod read_back;
mod up;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::Path;

use futures::future::try_join_all;

pub use self::logs::save_logs_labelled;
use self::loss::{Started, looks_stopped};
pub use self::plan::Placement;
use self::plan::Plan;
use crate::compose::{CheckedProject, Condition, Definition, MAIN};
use crate::engine::{Engine, ServiceFacts, Status};
use crate::error::{Context, Error, Result};
use crate::record::ServiceReadBack;
use crate::sandbox::{Loss, LossKind};

#[derive(Clone)]
pub struct Project {
    engine: Engine,
    services: BTreeMap<String, ServiceFacts>,
    /// The sidecars that had finished when the project was ready.
    finished: BTreeSet<String>,
    /// Those, and the sidecars that the engine restarts by itself.
    may_end: BTreeSet<String>,
    model_network: Option<String>,
    own_networks: Vec<String>,
    own_volumes: Vec<String>,
    /// Those of its own volumes that are ordinary folders of the engine's, and lead nowhere else.
    plain_volumes: Vec<String>,
    definition: Definition,
}

impl Project {
    /// Does what `docker compose up --wait` does, and reads the result back. The caller sets the time limit, and
    /// removes what carries the placement's labels if this fails or is dropped.
    pub async fn start(engine: &Engine, checked: &CheckedProject, placement: &Placement) -> Result<Self> {
        let plan = Plan::create(engine, checked.definition(), placement).await?;
        let mut containers = BTreeMap::new();
        // One at a time: a creation that another's failure cut short could finish after the clean-up.
        for name in checked.start_order() {
            let created = engine.create_service(&plan.service(name, &containers)?).await;
            containers.insert(name.to_owned(), created.context(|| format!("cannot create the service {name}"))?);
        }
        let services = up::start_all(engine, checked.definition(), &containers).await?;
        let finished = services.iter().filter(|(_, facts)| matches!(facts.status, Status::Exited(_)));
        let finished = finished.map(|(name, _)| name.clone()).collect();
        Self::confirm(engine, plan, checked, services, finished).await
    }

    /// Takes over the containers that were started earlier, and starts and names those that were stopped.
    /// The inner error is a container that is gone.
    pub async fn adopt(
        engine: &Engine,
        checked: &CheckedProject,
        placement: &Placement,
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
                may_end =
                    !engine.container_state(id).await?.is_some_and(|it| !it.running && looks_stopped(it.exit_code));
            }
            match (Started { service, id, started_at, may_end }).loss(engine).await? {
                Some(loss) if loss.kind == LossKind::Removed => return Ok(Err(loss)),
                Some(_) => drop(stopped.insert(service.clone(), id.clone())),
                None => {}
            }
        }
        // After a reboot a sidecar's status says nothing, so all that ran come back with the main container.
        if stopped.contains_key(MAIN) {
            let running = recorded.iter().filter(|record| !finished.contains(&record.service));
            stopped.extend(running.map(|record| (record.service.clone(), record.container_id.clone())));
        }
        up::start_all(engine, definition, &stopped).await.context(|| "its stopped containers do not start")?;

        let mut services = BTreeMap::new();
        for ServiceReadBack { service, container_id, .. } in recorded {
            let facts = engine.service_facts(container_id).await?;
            services.insert(service.clone(), facts.ok_or_else(|| Error::failed(format!("{service} was removed")))?);
        }
        if !services.keys().eq(definition.services.keys()) {
            return Err(Error::rejected("the task now has other services than those that were started"));
        }
        let plan = Plan::find(engine, definition, placement).await?;
        let project = Self::confirm(engine, plan, checked, services, finished).await?;
        Ok(Ok((project, stopped.into_keys().collect())))
    }

    async fn confirm(
        engine: &Engine,
        plan: Plan<'_>,
        checked: &CheckedProject,
        services: BTreeMap<String, ServiceFacts>,
        finished: BTreeSet<String>,
    ) -> Result<Self> {
        let containers = services.iter().map(|(name, facts)| (name.clone(), facts.id.clone())).collect();
        let networks = if checked.is_offline() && plan.has_networks() { Some(engine.networks().await?) } else { None };
        let internal = networks.map(|all| Vec::from_iter(all.into_iter().filter(|it| it.internal).map(|it| it.id)));
        for (name, facts) in &services {
            read_back::compare(&plan.service(name, &containers)?, facts, internal.as_deref())
                .context(|| format!("the service {name} is not as planned"))?;
        }
        Ok(Self {
            engine: engine.clone(),
            may_end: services.keys().filter(|name| may_end(checked.definition(), name, &finished)).cloned().collect(),
            services,
            finished,
            model_network: plan.placement.model_network.clone(),
            own_networks: plan.own_networks(),
            own_volumes: plan.own_volumes().map(|(name, _)| name).collect(),
            plain_volumes: plan
                .own_volumes()
                .filter(|(_, it)| it.driver_opts.is_empty())
                .map(|(name, _)| name)
                .collect(),
            definition: checked.definition().clone(),
        })
    }

    pub fn read_back(&self) -> Vec<ServiceReadBack> {
        self.services.iter().map(|(name, facts)| read_back::record(name, facts, self.finished.contains(name))).collect()
    }

    pub fn main_facts(&self) -> &ServiceFacts {
        &self.services[MAIN]
    }

    pub fn facts(&self, service: &str) -> Option<&ServiceFacts> {
        self.services.get(service)
    }

    pub fn main(&self) -> &str {
        &self.services[MAIN].id
    }

    /// Each container's ID, and its addresses on networks other than the model-only one.
    pub fn addresses(&self) -> Vec<(String, Vec<Ipv4Addr>)> {
        let addresses = |facts: &ServiceFacts| {
            let others = facts.networks.values().filter(|it| Some(&it.network_id) != self.model_network.as_ref());
            (facts.id.clone(), others.filter_map(|endpoint| endpoint.address).collect())
        };
        self.services.values().map(addresses).collect()
    }

    pub fn address_on_model_network(&self) -> Option<Ipv4Addr> {
        self.main_facts().networks.values().find(|it| Some(&it.network_id) == self.model_network.as_ref())?.address
    }

    /// Everything by which its services know each other.
    pub fn names_and_addresses(&self) -> Vec<String> {
        let names = self.definition.services.iter().flat_map(|(name, service)| {
            let aliases = service.networks.values().flat_map(|attachment| &attachment.aliases);
            let linked = service.linked_services().map(|(_, alias)| alias.to_owned());
            [name].into_iter().chain(&service.container_name).chain(aliases).cloned().chain(linked)
        });
        names
            .chain(self.addresses().into_iter().flat_map(|(_, addresses)| addresses).map(|it| it.to_string()))
            .collect()
    }

    pub async fn loss(&self) -> Result<Option<Loss>> {
        let mut losses = Vec::new();
        for (service, facts) in &self.services {
            let may_end = self.may_end.contains(service);
            let started = Started { service, id: &facts.id, started_at: &facts.started_at, may_end };
            losses.extend(started.loss(&self.engine).await?);
        }
        Ok(losses.into_iter().min_by_key(|loss| (loss.kind != LossKind::Removed, loss.service != MAIN)))
    }

    /// Writes `dir/SERVICE.log` for each sidecar, and for main if it printed anything.
    pub async fn save_logs(&self, dir: &Path) -> Result<()> {
        for (name, facts) in &self.services {
            logs::save(&self.engine, name, &facts.id, dir).await?;
        }
        Ok(())
    }

    pub async fn remove(&self) -> Result<()> {
        let engine = &self.engine;
        try_join_all(self.services.values().map(|facts| engine.remove_container(&facts.id))).await?;
        let networks = try_join_all(self.own_networks.iter().map(|id| engine.remove_network(id)));
        let volumes = try_join_all(self.own_volumes.iter().map(|name| engine.remove_volume(name)));
        tokio::try_join!(networks, volumes).map(drop)
    }
}

fn may_end(definition: &Definition, service: &str, finished: &BTreeSet<String>) -> bool {
    let restarts = definition.services.get(service).and_then(|it| it.restart.as_deref()).is_some_and(|it| it != "no");
    service != MAIN && (restarts || finished.contains(service))
}

/// Records of format 1 do not say which sidecars had finished.
fn is_awaited_to_end(definition: &Definition, service: &str) -> bool {
    let mut awaited = definition.services.values().filter_map(|other| other.depends_on.get(service));
    awaited.any(|dependency| dependency.condition == Condition::Completed)
}
