//! Containers of ours that hold the network namespaces of services. A namespace and its fence then outlast a service's
//! restarts, and are there before its first instruction.

use std::collections::{BTreeMap, BTreeSet};

use chrono::DateTime;
use futures::future::try_join_all;

use crate::compose::{Definition, Service, joined_service};
use crate::engine::{Engine, ServiceFacts};
use crate::error::{Context, Error, Result};
use crate::record::ServiceReadBack;
use crate::sandbox::{Loss, LossKind};
use crate::warden;

/// On a holder, with the name of its service.
pub const HOLDER_LABEL: &str = "lhtb-docker.holder";

/// Moves what belongs to a network namespace out of `service`, and into the holder that is returned.
pub fn split_off(service: &mut Service) -> Service {
    let sysctls = std::mem::take(&mut service.sysctls);
    let (of_network, others) = sysctls.into_iter().partition(|(name, _)| name.starts_with("net."));
    service.sysctls = others;
    Service {
        entrypoint: Some(vec![warden::PROGRAM.to_owned(), warden::HOLD.to_owned()]),
        stop_signal: Some("SIGKILL".to_owned()),
        cap_drop: vec!["ALL".to_owned()],
        cap_add: vec!["NET_ADMIN".to_owned()],
        userns_mode: service.userns_mode.clone(),
        sysctls: of_network,
        networks: std::mem::take(&mut service.networks),
        links: std::mem::take(&mut service.links),
        hostname: service.hostname.take(),
        domainname: service.domainname.take(),
        dns: std::mem::take(&mut service.dns),
        dns_search: std::mem::take(&mut service.dns_search),
        dns_opt: std::mem::take(&mut service.dns_opt),
        extra_hosts: std::mem::take(&mut service.extra_hosts),
        expose: std::mem::take(&mut service.expose),
        ports: std::mem::take(&mut service.ports),
        ..Service::default()
    }
}

/// The service whose network `service` ends up in. Cycles have been refused by now.
pub fn network_owner<'a>(definition: &'a Definition, service: &'a str) -> &'a str {
    let mode = definition.services.get(service).and_then(|it| it.network_mode.as_deref());
    mode.and_then(joined_service).map_or(service, |joined| network_owner(definition, joined))
}

/// The IDs of the holders that the recorded containers were made with, by service.
pub async fn find(
    engine: &Engine,
    definition: &Definition,
    recorded: &[ServiceReadBack],
) -> Result<BTreeMap<String, String>> {
    let mut holders = BTreeMap::new();
    for record in recorded {
        if definition.services.get(&record.service).is_none_or(|it| it.networks.is_empty()) {
            continue;
        }
        let facts = engine.service_facts(&record.container_id).await?;
        if let Some(holder) = facts.as_ref().and_then(|it| it.network_mode.strip_prefix("container:")) {
            holders.insert(record.service.clone(), holder.to_owned());
        }
    }
    Ok(holders)
}

/// The services whose holders have stopped since they were started, so that they have no network.
/// The inner error is a holder that is gone.
pub async fn cut_off(
    engine: &Engine,
    definition: &Definition,
    holders: &BTreeMap<String, String>,
    recorded: &[ServiceReadBack],
) -> Result<Result<BTreeSet<String>, Loss>> {
    let time = |text: &str| DateTime::parse_from_rfc3339(text).ok();
    let mut services = BTreeSet::new();
    for ServiceReadBack { service, container_id, .. } in recorded {
        let Some(holder) = holders.get(network_owner(definition, service)) else { continue };
        let holder = engine.container_state(holder).await?.filter(|it| !it.being_removed);
        let Some((holder, own)) = holder.zip(engine.container_state(container_id).await?) else {
            return Ok(Err(Loss { service: service.clone(), kind: LossKind::Removed }));
        };
        if !holder.running || time(&own.started_at) < time(&holder.started_at) {
            services.insert(service.clone());
        }
    }
    Ok(Ok(services))
}

/// Starts those that do not run.
pub async fn start(engine: &Engine, definition: &Definition, holders: &BTreeMap<String, String>) -> Result<()> {
    let has_fixed_address =
        |service: &str| definition.services[service].networks.values().any(|it| it.ipv4_address.is_some());
    // Those go first, or the engine could give their addresses to the others.
    for is_fixed in [true, false] {
        let mut starts = Vec::new();
        for (service, id) in holders.iter().filter(|(service, _)| has_fixed_address(service) == is_fixed) {
            starts.push(async move {
                engine
                    .start_container(id)
                    .await
                    .context(|| format!("cannot start the network of the service {service}"))
            });
        }
        try_join_all(starts).await?;
    }
    Ok(())
}

pub async fn inspect(engine: &Engine, holders: &BTreeMap<String, String>) -> Result<BTreeMap<String, ServiceFacts>> {
    let mut all = BTreeMap::new();
    for (service, id) in holders {
        let removed = || Error::failed(format!("the network of the service {service} was removed"));
        all.insert(service.clone(), engine.service_facts(id).await?.ok_or_else(removed)?);
    }
    Ok(all)
}

/// A holder never ends by itself, so whatever became of it was done from outside.
pub async fn loss(engine: &Engine, service: &str, holder: &ServiceFacts) -> Result<Option<Loss>> {
    let kind = match engine.container_state(&holder.id).await?.filter(|it| !it.being_removed) {
        Some(state) if state.running && state.started_at == holder.started_at => return Ok(None),
        Some(_) => LossKind::Stopped,
        None => LossKind::Removed,
    };
    Ok(Some(Loss { service: service.to_owned(), kind }))
}
