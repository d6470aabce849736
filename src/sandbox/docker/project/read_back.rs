//! Compares a started container with its plan.

use std::collections::BTreeSet;

use crate::compose::{MountKind, Service, capability};
use crate::engine::{Limits, NewService, ServiceFacts, describe_mount};
use crate::error::{Error, Result};
use crate::record::ServiceReadBack;

/// Names every difference. `internal` has the IDs of the engine's internal networks, if only those are allowed.
pub fn compare(planned: &NewService, found: &ServiceFacts, internal: Option<&[String]>) -> Result<()> {
    let service = &planned.service;
    let mut differences = network_differences(service, found, internal);
    let limits = Limits::of(service);
    for (what, planned, found) in [
        ("its image", &planned.image_id as &(dyn ToString + Sync), &found.image_id as &(dyn ToString + Sync)),
        ("its CPU limit, in billionths,", &limits.nano_cpus, &found.limits.nano_cpus),
        ("its memory limit, in bytes,", &limits.memory_bytes, &found.limits.memory_bytes),
        ("its process limit", &limits.pids, &found.limits.pids),
        ("`privileged`", &service.privileged, &found.privileged),
    ] {
        let planned = planned.to_string();
        let found = found.to_string();
        if planned != found {
            differences.push(format!("{what} is {found}, not {planned}"));
        }
    }
    let capabilities = |names: &[String]| names.iter().map(|name| capability(name)).collect();
    for (what, planned, found) in [
        ("mount", mounts(service), &found.mounts),
        ("added capability", capabilities(&service.cap_add), &found.added_capabilities),
        ("dropped capability", capabilities(&service.cap_drop), &found.dropped_capabilities),
    ] {
        differences.extend(planned.difference(found).map(|it| format!("it lacks the {what} {it}")));
        differences.extend(found.difference(&planned).map(|it| format!("it has the unplanned {what} {it}")));
    }
    if differences.is_empty() {
        return Ok(());
    }
    Err(Error::failed(differences.join("; "))
        .hint("`docker info` warns of limits that the kernel lacks; otherwise, see what else changes containers here"))
}

fn network_differences(service: &Service, found: &ServiceFacts, internal: Option<&[String]>) -> Vec<String> {
    let mut differences = Vec::new();
    let mode = service.network_mode.as_ref();
    if let Some(mode) = mode.filter(|mode| **mode != found.network_mode) {
        differences.push(format!("its network mode is {}, not {mode}", found.network_mode));
    }
    // The engine lists `none`, `host` and `bridge` as networks of those names.
    for (name, endpoint) in found.networks.iter().filter(|(name, _)| Some(*name) != mode) {
        let id = &endpoint.network_id;
        if !service.networks.contains_key(id) {
            differences.push(format!("it is attached to the unplanned network {name} ({id:.12})"));
        } else if internal.is_some_and(|internal| !internal.contains(id)) {
            differences.push(format!("the task is offline, but its network {name} is not internal"));
        }
    }
    let missing = service.networks.keys().filter(|id| found.networks.values().all(|it| it.network_id != **id));
    differences.extend(missing.map(|id| format!("it is not attached to the network {id:.12}")));
    differences
}

fn mounts(service: &Service) -> BTreeSet<String> {
    let long = service.volumes.iter().map(|mount| {
        let kind = match mount.kind {
            MountKind::Volume => "volume",
            MountKind::Bind => "bind",
            MountKind::Tmpfs => "tmpfs",
        };
        describe_mount(kind, mount.source.as_deref(), &mount.target, mount.read_only)
    });
    let targets = service.tmpfs.iter().filter_map(|entry| entry.split(':').next());
    long.chain(targets.map(|target| describe_mount("tmpfs", None, target, false))).collect()
}

