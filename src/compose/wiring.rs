//! Fits the overlay to the project: who is on which network, and what a fenced service goes without.

use std::collections::BTreeSet;

use super::{Attachment, DEFAULT_NETWORK, Definition, MAIN, MODEL_NETWORK, Request, Service, capability};
use crate::error::{Error, Result};

/// Given any server, Docker's resolver forwards from inside the container, where the fence applies, and not from
/// the host. Nothing listens at this one.
pub const NO_DNS: &str = "127.0.0.1";

/// `asked` is the project before the overlay.
pub fn connect(
    definition: &mut Definition,
    asked: &Definition,
    request: &Request,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let offline = request.is_offline();
    for (name, service) in &mut definition.services {
        if !request.has_offline_phase() && service.network_mode.as_deref() == Some("bridge") {
            service.network_mode = None;
            warnings.push(format!("`services.{name}.network_mode` is bridge, for which `default` stands in"));
        }
        if name != MAIN && service.network_mode.is_none() && service.networks.is_empty() {
            service.networks.insert(DEFAULT_NETWORK.to_owned(), Attachment::default());
        }
    }
    let sidecar_on_default = definition
        .services
        .iter()
        .any(|(name, service)| name != MAIN && service.networks.contains_key(DEFAULT_NETWORK));
    let main = definition.services.entry(MAIN.to_owned()).or_default();
    connect_main(main, &asked.services[MAIN], sidecar_on_default, request)?;

    for service in definition.services.values_mut() {
        // Raw sockets send frames past the fence.
        if request.has_offline_phase() && !service.cap_drop.iter().any(|name| capability(name) == "NET_RAW") {
            service.cap_drop.push("NET_RAW".to_owned());
        }
        let only_model = service.networks.keys().all(|name| name == MODEL_NETWORK);
        if (offline || only_model) && service.network_mode.is_none() && service.dns.is_empty() {
            service.dns.push(NO_DNS.to_owned());
        }
    }

    let networks: BTreeSet<_> = definition.services.values().flat_map(|service| service.networks.keys()).collect();
    let volumes: BTreeSet<_> =
        definition.services.values().flat_map(|it| &it.volumes).flat_map(|it| &it.source).collect();
    definition.volumes.retain(|name, _| volumes.contains(name));
    definition.networks.retain(|name, _| networks.contains(name));
    for name in networks.into_iter().filter(|name| *name != MODEL_NETWORK) {
        let network = definition.networks.entry(name.clone()).or_default();
        // An explicit `internal: false` stays, for the policy to refuse.
        network.internal = asked.networks.get(name).and_then(|asked| asked.internal).or(offline.then_some(true));
    }
    Ok(())
}

fn connect_main(main: &mut Service, asked: &Service, sidecar_on_default: bool, request: &Request) -> Result<()> {
    if main.network_mode.is_some() || !asked.networks.is_empty() {
        main.networks.retain(|name, _| name == MODEL_NETWORK || asked.networks.contains_key(name));
    } else if sidecar_on_default {
        main.networks.entry(DEFAULT_NETWORK.to_owned()).or_default();
    }
    if !request.uses_gateway() {
        main.networks.remove(MODEL_NETWORK);
    }
    match main.network_mode.as_deref() {
        None | Some("none") => main.network_mode = main.networks.is_empty().then(|| "none".to_owned()),
        // The policy has the better words for these.
        Some("host" | "bridge") if request.has_offline_phase() => main.networks.clear(),
        Some(mode) if request.uses_gateway() => {
            return Err(Error::input(format!(
                "`services.main.network_mode` is {mode}, so the agent cannot join the model-only network"
            ))
            .hint("remove it; a sidecar can share the agent's network with `network_mode: service:main`"));
        }
        Some(_) => {}
    }
    Ok(())
}
