//! The two long-lived bridges that trials share: the model-only one, and the one with a way out.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::{routes, shared};
use crate::config::Host;
use crate::engine::{Engine, Network, NewNetwork};
use crate::error::{Error, Result};

const ONLINE_NETWORK: &str = "lhtb-online";

#[derive(Clone, Debug)]
pub struct ModelNetwork {
    pub id: String,
    pub name: String,
    pub subnet: Ipv4Net,
    /// The address that the engine's machine has on it.
    pub gateway: Ipv4Addr,
}

/// The model-only network, created if it is missing.
pub async fn ensure(engine: &Engine, host: &Host) -> Result<ModelNetwork> {
    let wanted = Wanted::of(host);
    let named = shared::named(engine, wanted.name).await?;
    if named.is_empty() {
        let new =
            NewNetwork { internal: true, subnet: wanted.subnet, gateway: wanted.gateway, ..shared::new(wanted.name) };
        // Another runner may be creating the network, and its route, at this moment.
        shared::create_once(engine, &new, || wanted.check_routes(&routes::read(&engine.info)?, None)).await?;
    }
    check(engine, host).await
}

/// The model-only network as it is. Changes nothing.
pub async fn check(engine: &Engine, host: &Host) -> Result<ModelNetwork> {
    let wanted = Wanted::of(host);
    wanted.judge(&shared::named(engine, wanted.name).await?, &routes::read(&engine.info)?)
}

/// The ID of the bridge on which online trials reach the internet but not each other.
pub async fn ensure_online(engine: &Engine) -> Result<String> {
    shared::create_once(engine, &shared::new(ONLINE_NETWORK), || Ok(())).await?;
    judge_online(&shared::named(engine, ONLINE_NETWORK).await?)
}

/// A missing one is no fault: a run creates it.
pub async fn check_online(engine: &Engine) -> Result<()> {
    let named = shared::named(engine, ONLINE_NETWORK).await?;
    if named.is_empty() { Ok(()) } else { judge_online(&named).map(drop) }
}

fn judge_online(named: &[Network]) -> Result<String> {
    let network = shared::only_bridge(ONLINE_NETWORK, named)?;
    if network.internal || !shared::separates_neighbours(network) {
        return Err(shared::unfit(network, "is internal or lets containers reach each other"));
    }
    Ok(network.id.clone())
}

/// What the settings ask of the model-only network.
struct Wanted<'a> {
    name: &'a str,
    subnet: Option<Ipv4Net>,
    gateway: Option<Ipv4Addr>,
}

impl<'a> Wanted<'a> {
    fn of(host: &'a Host) -> Self {
        Self { name: &host.network_name, subnet: host.network_subnet, gateway: host.network_gateway }
    }

    fn judge(&self, named: &[Network], routes: &[routes::Route]) -> Result<ModelNetwork> {
        if named.is_empty() {
            self.check_routes(routes, None)?;
        }
        let network = shared::only_bridge(self.name, named)?;
        if !network.internal {
            return Err(shared::unfit(network, "is not internal, so it would give offline tasks a way out"));
        }
        let (Some(subnet), Some(gateway)) = (network.subnet, network.gateway) else {
            return Err(shared::unfit(network, "has no IPv4 subnet"));
        };
        if let Some(wanted) = self.subnet.filter(|wanted| *wanted != subnet) {
            return Err(shared::unfit(
                network,
                &format!("has the subnet {subnet}, but LHTB_MODELONLY_SUBNET is {wanted}"),
            ));
        }
        if let Some(wanted) = self.gateway.filter(|wanted| *wanted != gateway) {
            return Err(shared::unfit(
                network,
                &format!("has the gateway {gateway}, but LHTB_MODELONLY_GATEWAY is {wanted}"),
            ));
        }
        self.check_routes(routes, Some(&shared::interface(network)))?;
        Ok(ModelNetwork { id: network.id.clone(), name: network.name.clone(), subnet, gateway })
    }

    /// Docker avoids the host's routes when it picks a subnet, but takes a given one as it is.
    fn check_routes(&self, routes: &[routes::Route], own_interface: Option<&str>) -> Result<()> {
        let Some(subnet) = self.subnet else { return Ok(()) };
        match routes.iter().find(|route| Some(route.interface.as_str()) != own_interface && route.overlaps(subnet)) {
            Some(route) => Err(Error::failed(format!(
                "the subnet {subnet} of the network {} overlaps the host's route to {} on {}",
                self.name, route.destination, route.interface
            ))
            .hint("unset LHTB_MODELONLY_SUBNET and LHTB_MODELONLY_GATEWAY, and Docker picks a free subnet")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
#[path = "tests.rs"]
mod tests;
