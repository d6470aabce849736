//! What the engine says about a service's container, and its log.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use bollard::models::{self as api, HealthStatusEnum};
use bollard::query_parameters::LogsOptions;
use bytes::Bytes;
use futures::{Stream, TryStreamExt};

use super::{Engine, Limits, call, classify, found};
use crate::compose::capability;
use crate::error::Result;
use crate::syntax::Vars;

#[derive(Clone, Debug, Default)]
pub struct ServiceFacts {
    pub id: String,
    pub image_id: String,
    pub status: Status,
    /// Changes at every restart.
    pub started_at: String,
    pub workdir: String,
    /// Empty if neither the image nor the service names one, and then it is root.
    pub user: String,
    pub network_mode: String,
    /// By the network's name.
    pub networks: BTreeMap<String, Endpoint>,
    /// Without the anonymous volumes that the image itself declares.
    pub mounts: BTreeSet<String>,
    /// The name and the place of each volume that it can write to, anonymous ones too.
    pub writable_volumes: Vec<(String, String)>,
    pub limits: Limits,
    pub added_capabilities: BTreeSet<String>,
    pub dropped_capabilities: BTreeSet<String>,
    pub privileged: bool,
    /// What an exec starts with.
    pub env: Vars,
    /// The soft and the hard limit, if the service or the engine sets them.
    pub open_files: Option<(u64, u64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Status {
    /// Not yet running, restarting, or waiting for its healthcheck.
    #[default]
    Starting,
    /// Without a healthcheck.
    Running,
    Healthy,
    /// With the output of the last probe.
    Unhealthy(String),
    Exited(i64),
}

#[derive(Clone, Debug, Default)]
pub struct Endpoint {
    pub network_id: String,
    pub address: Option<Ipv4Addr>,
    /// What the engine's resolver knows the container by on this network.
    pub names: Vec<String>,
}

/// Whether the engine made up this name of a volume.
pub fn is_anonymous(volume: &str) -> bool {
    volume.len() == 64 && hex::decode(volume).is_ok()
}

/// A mount in the words that both a plan and the engine's answer are put in.
pub fn describe_mount(kind: &str, source: Option<&str>, target: &str, read_only: bool) -> String {
    let clean = |path: &str| Path::new(path).components().collect::<PathBuf>().display().to_string();
    let source = source.map(|source| format!(" {}", clean(source))).unwrap_or_default();
    format!("{kind}{source} at {}{}", clean(target), if read_only { " (read-only)" } else { "" })
}

impl Engine {
    /// `None` when the container does not exist.
    pub async fn service_facts(&self, id: &str) -> Result<Option<ServiceFacts>> {
        Ok(found(call(|| self.docker.inspect_container(id, None)).await)?.map(facts))
    }

    /// Both streams as far as they have come.
    pub fn log(&self, id: &str) -> impl Stream<Item = Result<Bytes>> {
        let options = LogsOptions { stdout: true, stderr: true, ..Default::default() };
        self.docker.logs(id, Some(options)).map_ok(|chunk| chunk.into_bytes()).map_err(classify)
    }
}

fn facts(container: api::ContainerInspectResponse) -> ServiceFacts {
    let state = container.state.unwrap_or_default();
    let config = container.config.unwrap_or_default();
    let host = container.host_config.unwrap_or_default();
    let networks = container.network_settings.and_then(|settings| settings.networks).into_iter().flatten();
    let own_name = container.name.unwrap_or_default().replace('/', "");
    let endpoint = |network: &str, settings: api::EndpointSettings| {
        // The second is what a reverse lookup gives.
        let mut names = vec![own_name.clone(), format!("{own_name}.{network}")];
        names.extend(settings.aliases.into_iter().chain(settings.dns_names).flatten());
        Endpoint {
            network_id: settings.network_id.unwrap_or_default(),
            address: settings.ip_address.and_then(|address| address.parse().ok()),
            names,
        }
    };
    let capabilities = |names: &Option<Vec<String>>| names.iter().flatten().map(|name| capability(name)).collect();
    let writable = container.mounts.iter().flatten().filter(|point| point.rw != Some(false));
    let writable_volumes = writable.filter_map(|point| point.name.clone().zip(point.destination.clone())).collect();
    ServiceFacts {
        id: container.id.unwrap_or_default(),
        writable_volumes,
        image_id: container.image.unwrap_or_default(),
        started_at: state.started_at.clone().unwrap_or_default(),
        status: status(state),
        workdir: config.working_dir.filter(|dir| !dir.is_empty()).unwrap_or("/".to_owned()),
        user: config.user.unwrap_or_default(),
        network_mode: host.network_mode.clone().unwrap_or_default(),
        networks: networks.map(|(name, settings)| (name.clone(), endpoint(&name, settings))).collect(),
        mounts: mounts(container.mounts.unwrap_or_default(), &host, &config.volumes.unwrap_or_default()),
        limits: Limits {
            nano_cpus: host.nano_cpus.unwrap_or(0),
            memory_bytes: host.memory.unwrap_or(0).max(0),
            pids: host.pids_limit.unwrap_or(0).max(0),
        },
        added_capabilities: capabilities(&host.cap_add),
        dropped_capabilities: capabilities(&host.cap_drop),
        privileged: host.privileged.unwrap_or_default(),
        env: variables(config.env.as_deref()),
        open_files: open_files(&host),
    }
}

/// The engine lists them as `NAME=VALUE`.
pub(super) fn variables(entries: Option<&[String]>) -> Vars {
    let pairs = entries.unwrap_or_default().iter().filter_map(|entry| entry.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// No limit is -1 to the engine, and the highest number to the kernel.
fn open_files(host: &api::HostConfig) -> Option<(u64, u64)> {
    let limit = host.ulimits.iter().flatten().find(|limit| limit.name.as_deref() == Some("nofile"))?;
    Some((limit.soft?.cast_unsigned(), limit.hard?.cast_unsigned()))
}

fn status(state: api::ContainerState) -> Status {
    let health = state.health.unwrap_or_default();
    match (state.status.as_ref().map_or("", AsRef::as_ref), health.status) {
        ("created" | "restarting", _) | ("running" | "paused", Some(HealthStatusEnum::STARTING)) => Status::Starting,
        ("running" | "paused", Some(HealthStatusEnum::HEALTHY)) => Status::Healthy,
        ("running" | "paused", Some(HealthStatusEnum::UNHEALTHY)) => {
            Status::Unhealthy(health.log.into_iter().flatten().last().and_then(|it| it.output).unwrap_or_default())
        }
        ("running" | "paused", _) => Status::Running,
        _ => Status::Exited(state.exit_code.unwrap_or_default()),
    }
}

fn mounts(points: Vec<api::MountPoint>, host: &api::HostConfig, of_image: &[String]) -> BTreeSet<String> {
    let asked_for =
        |target: &Path| host.mounts.iter().flatten().any(|it| it.target.as_deref().map(Path::new) == Some(target));
    let describe = |point: api::MountPoint| {
        let kind = point.typ?.to_string();
        let target = point.destination?;
        let is_anonymous = point.name.as_deref().is_some_and(is_anonymous);
        let path = Path::new(&target);
        if is_anonymous && !asked_for(path) && of_image.iter().any(|it| Path::new("/").join(it) == path) {
            return None;
        }
        // Docker Desktop reports the source of a bind as its virtual machine sees it.
        let path_on_host = point.source.map(|path| path.strip_prefix("/host_mnt").map(str::to_owned).unwrap_or(path));
        let source = point.name.or(path_on_host).filter(|source| !source.is_empty() && !is_anonymous);
        Some(describe_mount(&kind, source.as_deref(), &target, point.rw == Some(false)))
    };
    let tmpfs = host.tmpfs.iter().flatten().map(|(target, _)| describe_mount("tmpfs", None, target, false));
    points.into_iter().filter_map(describe).chain(tmpfs).collect()
}