pub fn record(service: &str, facts: &ServiceFacts, finished: bool) -> ServiceReadBack {
    let set = |limit: i64| (limit > 0).then_some(limit.unsigned_abs());
    ServiceReadBack {
        service: service.to_owned(),
        container_id: facts.id.clone(),
        started_at: facts.started_at.clone(),
        finished,
        image_id: facts.image_id.clone(),
        image_content: None,
        networks: facts.networks.iter().map(|(name, endpoint)| (name.clone(), endpoint.network_id.clone())).collect(),
        mounts: facts.mounts.iter().cloned().collect(),
        cpus: set(facts.limits.nano_cpus).map(|nanos| nanos as f64 / 1e9),
        memory_bytes: set(facts.limits.memory_bytes),
        dropped_capabilities: facts.dropped_capabilities.iter().cloned().collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Endpoint;

    fn planned() -> NewService {
        let service =
            "{networks: {id1: {}}, cpus: 0.5, mem_limit: 1k, cap_drop: [cap_net_raw], tmpfs: ['/run:size=1m'],
            volumes: [{source: runtime, target: /opt/runtime/, read_only: true}]}";
        NewService {
            image_id: "sha256:a".into(),
            service: serde_yaml::from_str(service).unwrap(),
            ..Default::default()
        }
    }

    fn attach(facts: &mut ServiceFacts, name: &str, id: &str) {
        facts.networks.insert(name.into(), Endpoint { network_id: id.into(), ..Endpoint::default() });
    }

    fn as_planned() -> ServiceFacts {
        let mut facts = ServiceFacts {
            image_id: "sha256:a".into(),
            mounts: ["volume runtime at /opt/runtime (read-only)".into(), "tmpfs at /run".into()].into(),
            limits: Limits { nano_cpus: 500_000_000, memory_bytes: 1024, pids: 0 },
            dropped_capabilities: ["NET_RAW".into()].into(),
            ..Default::default()
        };
        attach(&mut facts, "definition", "id1");
        facts
    }

    #[test]
    fn each_difference_is_named() {
        type Change = fn(&mut ServiceFacts);
        let cases: [(Change, &str); 12] = [
            (|it| attach(it, "bridge", "id2"), "attached to the unplanned network bridge"),
            (|it| attach(it, "definition", "namesake"), "unplanned network definition (namesake)"),
            (|it| it.networks.clear(), "not attached to the network id1"),
            (|it| it.image_id = "sha256:b".into(), "its image is sha256:b, not sha256:a"),
            (|it| it.limits.nano_cpus = 0, "CPU limit"),
            (|it| it.limits.memory_bytes = 0, "memory limit, in bytes, is 0, not 1024"),
            (|it| it.limits.pids = 9, "process limit is 9"),
            (|it| it.privileged = true, "`privileged` is true"),
            (|it| it.mounts.extend(["bind /etc at /host".into()]), "unplanned mount bind /etc at /host"),
            (|it| it.mounts = ["volume runtime at /opt/runtime".into()].into(), "lacks the mount volume runtime"),
            (|it| it.dropped_capabilities.clear(), "lacks the dropped capability NET_RAW"),
            (|it| it.added_capabilities = ["NET_ADMIN".into()].into(), "unplanned added capability NET_ADMIN"),
        ];
        compare(&planned(), &as_planned(), None).unwrap();
        for (change, expected) in cases {
            let mut facts = as_planned();
            change(&mut facts);
            let error = compare(&planned(), &facts, None).unwrap_err();
            assert!(error.message.contains(expected), "{error}");
        }
    }

    #[test]
    fn an_offline_project_has_only_internal_networks() {
        compare(&planned(), &as_planned(), Some(&["id1".into()])).unwrap();
        let error = compare(&planned(), &as_planned(), Some(&[])).unwrap_err();
        assert_eq!(error.message, "the task is offline, but its network definition is not internal");
    }

    #[test]
    fn a_container_without_a_network_has_none_but_the_engines_placeholder() {
        let mut plan = NewService::default();
        plan.service.network_mode = Some("none".into());
        let mut facts = ServiceFacts { network_mode: "none".into(), ..Default::default() };
        attach(&mut facts, "none", "id0");
        compare(&plan, &facts, Some(&[])).unwrap();
        attach(&mut facts, "bridge", "id2");
        facts.network_mode = "bridge".into();
        let error = compare(&plan, &facts, None).unwrap_err().message;
        assert!(error.contains("mode is bridge, not none") && error.contains("unplanned network bridge"), "{error}");
    }
}
