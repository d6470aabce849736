//! The labels that say whose an engine object is, and finding and removing objects by them.

use std::collections::{BTreeMap, HashMap};

use bollard::query_parameters::{ListContainersOptions, ListNetworksOptions, ListVolumesOptions};
use futures::future::try_join_all;

use super::{Engine, call};
use crate::error::Result;

pub const JOB_LABEL: &str = "lhtb-docker.job";
pub const JOB_DIR_LABEL: &str = "lhtb-docker.job-dir";
pub const TRIAL_LABEL: &str = "lhtb-docker.trial";
/// Which of a trial's projects an object belongs to.
pub const ROLE_LABEL: &str = "lhtb-docker.role";
pub const SERVICE_LABEL: &str = "lhtb-docker.service";
/// On networks, volumes and images that outlive jobs.
pub const SHARED_LABEL: &str = "lhtb-docker.shared";

pub type Labels = BTreeMap<String, String>;

/// The labels of an object that belongs to no job.
pub fn shared_as(purpose: &str) -> Labels {
    Labels::from([(SHARED_LABEL.to_owned(), purpose.to_owned())])
}

pub struct Object {
    pub id: String,
    pub name: String,
    pub labels: Labels,
}

#[derive(Default)]
pub struct Labelled {
    pub containers: Vec<Object>,
    pub networks: Vec<Object>,
    pub volumes: Vec<Object>,
}

impl Engine {
    /// The objects that carry all of `labels`. An empty value matches any.
    pub async fn labelled(&self, labels: &Labels) -> Result<Labelled> {
        let filters = || Some(filters(labels));
        let of_containers = || ListContainersOptions { all: true, filters: filters(), ..Default::default() };
        let (containers, networks, volumes) = tokio::try_join!(
            call(|| self.docker.list_containers(Some(of_containers()))),
            call(|| self.docker.list_networks(Some(ListNetworksOptions { filters: filters() }))),
            call(|| self.docker.list_volumes(Some(ListVolumesOptions { filters: filters() }))),
        )?;
        let containers = containers.into_iter().map(|container| {
            let name = container.names.into_iter().flatten().next().map(|name| name.replace('/', ""));
            object(container.id, name, container.labels)
        });
        let volumes = volumes.volumes.into_iter().flatten();
        Ok(Labelled {
            containers: containers.collect(),
            networks: networks.into_iter().map(|network| object(network.id, network.name, network.labels)).collect(),
            volumes: volumes.map(|it| object(Some(it.name.clone()), Some(it.name), Some(it.labels))).collect(),
        })
    }

    pub async fn remove_all(&self, objects: &Labelled) -> Result<()> {
        try_join_all(objects.containers.iter().map(|container| self.remove_container(&container.id))).await?;
        try_join_all(objects.networks.iter().map(|network| self.remove_network(&network.id))).await?;
        try_join_all(objects.volumes.iter().map(|volume| self.remove_volume(&volume.id))).await?;
        Ok(())
    }

    pub async fn remove_labelled(&self, labels: &Labels) -> Result<()> {
        assert!(!labels.is_empty(), "no labels would match every object in the engine");
        self.remove_all(&self.labelled(labels).await?).await
    }
}

pub(super) fn filters(labels: &Labels) -> HashMap<String, Vec<String>> {
    let term = |(key, value): (&String, &String)| if value.is_empty() { key.clone() } else { format!("{key}={value}") };
    HashMap::from([("label".to_owned(), labels.iter().map(term).collect())])
}

pub(super) fn to_api(labels: &Labels) -> Option<HashMap<String, String>> {
    Some(labels.clone().into_iter().collect())
}

pub(super) fn object(id: Option<String>, name: Option<String>, labels: Option<HashMap<String, String>>) -> Object {
    Object {
        id: id.unwrap_or_default(),
        name: name.unwrap_or_default(),
        labels: labels.into_iter().flatten().collect(),
    }
}
