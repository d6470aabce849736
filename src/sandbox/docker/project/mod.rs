//! A checked Compose project as engine objects: started or adopted, read back, and removed.

mod adopt;
mod areas;
mod detached;
mod holders;
mod logs;
mod loss;
mod namespaces;
mod plan;
mod proxies;
mod read_back;
mod up;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::Path;

use futures::future::try_join_all;

pub use self::logs::save_logs_labelled;
use self::loss::Started;
pub use self::plan::Placement;
use self::plan::Plan;
use super::firewall::{Fenced, Firewall, Namespace};
use crate::compose::{CheckedProject, Definition, MAIN};
use crate::config::Secrets;
use crate::engine::{Engine, NewService, ServiceFacts, Status};
use crate::error::{Context, Result};
use crate::record::ServiceReadBack;
use crate::sandbox::{Loss, LossKind};
use crate::task::Network;

#[derive(Clone)]
pub struct Project {
    engine: Engine,
    /// One that has a holder is given the holder's networks.
    services: BTreeMap<String, ServiceFacts>,
    /// By service.
    holders: BTreeMap<String, ServiceFacts>,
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
    pub async fn start(
        engine: &Engine,
        checked: &CheckedProject,
        placement: &Placement,
        firewall: &Firewall,
        policy: &Network,
    ) -> Result<Self> {
        let mut plan = Plan::create(engine, checked.definition(), placement).await?;
        let mut containers = BTreeMap::new();
        // One at a time: a creation that another's failure cut short could finish after the clean-up.
        for name in plan.services_to_hold() {
            let created = engine.create_service(&plan.holder(name)?).await;
            let id = created.context(|| format!("cannot create the network of the service {name}"))?;
            plan.holders.insert(name.clone(), id);
        }
        let direct_hosts = proxies::direct_hosts(engine, checked, &plan).await?;
        for name in checked.start_order() {
            let mut service = plan.service(name, &containers)?;
            if let Some(direct_hosts) = &direct_hosts {
                proxies::give(engine, &mut service, direct_hosts).await?;
            }
            let created = engine.create_service(&service).await;
            containers.insert(name.to_owned(), created.context(|| format!("cannot create the service {name}"))?);
        }
        fence_holders(engine, &plan, firewall, policy).await?;
        let services = up::start_all(engine, checked.definition(), &containers, None).await?;
        let finished = services.iter().filter(|(_, facts)| matches!(facts.status, Status::Exited(_)));
        let finished = finished.map(|(name, _)| name.clone()).collect();
        Self::confirm(engine, plan, checked, services, finished).await
    }

    async fn confirm(
        engine: &Engine,
        plan: Plan<'_>,
        checked: &CheckedProject,
        mut services: BTreeMap<String, ServiceFacts>,
        finished: BTreeSet<String>,
    ) -> Result<Self> {
        let containers = services.iter().map(|(name, facts)| (name.clone(), facts.id.clone())).collect();
        let networks = if checked.is_offline() && plan.has_networks() { Some(engine.networks().await?) } else { None };
        let internal = networks.map(|all| Vec::from_iter(all.into_iter().filter(|it| it.internal).map(|it| it.id)));
        for (name, facts) in &services {
            read_back::compare(&plan.service(name, &containers)?, facts, internal.as_deref())
                .context(|| format!("the service {name} is not as planned"))?;
        }
        let holders = holders::inspect(engine, &plan.holders).await?;
        for (name, facts) in &mut services {
            let Some(holder) = holders.get(name) else { continue };
            // An earlier release's warden holds a namespace as well as this one's.
            let planned = NewService { image_id: holder.image_id.clone(), ..plan.holder(name)? };
            read_back::compare(&planned, holder, internal.as_deref())
                .context(|| format!("the network of the service {name} is not as planned"))?;
            facts.networks.clone_from(&holder.networks);
        }
        Ok(Self {
            engine: engine.clone(),
            may_end: services.keys().filter(|name| may_end(checked.definition(), name, &finished)).cloned().collect(),
            services,
            holders,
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

    pub fn namespaces(&self) -> Vec<Namespace> {
        let mut owners = self.services.clone();
        owners.extend(self.holders.clone());
        namespaces::describe(&self.definition, self.model_network.as_ref(), &owners)
    }

    pub fn address_on_model_network(&self) -> Option<Ipv4Addr> {
        self.main_facts().networks.values().find(|it| Some(&it.network_id) == self.model_network.as_ref())?.address
    }

    /// Everything by which its services know each other.
    pub fn names_and_addresses(&self) -> Vec<String> {
        let names = self.definition.host_names();
        names.chain(self.namespaces().into_iter().flat_map(|it| it.addresses).map(|it| it.to_string())).collect()
    }

    pub async fn loss(&self) -> Result<Option<Loss>> {
        let mut losses = Vec::new();
        for (service, facts) in &self.services {
            let may_end = self.may_end.contains(service);
            let started = Started { service, id: &facts.id, started_at: &facts.started_at, may_end };
            losses.extend(started.loss(&self.engine).await?);
        }
        for (service, holder) in &self.holders {
            losses.extend(holders::loss(&self.engine, service, holder).await?);
        }
        Ok(losses.into_iter().min_by_key(|loss| (loss.kind != LossKind::Removed, loss.service != MAIN)))
    }

    /// Writes `dir/SERVICE.log` for each sidecar, and for main if it printed anything.
    pub async fn save_logs(&self, dir: &Path, secrets: &Secrets) -> Result<()> {
        for (name, facts) in &self.services {
            logs::save(&self.engine, name, &facts.id, dir, secrets).await?;
        }
        Ok(())
    }

    pub async fn remove(&self) -> Result<()> {
        let engine = &self.engine;
        let containers = self.services.values().chain(self.holders.values());
        try_join_all(containers.map(|facts| engine.remove_container(&facts.id))).await?;
        let networks = try_join_all(self.own_networks.iter().map(|id| engine.remove_network(id)));
        let volumes = try_join_all(self.own_volumes.iter().map(|name| engine.remove_volume(name)));
        tokio::try_join!(networks, volumes).map(drop)
    }
}

/// Starts the project's holders, if it has any, and fences them as `policy` says.
async fn fence_holders(engine: &Engine, plan: &Plan<'_>, firewall: &Firewall, policy: &Network) -> Result<()> {
    if plan.holders.is_empty() {
        return Ok(());
    }
    holders::start(engine, plan.definition, &plan.holders).await?;
    // A holder closes its namespace as it starts.
    firewall.forget();
    let owners = holders::inspect(engine, &plan.holders).await?;
    let namespaces = namespaces::describe(plan.definition, plan.placement.model_network.as_ref(), &owners);
    firewall.apply(&namespaces, Fenced::under(policy)).await.map(drop)
}

fn may_end(definition: &Definition, service: &str, finished: &BTreeSet<String>) -> bool {
    let restarts = definition.services.get(service).and_then(|it| it.restart.as_deref()).is_some_and(|it| it != "no");
    service != MAIN && (restarts || finished.contains(service))
}
