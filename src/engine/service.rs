//! Creates the containers, networks and volumes of a Compose project, key by key.

use std::collections::HashMap;
use std::path::Path;

use bollard::models as api;
use bollard::query_parameters::CreateContainerOptions;

use super::{Engine, Labels, call, classify, labels};
use crate::compose::{self, MountKind, Service, cdi};
use crate::error::{Context, Error, Result};
use crate::syntax::Vars;

/// A service whose references have been replaced by the engine's own names and IDs.
#[derive(Clone, Debug, Default)]
pub struct NewService {
    pub name: String,
    pub image_id: String,
    pub labels: Labels,
    /// Its `networks` are keyed by ID, its volumes have their engine names, and it joins namespaces by `container:ID`.
    pub service: Service,
}

/// The limits that Compose lets a service spell in two ways. Zero is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub nano_cpus: i64,
    pub memory_bytes: i64,
    pub pids: i64,
}

impl Limits {
    pub fn of(service: &Service) -> Self {
        let deploy = &service.deploy.resources.limits;
        Self {
            nano_cpus: deploy.cpus.or(service.cpus).map_or(0, |cpus| (cpus * 1e9).round() as i64),
            memory_bytes: deploy.memory.or(service.mem_limit).map_or(0, |size| size.0.max(0)),
            pids: deploy.pids.or(service.pids_limit).unwrap_or(0).max(0),
        }
    }
}

impl Engine {
    /// Returns the ID. The container is attached to all of its networks, and not started.
    pub async fn create_service(&self, new: &NewService) -> Result<String> {
        let platform = new.service.platform.clone().unwrap_or_default();
        let options = CreateContainerOptions { name: Some(new.name.clone()), platform };
        let id = self.patient().create_container(Some(options), container(new)?).await.map_err(classify)?.id;
        // Engines before 25 take one network at creation.
        for (network, settings) in endpoints(&new.service).skip(1) {
            let request = api::NetworkConnectRequest { container: id.clone(), endpoint_config: Some(settings) };
            self.docker.connect_network(&network, request).await.map_err(classify)?;
        }
        Ok(id)
    }

    /// Returns the ID.
    pub async fn create_project_network(&self, name: &str, spec: &compose::Network, ours: &Labels) -> Result<String> {
        let pool = |pool: &compose::Pool| api::IpamConfig {
            subnet: pool.subnet.clone(),
            ip_range: pool.ip_range.clone(),
            gateway: pool.gateway.clone(),
            ..Default::default()
        };
        let request = api::NetworkCreateRequest {
            name: name.to_owned(),
            driver: spec.driver.clone(),
            internal: spec.internal,
            attachable: Some(spec.attachable),
            ipam: Some(api::Ipam {
                driver: Some(spec.ipam.driver.clone().unwrap_or("default".to_owned())),
                config: Some(spec.ipam.config.iter().map(pool).collect()),
                options: None,
            }),
            options: labels::to_api(&spec.driver_opts),
            labels: both(&spec.labels, ours),
            ..Default::default()
        };
        let created = self.docker.create_network(request).await.map_err(classify);
        Ok(created.context(|| format!("cannot create the network {name}"))?.id)
    }

    pub async fn create_project_volume(&self, name: &str, spec: &compose::Volume, ours: &Labels) -> Result<()> {
        let request = api::VolumeCreateRequest {
            name: Some(name.to_owned()),
            driver: spec.driver.clone(),
            driver_opts: labels::to_api(&spec.driver_opts),
            labels: both(&spec.labels, ours),
            ..Default::default()
        };
        let created = call(|| self.docker.create_volume(request.clone())).await;
        created.map(drop).context(|| format!("cannot create the volume {name}"))
    }
}

/// Ours win, because cleaning up depends on them.
fn both(theirs: &Vars, ours: &Labels) -> Option<HashMap<String, String>> {
    Some(theirs.clone().into_iter().chain(ours.clone()).collect())
}

