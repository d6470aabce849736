//! Gives a project's networks, volumes and services their names and IDs in the engine.

use std::collections::BTreeMap;

use super::holders::{self, HOLDER_LABEL, network_owner};
use crate::compose::{
    self, Attachment, DEFAULT_NETWORK, Definition, MAIN, MODEL_NETWORK, Mount, MountKind, Service, joined_service,
};
use crate::engine::{Engine, Labels, Network, NewService, SERVICE_LABEL};
use crate::error::{Error, Result};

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
    /// The ID of the warden's image.
    pub holder_image: String,
    pub has_offline_phase: bool,
}

pub struct Plan<'a> {
    pub definition: &'a Definition,
    pub placement: &'a Placement,
    /// The ID of each network in use, by its key.
    networks: BTreeMap<&'a str, String>,
    /// The IDs of the holders, by service.
    pub holders: BTreeMap<String, String>,
}

enum Origin {
    /// One of the bridges that all trials use, by its ID.
    Shared(String),
    External(String),
    Own(String),
}

impl<'a> Plan<'a> {
    /// Creates the project's own networks and volumes.
    pub async fn create(engine: &Engine, definition: &'a Definition, placement: &'a Placement) -> Result<Self> {
        let mut plan = Self { definition, placement, networks: BTreeMap::new(), holders: BTreeMap::new() };
        for (key, spec) in plan.networks_in_use() {
            let id = match plan.origin(key)? {
                Origin::Shared(id) => id,
                Origin::External(name) => id_of(&engine.networks().await?, &name)?,
                Origin::Own(name) => engine.create_project_network(&name, spec, &placement.labels).await?,
            };
            plan.networks.insert(key, id);
        }
        for (name, spec) in plan.own_volumes() {
            engine.create_project_volume(&name, spec, &placement.labels).await?;
        }
        // The engine would create a missing one, empty and without labels.
        for (key, _) in definition.volumes.iter().filter(|(_, spec)| spec.external) {
            let name = plan.volume_name(key);
            if engine.volume(&name).await?.is_none() {
                return Err(Error::rejected(format!("the external volume {name} is missing")));
            }
        }
        Ok(plan)
    }

    /// The plan of a project that is already there.
    pub async fn find(engine: &Engine, definition: &'a Definition, placement: &'a Placement) -> Result<Self> {
        let mut plan = Self { definition, placement, networks: BTreeMap::new(), holders: BTreeMap::new() };
        let all = engine.networks().await?;
        for (key, _) in plan.networks_in_use() {
            let id = match plan.origin(key)? {
                Origin::Shared(id) => id,
                Origin::External(name) | Origin::Own(name) => id_of(&all, &name)?,
            };
            plan.networks.insert(key, id);
        }
        Ok(plan)
    }

    pub fn has_networks(&self) -> bool {
        !self.networks.is_empty()
    }

    pub fn own_networks(&self) -> Vec<String> {
        let own = self.networks.iter().filter(|(key, _)| matches!(self.origin(key), Ok(Origin::Own(_))));
        own.map(|(_, id)| id.clone()).collect()
    }

    pub fn own_volumes(&self) -> impl Iterator<Item = (String, &compose::Volume)> {
        self.definition
            .volumes
            .iter()
            .filter(|(_, spec)| !spec.external)
            .map(|(key, spec)| (self.volume_name(key), spec))
    }

    /// The services that a new project gives a holder. A container that is alone is never restarted by the engine, and
    /// has nobody to reach as it starts, so it is spared the cost.
    pub fn services_to_hold(&self) -> impl Iterator<Item = &'a String> + use<'a> {
        let needs_holders = self.placement.has_offline_phase && self.definition.services.len() > 1;
        let services = self.definition.services.iter();
        services.filter(move |(_, service)| needs_holders && !service.networks.is_empty()).map(|(name, _)| name)
    }

    pub fn holder(&self, name: &str) -> Result<NewService> {
        let mut labels = self.placement.labels.clone();
        labels.insert(HOLDER_LABEL.to_owned(), name.to_owned());
        Ok(NewService {
            // No service's container has `_` in that place.
            name: format!("{}_{name}", self.placement.name),
            image_id: self.placement.holder_image.clone(),
            labels,
            service: holders::split_off(&mut self.with_networks(name)?),
        })
    }

