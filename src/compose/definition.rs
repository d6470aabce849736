//! A merged Compose project, in the long form of every key that `subset.rs` accepts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize, Serializer};

use super::cdi;
use super::units::{Bytes, Nanos};
use crate::syntax::Vars;
use crate::task::MAIN_SERVICE;

/// The service that the agent works in.
pub const MAIN: &str = MAIN_SERVICE;
/// The network of a service that names none.
pub const DEFAULT_NETWORK: &str = "default";
/// The key of the model-only network in the overlays. Its name in the engine is a setting.
pub const MODEL_NETWORK: &str = "modelonly";

/// Declares structs in which any key may be absent, none may be unknown, and defaults are not written out.
macro_rules! sections {
    ($(pub struct $name:ident { $($(#[$meta:meta])* pub $field:ident: $type:ty,)* })*) => {
        $(
            #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
            #[serde(default, deny_unknown_fields)]
            pub struct $name {
                $($(#[$meta])* #[serde(skip_serializing_if = "goes_without_saying")] pub $field: $type,)*
            }
        )*
    };
}

/// Compose demands a mount's `type` and a dependency's `condition`, the only defaults that are words.
fn goes_without_saying<T: Default + PartialEq + Serialize>(value: &T) -> bool {
    *value == T::default() && !serde_yaml::to_value(value).is_ok_and(|written| written.is_string())
}

sections! {
    pub struct Definition {
        pub services: BTreeMap<String, Service>,
        pub networks: BTreeMap<String, Network>,
        pub volumes: BTreeMap<String, Volume>,
    }

    pub struct Service {
        pub image: Option<String>,
        pub build: Option<Build>,
        pub platform: Option<String>,
        pub pull_policy: Option<String>,
        pub profiles: Vec<String>,

        pub entrypoint: Option<Vec<String>>,
        pub command: Option<Vec<String>>,
        pub working_dir: Option<String>,
        pub user: Option<String>,
        pub group_add: Vec<String>,
        pub environment: Vars,
        /// Only those that were not read into `environment`, which happens in a preview alone.
        pub env_file: Vec<EnvFile>,
        pub labels: Vars,
        pub init: Option<bool>,
        pub tty: bool,
        pub stdin_open: bool,
        pub restart: Option<String>,
        pub stop_signal: Option<String>,
        pub stop_grace_period: Option<Nanos>,
        pub healthcheck: Option<Healthcheck>,
        pub depends_on: BTreeMap<String, Dependency>,
        pub logging: Logging,
        pub runtime: Option<String>,

        pub networks: BTreeMap<String, Attachment>,
        pub network_mode: Option<String>,
        /// Becomes a network alias, because trials that run at once cannot share a container's name.
        pub container_name: Option<String>,
        pub hostname: Option<String>,
        pub domainname: Option<String>,
        pub dns: Vec<String>,
        pub dns_search: Vec<String>,
        pub dns_opt: Vec<String>,
        pub extra_hosts: Vec<String>,
        /// Each is `SERVICE` or `SERVICE:ALIAS`.
        pub links: Vec<String>,
        pub expose: Vec<String>,
        #[serde(serialize_with = "write_ports")]
        pub ports: Vec<Port>,

        pub volumes: Vec<Mount>,
        pub tmpfs: Vec<String>,
        pub read_only: bool,
        pub shm_size: Option<Bytes>,

        pub cpus: Option<f64>,
        pub cpu_shares: Option<i64>,
        pub cpuset: Option<String>,
        pub mem_limit: Option<Bytes>,
        pub mem_reservation: Option<Bytes>,
        pub memswap_limit: Option<Bytes>,
        pub pids_limit: Option<i64>,
        pub ulimits: BTreeMap<String, Ulimit>,
        pub gpus: Vec<DeviceRequest>,
        pub deploy: Deploy,

        pub cap_add: Vec<String>,
        pub cap_drop: Vec<String>,
        pub privileged: bool,
        pub security_opt: Vec<String>,
        pub sysctls: Vars,
        pub devices: Vec<Device>,
        pub pid: Option<String>,
        pub ipc: Option<String>,
        pub uts: Option<String>,
        pub userns_mode: Option<String>,
    }

    pub struct Build {
        /// Absolute.
        pub context: PathBuf,
        /// Relative to the context, or absolute. `Dockerfile` when absent.
        pub dockerfile: Option<PathBuf>,
        pub args: Vars,
        pub target: Option<String>,
        /// Of its `RUN` steps.
        pub network: Option<String>,
        pub platforms: Vec<String>,
    }

    pub struct Logging {
        pub driver: Option<String>,
        pub options: Vars,
    }

    pub struct EnvFile {
        pub path: PathBuf,
        pub required: Option<bool>,
    }

    pub struct Healthcheck {
        pub test: Option<Vec<String>>,
        pub interval: Option<Nanos>,
        pub timeout: Option<Nanos>,
        pub start_period: Option<Nanos>,
        pub start_interval: Option<Nanos>,
        pub retries: Option<i64>,
        pub disable: bool,
    }

    pub struct Dependency {
        pub condition: Condition,
        pub required: Option<bool>,
    }

    pub struct Attachment {
        pub aliases: Vec<String>,
        pub ipv4_address: Option<String>,
    }

    pub struct Port {
        /// A port or a range of them, as `published` is.
        pub target: String,
        pub published: Option<String>,
        pub host_ip: Option<String>,
        pub protocol: Option<String>,
        /// These three mean nothing to a single engine.
        pub mode: Option<String>,
        pub name: Option<String>,
        pub app_protocol: Option<String>,
    }

    pub struct Mount {
        #[serde(rename = "type")]
        pub kind: MountKind,
        /// An absolute host path, or a key of the project's volumes. An anonymous volume has none.
        pub source: Option<String>,
        pub target: String,
        pub read_only: bool,
        pub bind: BindOptions,
        pub volume: VolumeOptions,
        pub tmpfs: TmpfsOptions,
    }

    pub struct BindOptions {
        pub create_host_path: Option<bool>,
        /// `z` or `Z`.
        pub selinux: Option<String>,
    }

    pub struct VolumeOptions {
        pub nocopy: bool,
    }

    pub struct TmpfsOptions {
        pub size: Option<Bytes>,
        pub mode: Option<i64>,
    }

    pub struct Ulimit {
        pub soft: Option<i64>,
        pub hard: Option<i64>,
    }

    pub struct Deploy {
        pub resources: Resources,
    }

    pub struct Resources {
        pub limits: ResourceLimits,
        pub reservations: Reservations,
    }

    pub struct ResourceLimits {
        pub cpus: Option<f64>,
        pub memory: Option<Bytes>,
        pub pids: Option<i64>,
    }

    pub struct Reservations {
        pub memory: Option<Bytes>,
        pub devices: Vec<DeviceRequest>,
    }

    pub struct DeviceRequest {
        pub driver: Option<String>,
        /// -1 asks for all.
        pub count: Option<i64>,
        pub device_ids: Vec<String>,
        pub capabilities: Vec<String>,
    }

    pub struct Device {
        /// A path on the host, or a CDI name.
        pub source: String,
        pub target: Option<String>,
        pub permissions: Option<String>,
    }

    pub struct Network {
        pub name: Option<String>,
        pub external: bool,
        pub internal: Option<bool>,
        pub attachable: bool,
        pub driver: Option<String>,
        pub driver_opts: Vars,
        pub ipam: Ipam,
        pub labels: Vars,
    }

    pub struct Ipam {
        pub driver: Option<String>,
        pub config: Vec<Pool>,
    }

    pub struct Pool {
        pub subnet: Option<String>,
        pub ip_range: Option<String>,
        pub gateway: Option<String>,
    }

    pub struct Volume {
        pub name: Option<String>,
        pub external: bool,
        pub driver: Option<String>,
        pub driver_opts: Vars,
        pub labels: Vars,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    #[default]
    #[serde(rename = "service_started")]
    Started,
    #[serde(rename = "service_healthy")]
    Healthy,
    #[serde(rename = "service_completed_successfully")]
    Completed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MountKind {
    #[default]
    Volume,
    Bind,
    Tmpfs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ImageSource<'a> {
    Name(&'a str),
    Build(&'a Build),
}

impl Definition {
    /// The names by which its services know each other.
    pub fn host_names(&self) -> impl Iterator<Item = String> {
        self.services.iter().flat_map(|(name, service)| {
            let aliases = service.networks.values().flat_map(|attachment| &attachment.aliases);
            let linked = service.linked_services().map(|(_, alias)| alias.to_owned());
            [name].into_iter().chain(&service.container_name).chain(aliases).cloned().chain(linked)
        })
    }
}

impl Service {
    /// The services whose network, process or IPC namespace this one joins.
    pub fn joined_services(&self) -> impl Iterator<Item = &str> {
        [&self.network_mode, &self.pid, &self.ipc].into_iter().filter_map(|mode| joined_service(mode.as_deref()?))
    }

    /// Each linked service, and the name by which this one knows it.
    pub fn linked_services(&self) -> impl Iterator<Item = (&str, &str)> {
        self.links.iter().map(|link| link.split_once(':').unwrap_or((link, link)))
    }

    /// The services that must be started before this one.
    pub fn prerequisites(&self) -> impl Iterator<Item = &str> {
        let linked = self.linked_services().map(|(service, _)| service);
        self.depends_on.keys().map(String::as_str).chain(self.joined_services()).chain(linked)
    }

    /// Each request for devices by their driver, with the key that holds it.
    pub fn device_requests(&self) -> impl Iterator<Item = (&'static str, &DeviceRequest)> {
        let reserved = self.deploy.resources.reservations.devices.iter();
        let reserved = reserved.map(|request| ("deploy.resources.reservations.devices", request));
        self.gpus.iter().map(|request| ("gpus", request)).chain(reserved)
    }

    /// Each CDI name, with the key that holds it.
    pub fn cdi_devices(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let listed = self.devices.iter().filter(|device| cdi::is_name(&device.source));
        let requests = self.device_requests().filter(|(_, request)| request.is_cdi());
        let requested = requests.flat_map(|(key, request)| request.device_ids.iter().map(move |id| (key, id.as_str())));
        listed.map(|device| ("devices", device.source.as_str())).chain(requested)
    }
}

impl Port {
    fn is_range(&self) -> bool {
        self.target.split_once('-').is_some_and(|(first, _)| first.parse::<u16>().is_ok())
    }

    fn short_form(&self) -> String {
        let published = self.published.as_deref().unwrap_or_default();
        let host = match self.host_ip.as_deref() {
            Some(address) if address.contains(':') => format!("[{address}]:{published}:"),
            Some(address) => format!("{address}:{published}:"),
            None if published.is_empty() => String::new(),
            None => format!("{published}:"),
        };
        format!("{host}{}/{}", self.target, self.protocol.as_deref().unwrap_or("tcp"))
    }
}

/// Compose reads a range of the container's ports only in the short form.
fn write_ports<S: Serializer>(ports: &[Port], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Form<'a> {
        Short(String),
        Long(&'a Port),
    }
    let forms =
        ports.iter().map(|port| if port.is_range() { Form::Short(port.short_form()) } else { Form::Long(port) });
    serializer.collect_seq(forms)
}

impl DeviceRequest {
    pub fn is_cdi(&self) -> bool {
        self.driver.as_deref() == Some(cdi::DRIVER)
    }
}

/// The `db` of a mode such as `service:db`.
pub fn joined_service(mode: &str) -> Option<&str> {
    mode.strip_prefix("service:")
}

/// A capability's name as the policy and the read-back compare it: `cap_net_raw` is `NET_RAW`.
pub fn capability(name: &str) -> String {
    let name = name.to_uppercase();
    name.strip_prefix("CAP_").unwrap_or(&name).to_owned()
}
