//! Checks that the names in a merged project lead somewhere.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;

use super::variables::has_placeholder;
use super::{DEFAULT_NETWORK, Definition, MAIN, MODEL_NETWORK, MountKind, Service, cdi, joined_service};
use crate::error::{Error, Result};

const MAX_SERVICES: usize = 64;

/// No profile is ever selected, so a service that has one does not run.
pub fn drop_inactive(definition: &mut Definition) {
    definition.services.retain(|_, service| service.profiles.is_empty());
    let active: BTreeSet<_> = definition.services.keys().cloned().collect();
    for service in definition.services.values_mut() {
        service.depends_on.retain(|name, dependency| active.contains(name) || dependency.required != Some(false));
    }
}

/// Takes what the task and the job ask for, before the overlay.
pub fn check(definition: &mut Definition) -> Result<()> {
    drop_inactive(definition);
    if !definition.services.contains_key(MAIN) {
        return Err(Error::input("`services.main` has `profiles`, so it would not run"));
    }
    if definition.services.len().max(definition.networks.len()) > MAX_SERVICES {
        return Err(Error::input(format!("there are more than {MAX_SERVICES} services or networks")));
    }
    if definition.networks.contains_key(MODEL_NETWORK) {
        return Err(Error::input(format!("`networks.{MODEL_NETWORK}` is the runner's")).hint("use another name"));
    }
    let is_plain = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let mut names = definition.services.keys().chain(definition.networks.keys()).chain(definition.volumes.keys());
    if let Some(name) = names.find(|name| !is_plain(name)) {
        return Err(Error::input(format!("{name:?} cannot name a service, network or volume"))
            .hint("start with a letter or digit, and go on with those or `_`, `.` and `-`"));
    }
    for (name, network) in &definition.networks {
        let mut subnets = network.ipam.config.iter().flat_map(|pool| &pool.subnet);
        if let Some(subnet) = subnets.find(|subnet| subnet.parse::<Ipv4Net>().is_err() && !has_placeholder(subnet)) {
            return Err(Error::input(format!("`networks.{name}.ipam` has {subnet:?}, which is no IPv4 subnet")));
        }
    }
    definition.services.iter().try_for_each(|(name, service)| match fault(definition, name, service) {
        Some((key, fault)) => Err(Error::input(format!("`services.{name}.{key}` {fault}"))),
        None => Ok(()),
    })
}

/// The first key of a service that cannot work, and why.
fn fault(definition: &Definition, name: &str, service: &Service) -> Option<(&'static str, String)> {
    let undefined = |key, name: &str| Some((key, format!("names {name:?}, which is not defined")));
    if name != MAIN && service.image.is_none() && service.build.is_none() {
        return Some(("image", "or `build` is needed".to_owned()));
    }
    if service.network_mode.is_some() && !service.networks.is_empty() {
        return Some(("network_mode", "cannot be combined with `networks`".to_owned()));
    }
    if let Some(other) = service.depends_on.keys().find(|other| !definition.services.contains_key(*other)) {
        return undefined("depends_on", other);
    }
    for (other, alias) in service.linked_services() {
        if !definition.services.contains_key(other) {
            return undefined("links", other);
        }
        if alias != other && service.network_mode.is_some() {
            return Some(("links", format!("has the alias {alias:?}, which needs a network; remove `network_mode`")));
        }
    }
    for (key, request) in service.device_requests().filter(|(_, request)| request.is_cdi()) {
        let are_names = request.device_ids.iter().all(|id| cdi::is_name(id) || has_placeholder(id));
        if request.device_ids.is_empty() || !are_names || request.count.is_some() {
            let needed = "`device_ids` such as nvidia.com/gpu=all, and no `count`";
            return Some((key, format!("has the driver cdi, which needs {needed}")));
        }
    }
    let modes = [
        ("network_mode", &service.network_mode, &["none", "bridge", "host"][..]),
        ("pid", &service.pid, &["host"]),
        ("ipc", &service.ipc, &["none", "private", "shareable", "host"]),
    ];
    for (key, mode, words) in modes {
        let Some(mode) = mode.as_deref().filter(|mode| !words.contains(mode) && !has_placeholder(mode)) else {
            continue;
        };
        match joined_service(mode) {
            Some(other) if definition.services.contains_key(other) => {}
            Some(other) => return undefined(key, other),
            None => return Some((key, format!("must be {} or service:NAME, not {mode:?}", words.join(", ")))),
        }
    }
    for (network, attachment) in &service.networks {
        if network != DEFAULT_NETWORK && !definition.networks.contains_key(network) {
            return undefined("networks", network);
        }
        if attachment.ipv4_address.as_ref().is_some_and(|it| it.parse::<Ipv4Addr>().is_err() && !has_placeholder(it)) {
            return Some(("networks", format!("has an `ipv4_address` on {network} that is none")));
        }
    }
    if let Some(server) = service.dns.iter().find(|it| it.parse::<IpAddr>().is_err() && !has_placeholder(it)) {
        return Some(("dns", format!("has {server:?}, which is no IP address")));
    }
    service.volumes.iter().find_map(|mount| match (mount.kind, &mount.source) {
        (MountKind::Volume, Some(volume)) if !definition.volumes.contains_key(volume) => undefined("volumes", volume),
        (MountKind::Bind, None) => Some(("volumes", format!("binds nothing to {}", mount.target))),
        (MountKind::Bind, Some(source))
            if mount.bind.selinux.is_some() && (source.contains(':') || mount.target.contains(':')) =>
        {
            Some(("volumes", format!("binds {source} to {}, and no path with `:` can be relabelled", mount.target)))
        }
        _ => None,
    })
}
