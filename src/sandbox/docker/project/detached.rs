//! Starts a main container that has no holder again: without its networks, which it gets back once it is fenced.
//! Each step goes by what the engine says, so that a runner can finish what another began.

use std::collections::BTreeMap;

use super::namespaces;
use super::plan::Plan;
use crate::compose::{MAIN, Service};
use crate::engine::{Engine, NO_NETWORK, ServiceFacts};
use crate::error::{Error, Result};
use crate::sandbox::docker::firewall::{Fenced, Firewall};

pub struct DetachedStart<'a> {
    engine: &'a Engine,
    firewall: &'a Firewall,
    plan: &'a Plan<'a>,
    container: &'a str,
    /// Its networks are keyed by ID.
    service: Service,
    wanted: Fenced,
}

impl<'a> DetachedStart<'a> {
    /// `None` if its fence would keep it from nothing. `containers` has the ID of each service.
    pub fn of_main(
        engine: &'a Engine,
        firewall: &'a Firewall,
        plan: &'a Plan<'a>,
        containers: &'a BTreeMap<String, String>,
        wanted: Fenced,
    ) -> Result<Option<Self>> {
        // Its entrypoint may need its sidecars at once. Those have no holders only if they are online, or were started
        // by a release that made none.
        let wanted = if containers.len() > 1 { Fenced::Open } else { wanted };
        let service = plan.service(MAIN, containers)?.service;
        let start = Self { engine, firewall, plan, container: &containers[MAIN], service, wanted };
        let is_needed = start.service.networks.keys().any(|network| start.withholds(network));
        Ok(is_needed.then_some(start))
    }

    /// An open fence closes only the model-only network.
    fn withholds(&self, network_id: &str) -> bool {
        self.wanted != Fenced::Open || self.plan.placement.model_network.as_deref() == Some(network_id)
    }

    /// Before the container is started.
    pub async fn detach(&self) -> Result<()> {
        if self.runs().await? {
            return Ok(());
        }
        let mut has_network = false;
        for (name, endpoint) in self.facts().await?.networks {
            if name != NO_NETWORK && self.withholds(&endpoint.network_id) {
                self.engine.disconnect_network(self.container, &name).await?;
            } else {
                has_network = true;
            }
        }
        // The engine gives a container without any network its first one back.
        if !has_network {
            self.engine.connect_network(self.container, NO_NETWORK, &self.service).await?;
        }
        Ok(())
    }

    /// After it was started. If it has ended by now, the wait for it says why.
    pub async fn fence_and_attach(&self) -> Result<()> {
        match self.try_fence_and_attach().await {
            Err(_) if !self.runs().await? => Ok(()),
            outcome => outcome,
        }
    }

    async fn try_fence_and_attach(&self) -> Result<()> {
        let owners = BTreeMap::from([(MAIN.to_owned(), self.facts().await?)]);
        let model_network = self.plan.placement.model_network.as_ref();
        for namespace in namespaces::describe(self.plan.definition, model_network, &owners) {
            self.firewall.apply_to(&namespace, &[], self.wanted).await?;
        }
        let attached = &owners[MAIN].networks;
        if attached.contains_key(NO_NETWORK) {
            self.engine.disconnect_network(self.container, NO_NETWORK).await?;
        }
        for network in self.service.networks.keys() {
            if attached.values().all(|endpoint| endpoint.network_id != *network) {
                self.engine.connect_network(self.container, network, &self.service).await?;
            }
        }
        Ok(())
    }

    async fn runs(&self) -> Result<bool> {
        Ok(self.engine.container_state(self.container).await?.is_some_and(|state| state.running))
    }

    async fn facts(&self) -> Result<ServiceFacts> {
        self.engine.service_facts(self.container).await?.ok_or_else(|| Error::failed("its container was removed"))
    }
}
