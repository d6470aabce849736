//! What a fence must know of a project's network namespaces.

use std::collections::BTreeMap;

use crate::compose::{Definition, MAIN, Service};
use crate::engine::ServiceFacts;
use crate::network::LocalNames;
use crate::sandbox::docker::firewall::Namespace;

/// `owners` has, by service, the container that owns its namespace.
pub fn describe(
    definition: &Definition,
    model_network: Option<&String>,
    owners: &BTreeMap<String, ServiceFacts>,
) -> Vec<Namespace> {
    let describe = |(service, owner): (&String, &ServiceFacts)| {
        let others = owner.networks.values().filter(|it| Some(&it.network_id) != model_network);
        // Given any server, the resolver forwards from inside the namespace, where the fence applies.
        let defined = &definition.services[service];
        let has_own_servers = !defined.dns.is_empty();
        Namespace {
            container: owner.id.clone(),
            is_main: service == MAIN,
            addresses: others.filter_map(|endpoint| endpoint.address).collect(),
            local_names: (!has_own_servers).then(|| local_names(defined, owner, owners)),
        }
    };
    owners.iter().map(describe).collect()
}

fn local_names(service: &Service, asker: &ServiceFacts, owners: &BTreeMap<String, ServiceFacts>) -> LocalNames {
    let mut local = LocalNames::default();
    for (network, endpoint) in owners.values().flat_map(|owner| &owner.networks) {
        // The resolver forwards the name of a container that has stopped, or is on another network.
        if let Some(address) = endpoint.address
            && asker.networks.contains_key(network)
        {
            local.addresses.insert(address);
            local.names.extend(endpoint.names.iter().cloned());
        }
    }
    for (linked, alias) in service.linked_services() {
        if local.names.contains(linked) {
            local.names.insert(alias.to_owned());
        }
    }
    local
}
