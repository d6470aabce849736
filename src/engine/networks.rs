//! Bridge networks.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};
use ipnet::Ipv4Net;

use super::{Engine, Labels, call, classify, found, labels};
use crate::error::{Context, Result};

#[derive(Clone, Debug)]
pub struct Network {
    pub id: String,
    pub name: String,
    pub driver: String,
    pub internal: bool,
    pub subnet: Option<Ipv4Net>,
    pub gateway: Option<Ipv4Addr>,
    pub options: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct NewNetwork {
    pub name: String,
    pub internal: bool,
    pub subnet: Option<Ipv4Net>,
    pub gateway: Option<Ipv4Addr>,
    pub options: BTreeMap<String, String>,
    pub labels: Labels,
}

impl Engine {
    pub async fn networks(&self) -> Result<Vec<Network>> {
        let networks = call(|| self.docker.list_networks(None)).await?;
        let describe = |network: bollard::models::Network| {
            let mut pools = network.ipam.and_then(|ipam| ipam.config).into_iter().flatten();
            let pool = pools.find_map(|pool| Some((pool.subnet?.parse::<Ipv4Net>().ok()?, pool.gateway)));
            Network {
                id: network.id.unwrap_or_default(),
                name: network.name.unwrap_or_default(),
                driver: network.driver.unwrap_or_default(),
                internal: network.internal.unwrap_or_default(),
                subnet: pool.as_ref().map(|(subnet, _)| *subnet),
                // Engines report no gateway for a subnet that was given without one; the bridge takes the first address.
                gateway: pool
                    .and_then(|(subnet, gateway)| gateway.and_then(|it| it.parse().ok()).or(subnet.hosts().next())),
                options: network.options.into_iter().flatten().collect(),
            }
        };
        Ok(networks.into_iter().map(describe).collect())
    }

    /// Returns the ID. Docker 20.10 makes a second network if the name is taken.
    pub async fn create_network(&self, network: &NewNetwork) -> Result<String> {
        let pool = network.subnet.map(|subnet| IpamConfig {
            subnet: Some(subnet.to_string()),
            gateway: network.gateway.map(|gateway| gateway.to_string()),
            ..Default::default()
        });
        let request = NetworkCreateRequest {
            name: network.name.clone(),
            driver: Some("bridge".to_owned()),
            internal: Some(network.internal),
            ipam: pool.map(|pool| Ipam { config: Some(vec![pool]), ..Default::default() }),
            options: Some(network.options.clone().into_iter().collect()),
            labels: labels::to_api(&network.labels),
            ..Default::default()
        };
        let created = self.docker.create_network(request).await.map_err(classify);
        Ok(created.context(|| format!("cannot create the network {}", network.name))?.id)
    }

    pub async fn remove_network(&self, id: &str) -> Result<()> {
        found(call(|| self.docker.remove_network(id)).await).map(drop)
    }
}