    /// `containers` has the IDs of the services whose namespaces this one joins.
    pub fn service(&self, name: &str, containers: &BTreeMap<String, String>) -> Result<NewService> {
        let mut service = self.with_networks(name)?;
        if self.holders.contains_key(name) {
            holders::split_off(&mut service);
        }
        if let Some(holder) = self.holders.get(network_owner(self.definition, name)) {
            service.network_mode = Some(format!("container:{holder}"));
        }
        for mode in [&mut service.network_mode, &mut service.pid, &mut service.ipc].into_iter().flatten() {
            if let Some(other) = joined_service(mode) {
                let id = containers.get(other).ok_or_else(|| lacks(name, &format!("`{other}`")))?;
                *mode = format!("container:{id}");
            }
        }

        for mount in service.volumes.iter_mut().filter(|mount| mount.kind == MountKind::Volume) {
            mount.source = mount.source.as_deref().map(|key| self.volume_name(key));
        }
        if name == MAIN {
            for (volume, target) in self.placement.volumes.iter().cloned() {
                service.volumes.push(Mount { source: Some(volume), target, read_only: true, ..Mount::default() });
            }
        }

        let mut labels = self.placement.labels.clone();
        labels.insert(SERVICE_LABEL.to_owned(), name.to_owned());
        let image_id = self.placement.images.get(name).ok_or_else(|| lacks(name, "an image"))?.clone();
        Ok(NewService { name: format!("{}-{name}", self.placement.name), image_id, labels, service })
    }

    /// The service, with its networks keyed by ID and its names on them.
    fn with_networks(&self, name: &str) -> Result<Service> {
        let mut service = self.definition.services[name].clone();
        let own_names: Vec<_> = [name.to_owned()].into_iter().chain(service.container_name.take()).collect();
        let mut is_named = service.networks.is_empty();
        for (key, mut attachment) in std::mem::take(&mut service.networks) {
            // On a shared bridge a name would lead to other trials too.
            if matches!(self.origin(&key)?, Origin::Shared(_)) {
                attachment.aliases.clear();
            } else {
                attachment.aliases.extend(own_names.clone());
                is_named = true;
            }
            let id = self.networks.get(key.as_str()).ok_or_else(|| lacks(name, &format!("the network {key}")))?;
            service.networks.insert(id.clone(), attachment);
        }
        if !is_named {
            service.extra_hosts.extend(own_names.iter().map(|name| format!("{name}:127.0.0.1")));
        }
        Ok(service)
    }

    fn networks_in_use(&self) -> Vec<(&'a str, &'a compose::Network)> {
        let in_use = |key: &str| self.definition.services.values().any(|service| service.networks.contains_key(key));
        self.definition.networks.iter().map(|(key, spec)| (key.as_str(), spec)).filter(|(key, _)| in_use(key)).collect()
    }

    fn origin(&self, key: &str) -> Result<Origin> {
        let undeclared = || Error::failed(format!("the network {key} is not available to this project"));
        let spec = self.definition.networks.get(key).ok_or_else(undeclared)?;
        let name = spec.name.as_deref().unwrap_or(key);
        Ok(if key == MODEL_NETWORK {
            Origin::Shared(self.placement.model_network.clone().ok_or_else(undeclared)?)
        } else if spec.external {
            Origin::External(name.to_owned())
        } else if key == DEFAULT_NETWORK && self.is_alone_on(spec) {
            Origin::Shared(self.placement.online_network.clone())
        } else {
            Origin::Own(format!("{}_{name}", self.placement.name))
        })
    }

    /// Whether main alone asks only for a way out. A bridge of its own would cost time and one of some 30 subnets.
    fn is_alone_on(&self, default: &compose::Network) -> bool {
        let plain = compose::Network { internal: default.internal.and(Some(false)), ..compose::Network::default() };
        let attaches_plainly =
            |main: &compose::Service| main.networks.get(DEFAULT_NETWORK) == Some(&Attachment::default());
        self.definition.services.len() == 1
            && *default == plain
            && self.definition.services.values().all(attaches_plainly)
    }

    fn volume_name(&self, key: &str) -> String {
        let spec = self.definition.volumes.get(key);
        let name = spec.and_then(|spec| spec.name.as_deref()).unwrap_or(key);
        if spec.is_some_and(|spec| spec.external) { name.to_owned() } else { format!("{}_{name}", self.placement.name) }
    }
}

fn lacks(service: &str, what: &str) -> Error {
    Error::failed(format!("the service {service} lacks {what}"))
}

fn id_of(networks: &[Network], name: &str) -> Result<String> {
    match Vec::from_iter(networks.iter().filter(|network| network.name == name))[..] {
        [network] => Ok(network.id.clone()),
        ref named => Err(Error::rejected(format!("{} networks are named {name}, and there must be one", named.len()))),
    }
}