fn container(new: &NewService) -> Result<api::ContainerCreateBody> {
    let service = &new.service;
    let published = port_bindings(service)?;
    let mut exposed: Vec<_> = published.keys().cloned().collect();
    for entry in &service.expose {
        let (range, protocol) = entry.split_once('/').unwrap_or((entry, "tcp"));
        exposed.extend(ports(range)?.map(|port| format!("{port}/{protocol}")));
    }
    Ok(api::ContainerCreateBody {
        image: Some(new.image_id.clone()),
        entrypoint: service.entrypoint.clone(),
        cmd: service.command.clone(),
        working_dir: service.working_dir.clone(),
        user: service.user.clone(),
        env: Some(service.environment.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        labels: both(&service.labels, &new.labels),
        tty: Some(service.tty),
        open_stdin: Some(service.stdin_open),
        stop_signal: service.stop_signal.clone(),
        stop_timeout: service.stop_grace_period.map(|period| period.0 / 1_000_000_000),
        healthcheck: service.healthcheck.as_ref().map(healthcheck),
        hostname: service.hostname.clone(),
        domainname: service.domainname.clone(),
        exposed_ports: Some(exposed),
        networking_config: Some(api::NetworkingConfig { endpoints_config: Some(endpoints(service).take(1).collect()) }),
        host_config: Some(api::HostConfig { port_bindings: Some(published), ..host_config(new)? }),
        ..Default::default()
    })
}

fn host_config(new: &NewService) -> Result<api::HostConfig> {
    let service = &new.service;
    let limits = Limits::of(service);
    let reservations = &service.deploy.resources.reservations;
    let (binds, mounts): (Vec<_>, Vec<_>) = service.volumes.iter().partition(|mount| needs_older_bind(mount));
    let tmpfs = service.tmpfs.iter().map(|entry| entry.split_once(':').unwrap_or((entry, "")));
    let ulimits = service.ulimits.iter().map(|(name, limit)| api::ResourcesUlimits {
        name: Some(name.clone()),
        soft: limit.soft.or(limit.hard),
        hard: limit.hard.or(limit.soft),
    });
    let devices =
        service.devices.iter().filter(|device| !cdi::is_name(&device.source)).map(|device| api::DeviceMapping {
            path_on_host: Some(device.source.clone()),
            path_in_container: Some(device.target.clone().unwrap_or(device.source.clone())),
            cgroup_permissions: Some(device.permissions.clone().unwrap_or("rwm".to_owned())),
        });
    Ok(api::HostConfig {
        init: service.init,
        group_add: Some(service.group_add.clone()),
        restart_policy: service.restart.as_deref().map(restart_policy).transpose()?,
        network_mode: service.network_mode.clone().or(service.networks.keys().next().cloned()),
        dns: Some(service.dns.clone()),
        dns_search: Some(service.dns_search.clone()),
        dns_options: Some(service.dns_opt.clone()),
        extra_hosts: Some(service.extra_hosts.iter().map(|entry| entry.replacen('=', ":", 1)).collect()),
        binds: Some(binds.into_iter().map(older_bind).collect()),
        mounts: Some(mounts.into_iter().map(|it| mount(it, &new.labels)).collect()),
        tmpfs: Some(tmpfs.map(|(target, options)| (target.to_owned(), options.to_owned())).collect()),
        readonly_rootfs: Some(service.read_only),
        shm_size: service.shm_size.map(|size| size.0),
        nano_cpus: Some(limits.nano_cpus),
        cpu_shares: service.cpu_shares,
        cpuset_cpus: service.cpuset.clone(),
        memory: Some(limits.memory_bytes),
        memory_reservation: reservations.memory.or(service.mem_reservation).map(|size| size.0),
        memory_swap: service.memswap_limit.map(|size| size.0),
        pids_limit: Some(limits.pids).filter(|&pids| pids > 0),
        ulimits: Some(ulimits.collect()),
        device_requests: Some(device_requests(service)),
        cap_add: Some(service.cap_add.clone()),
        cap_drop: Some(service.cap_drop.clone()),
        privileged: Some(service.privileged),
        security_opt: Some(service.security_opt.clone()),
        sysctls: labels::to_api(&service.sysctls),
        devices: Some(devices.collect()),
        pid_mode: service.pid.clone(),
        ipc_mode: service.ipc.clone(),
        uts_mode: service.uts.clone(),
        userns_mode: service.userns_mode.clone(),
        runtime: service.runtime.clone(),
        log_config: service.logging.driver.clone().map(|driver| api::HostConfigLogConfig {
            typ: Some(driver),
            config: labels::to_api(&service.logging.options),
        }),
        ..Default::default()
    })
}

pub(super) fn endpoints(service: &Service) -> impl Iterator<Item = (String, api::EndpointSettings)> {
    // A service's own name is already known on its networks. The engine shows an alias to this container alone.
    let aliased = service.linked_services().filter(|(other, alias)| other != alias);
    let links = Vec::from_iter(aliased.map(|(other, alias)| format!("{other}:{alias}")));
    service.networks.iter().map(move |(id, attachment)| {
        let fixed = |address| api::EndpointIpamConfig { ipv4_address: Some(address), ..Default::default() };
        let settings = api::EndpointSettings {
            // Without it the engine looks the network up by name again when the container starts.
            network_id: Some(id.clone()),
            aliases: Some(attachment.aliases.clone()),
            links: Some(links.clone()).filter(|links| !links.is_empty()),
            ipam_config: attachment.ipv4_address.clone().map(fixed),
            ..Default::default()
        };
        (id.clone(), settings)
    })
}

fn healthcheck(check: &compose::Healthcheck) -> api::HealthConfig {
    api::HealthConfig {
        test: if check.disable { Some(vec!["NONE".to_owned()]) } else { check.test.clone() },
        interval: check.interval.map(|it| it.0),
        timeout: check.timeout.map(|it| it.0),
        retries: check.retries,
        start_period: check.start_period.map(|it| it.0),
        start_interval: check.start_interval.map(|it| it.0),
    }
}

/// Only the engine's older way to bind creates a missing folder, or relabels one that is there.
fn needs_older_bind(mount: &compose::Mount) -> bool {
    match mount.source.as_deref().filter(|_| mount.kind == MountKind::Bind) {
        Some(source) if Path::new(source).exists() => mount.bind.selinux.is_some(),
        Some(_) => mount.bind.create_host_path == Some(true),
        None => false,
    }
}

fn older_bind(mount: &compose::Mount) -> String {
    let mode = if mount.read_only { "ro" } else { "rw" };
    // The private label of `Z` would lock out the other trials that bind the same folder.
    let label = if mount.bind.selinux.is_some() { ",z" } else { "" };
    format!("{}:{}:{mode}{label}", mount.source.as_deref().unwrap_or_default(), mount.target)
}

fn mount(mount: &compose::Mount, ours: &Labels) -> api::Mount {
    let plain = api::Mount {
        source: mount.source.clone(),
        target: Some(mount.target.clone()),
        read_only: Some(mount.read_only),
        ..Default::default()
    };
    match mount.kind {
        MountKind::Bind => api::Mount { typ: Some(api::MountType::BIND), ..plain },
        MountKind::Volume => {
            let labels = if mount.source.is_none() { labels::to_api(ours) } else { None };
            let options = api::MountVolumeOptions { no_copy: Some(mount.volume.nocopy), labels, ..Default::default() };
            api::Mount { typ: Some(api::MountType::VOLUME), volume_options: Some(options), ..plain }
        }
        MountKind::Tmpfs => {
            let size_bytes = mount.tmpfs.size.map(|size| size.0);
            let options = api::MountTmpfsOptions { size_bytes, mode: mount.tmpfs.mode, options: None };
            api::Mount { typ: Some(api::MountType::TMPFS), tmpfs_options: Some(options), ..plain }
        }
    }
}

fn device_requests(service: &Service) -> Vec<api::DeviceRequest> {
    let by_driver = service.device_requests().map(|(_, request)| request).filter(|request| !request.is_cdi());
    let mut requests = Vec::from_iter(by_driver.map(device_request));
    let names = Vec::from_iter(service.cdi_devices().map(|(_, name)| name.to_owned()));
    if !names.is_empty() {
        let driver = Some(cdi::DRIVER.to_owned());
        requests.push(api::DeviceRequest { driver, device_ids: Some(names), ..Default::default() });
    }
    requests
}

fn device_request(request: &compose::DeviceRequest) -> api::DeviceRequest {
    let capabilities = if request.capabilities.is_empty() { &["gpu".to_owned()] } else { &request.capabilities[..] };
    api::DeviceRequest {
        driver: request.driver.clone(),
        count: request.count.or(request.device_ids.is_empty().then_some(-1)),
        device_ids: Some(request.device_ids.clone()),
        capabilities: Some(vec![capabilities.to_vec()]),
        options: None,
    }
}

fn restart_policy(text: &str) -> Result<api::RestartPolicy> {
    let (name, retries) = text.split_once(':').unwrap_or((text, "0"));
    match (name.parse(), retries.parse()) {
        (Ok(name), Ok(retries)) => Ok(api::RestartPolicy { name: Some(name), maximum_retry_count: Some(retries) }),
        _ => Err(Error::input(format!("`restart: {text}` is not no, always, unless-stopped or on-failure[:N]"))),
    }
}

fn port_bindings(service: &Service) -> Result<api::PortMap> {
    let mut bindings = api::PortMap::new();
    for port in &service.ports {
        let targets = ports(&port.target)?;
        // Two ranges pair up. One port with a range takes any free port of it.
        let mut paired = port.published.as_deref().filter(|_| targets.len() > 1).map(ports).transpose()?;
        for target in targets {
            let next = paired.as_mut().and_then(Iterator::next).map(|port| port.to_string());
            let binding =
                api::PortBinding { host_ip: port.host_ip.clone(), host_port: next.or(port.published.clone()) };
            let key = format!("{target}/{}", port.protocol.as_deref().unwrap_or("tcp"));
            let of_port = bindings.entry(key).or_default().get_or_insert_default();
            // Ranges may overlap, and a host's port can be taken once.
            if !of_port.contains(&binding) {
                of_port.push(binding);
            }
        }
    }
    Ok(bindings)
}

fn ports(range: &str) -> Result<std::ops::RangeInclusive<u16>> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err(Error::input(format!("`{range}` is not a port or a range of ports"))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sent(service: &str) -> serde_json::Value {
        let new = NewService { service: serde_yaml::from_str(service).unwrap(), ..NewService::default() };
        json!(container(&new).unwrap())["HostConfig"].take()
    }

    #[test]
    fn cdi_names_are_one_request_and_paths_stay_devices() {
        let sent = sent(
            "{devices: [{source: /dev/fuse}, {source: 'a.test/gpu=0:1'}],
              deploy: {resources: {reservations: {devices: [{driver: cdi, device_ids: [b.test/gpu=all]}]}}}}",
        );
        assert_eq!(
            sent["DeviceRequests"],
            json!([{"Driver": "cdi", "DeviceIDs": ["a.test/gpu=0:1", "b.test/gpu=all"]}])
        );
        assert_eq!(sent["Devices"].as_array().unwrap().len(), 1);
    }

    #[test]
    fn a_relabelled_bind_gets_the_shared_label_and_a_missing_one_is_not_created() {
        let sent = sent(
            "volumes: [{type: bind, source: /, target: /a, read_only: true, bind: {selinux: Z}},
                       {type: bind, source: /nowhere/at-all, target: /b, bind: {selinux: z}}]",
        );
        assert_eq!(sent["Binds"], json!(["/:/a:ro,z"]));
        assert_eq!(sent["Mounts"][0]["Target"], "/b");
    }

    #[test]
    fn ranges_of_ports_pair_up_and_may_overlap() {
        let sent = sent("ports: [{target: 80-81, published: 90-91}, {target: '81', published: '91'}]");
        assert_eq!(sent["PortBindings"], json!({"80/tcp": [{"HostPort": "90"}], "81/tcp": [{"HostPort": "91"}]}));
    }
}
