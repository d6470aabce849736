//! Gives a project that is ever online the proxies of the user's Docker, and keeps its own traffic away from them.
//!
//! In a phase that is not public, the fence stops what is sent to a proxy as it stops all else.

use super::plan::Plan;
use crate::compose::CheckedProject;
use crate::engine::{Engine, NewService};
use crate::error::Result;

const LOOPBACK: [&str; 4] = ["localhost", "127.0.0.1", "0.0.0.0", "::1"];

/// The hosts that the project's containers reach directly. `None` if they get no proxies.
pub async fn direct_hosts(engine: &Engine, checked: &CheckedProject, plan: &Plan<'_>) -> Result<Option<Vec<String>>> {
    if engine.proxies.is_empty() || checked.is_offline() {
        return Ok(None);
    }
    let services = &plan.definition.services;
    let mut hosts = Vec::from(LOOPBACK.map(str::to_owned));
    hosts.extend(plan.definition.host_names());
    for service in services.values() {
        hosts.extend(service.hostname.clone());
        hosts.extend(service.extra_hosts.iter().filter_map(|entry| entry.split(':').next()).map(str::to_owned));
        hosts.extend(service.networks.values().filter_map(|attachment| attachment.ipv4_address.clone()));
    }
    let own_networks = plan.own_networks();
    for network in engine.networks().await? {
        if Some(&network.id) == plan.placement.model_network.as_ref() {
            hosts.extend(network.gateway.map(|gateway| gateway.to_string()));
        } else if own_networks.contains(&network.id)
            && let Some(subnet) = network.subnet
        {
            // Not every program knows ranges. The engine gives out the first addresses, after the bridge's own.
            hosts.extend(subnet.hosts().take(services.len() + 1).map(|address| address.to_string()));
            hosts.push(subnet.to_string());
        }
    }
    Ok(Some(hosts))
}

pub async fn give(engine: &Engine, new: &mut NewService, direct_hosts: &[String]) -> Result<()> {
    let of_image = engine.image(&new.image_id).await?.map(|image| image.env).unwrap_or_default();
    engine.proxies.add_to_container(&mut new.service.environment, &of_image, direct_hosts);
    Ok(())
}
