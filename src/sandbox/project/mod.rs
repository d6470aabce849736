//! A checked Compose project as engine objects: started or adopted, read back, and removed.

mod logs;
mod plan;
mod read_back;
mod up;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use futures::future::try_join_all;

pub use self::logs::save_logs_labelled;
use self::plan::Plan;
use crate::compose::{CheckedProject, MAIN};
use crate::engine::{Engine, Labels, ServiceFacts, Status};
use crate::error::{Context, Result};
use crate::record::ServiceReadBack;

/// Where in the engine a project goes.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// The unique prefix of its containers, networks and volumes.
    pub name: String,
    /// On every object that is made. They identify this one project.
    pub labels: Labels,
    /// Image IDs by service.
    pub images: BTreeMap<String, String>,
    pub model_network: Option<String>,
    /// The ID of the bridge that online projects of one container share.
    pub online_network: String,
    /// Volumes and their targets, mounted read-only in the main container.
    pub volumes: Vec<(String, String)>,
}

#[derive(Clone)]
pub struct Project {
    engine: Engine,
    services: BTreeMap<String, ServiceFacts>,
    model_network: Option<String>,
    own_networks: Vec<String>,
    own_volumes: Vec<String>,
}

impl Project {
    /// Does what `docker compose up --wait` does, and reads the result back. The caller sets the time limit, and
    /// removes what carries the placement's labels if this fails or is dropped.
    pub async fn start(engine: &Engine, checked: &CheckedProject, placement: &Placement) -> Result<Self> {
        let plan = Plan::create(engine, checked.model(), placement).await?;
        let mut containers = BTreeMap::new();
        // One at a time: a creation that another's failure cut short could finish after the clean-up.
        for name in checked.start_order() {
            let created = engine.create_service(&plan.service(name, &containers)?).await;
            containers.insert(name.to_owned(), created.context(|| format!("cannot create the service {name}"))?);
        }
        let services = up::start_all(engine, checked.model(), &containers).await?;
        Self::confirm(engine, plan, checked.is_offline(), services).await
    }

    /// Takes over the containers that an earlier runner started. `None` if one is gone, or main has stopped since.
    pub async fn adopt(
        engine: &Engine,
        checked: &CheckedProject,
        placement: &Placement,
        recorded: &[ServiceReadBack],
    ) -> Result<Option<Self>> {
        let mut services = BTreeMap::new();
        for name in checked.start_order() {
            let Some(record) = recorded.iter().find(|record| record.service == name) else { return Ok(None) };
            let Some(facts) = engine.service_facts(&record.container_id).await? else { return Ok(None) };
            if name == MAIN && (matches!(facts.status, Status::Exited(_)) || facts.started_at != record.started_at) {
                return Ok(None);
            }
            services.insert(name.to_owned(), facts);
        }
        let plan = Plan::find(engine, checked.model(), placement).await?;
        Self::confirm(engine, plan, checked.is_offline(), services).await.map(Some)
    }

    async fn confirm(
        engine: &Engine,
        plan: Plan<'_>,
        offline: bool,
        services: BTreeMap<String, ServiceFacts>,
    ) -> Result<Self> {
        let containers = services.iter().map(|(name, facts)| (name.clone(), facts.id.clone())).collect();
        let networks = if offline && plan.has_networks() { Some(engine.networks().await?) } else { None };
        let internal = networks.map(|all| Vec::from_iter(all.into_iter().filter(|it| it.internal).map(|it| it.id)));
        for (name, facts) in &services {
            read_back::compare(&plan.service(name, &containers)?, facts, internal.as_deref())
                .context(|| format!("the service {name} is not as planned"))?;
        }
        Ok(Self {
            engine: engine.clone(),
            services,
            model_network: plan.placement.model_network.clone(),
            own_networks: plan.own_networks(),
            own_volumes: plan.own_volumes().map(|(name, _)| name).collect(),
        })
    }

    pub fn read_back(&self) -> Vec<ServiceReadBack> {
        self.services.iter().map(|(name, facts)| read_back::record(name, facts)).collect()
    }

    pub fn main(&self) -> &str {
        &self.services[MAIN].id
    }

    pub fn container(&self, service: &str) -> Option<&str> {
        self.services.get(service).map(|facts| facts.id.as_str())
    }

    pub fn workdir(&self) -> &str {
        &self.services[MAIN].workdir
    }

    /// Each container's ID, and its addresses on networks other than the model-only one.
    pub fn addresses(&self) -> Vec<(String, Vec<Ipv4Addr>)> {
        let addresses = |facts: &ServiceFacts| {
            let others = facts.networks.values().filter(|it| Some(&it.network_id) != self.model_network.as_ref());
            (facts.id.clone(), others.filter_map(|endpoint| endpoint.address).collect())
        };
        self.services.values().map(addresses).collect()
    }

    pub async fn remove(&self) -> Result<()> {
        let engine = &self.engine;
        try_join_all(self.services.values().map(|facts| engine.remove_container(&facts.id))).await?;
        let networks = try_join_all(self.own_networks.iter().map(|id| engine.remove_network(id)));
        let volumes = try_join_all(self.own_volumes.iter().map(|name| engine.remove_volume(name)));
        tokio::try_join!(networks, volumes).map(drop)
    }
}
