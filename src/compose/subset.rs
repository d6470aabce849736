//! The part of Compose that is accepted: each key, how its value is read and how two files' values merge.

use serde_yaml::Value;

use self::Shape::*;
use super::short;
use crate::error::Result;
use crate::syntax::Field;

pub enum Shape {
    Text,
    /// Text that is not blank.
    Word,
    Flag,
    Whole,
    Cpus,
    Size,
    Duration,
    Choice(&'static [&'static str]),
    /// Made absolute from the project's folder.
    HostPath,
    ContainerPath,
    /// A list that a later file replaces whole.
    Argv,
    /// A variable's value. Without one, it takes the value that interpolation would give it.
    Inherited,
    Section(&'static [(&'static str, Shape)]),
    /// A table whose keys are the author's to choose.
    Named(&'static Shape),
    /// A later file appends to it. An item replaces an earlier one that is equal, or has the same value at this key.
    List(&'static Shape, Option<&'static str>),
    /// The function rewrites short spellings into the long one, which has the shape.
    Short(fn(&Field) -> Result<Value>, &'static Shape),
}

const WORDS: Shape = List(&Word, None);
const WORD_OR_WORDS: Shape = Short(short::one_or_many, &WORDS);
const PAIRS: Shape = Short(short::pairs, &Named(&Text));
const VARIABLES: Shape = Short(short::pairs, &Named(&Inherited));
const COMMAND: Shape = Short(short::command, &Argv);

pub const FILE: Shape =
    Section(&[("services", Named(&SERVICE)), ("networks", Named(&NETWORK)), ("volumes", Named(&VOLUME))]);

/// Compose ignores the first, and the runner names each project itself.
pub const IGNORED_AT_TOP: [&str; 2] = ["version", "name"];

const SERVICE: Shape = Section(&[
    ("image", Word),
    ("build", Short(short::build, &BUILD)),
    ("platform", Word),
    ("pull_policy", Choice(&["missing", "if_not_present", "build", "never", "always"])),
    ("profiles", WORDS),
    ("entrypoint", COMMAND),
    ("command", COMMAND),
    ("working_dir", ContainerPath),
    ("user", Text),
    ("group_add", WORDS),
    ("environment", VARIABLES),
    ("env_file", Short(short::one_or_many, &List(&Short(short::env_file, &ENV_FILE), Some("path")))),
    ("labels", PAIRS),
    ("init", Flag),
    ("tty", Flag),
    ("stdin_open", Flag),
    ("restart", Short(short::restart, &Word)),
    ("stop_signal", Word),
    ("stop_grace_period", Duration),
    ("healthcheck", HEALTHCHECK),
    ("depends_on", Short(short::depends_on, &Named(&DEPENDENCY))),
    ("logging", Section(&[("driver", Text), ("options", Named(&Text))])),
    ("runtime", Text),
    ("networks", Short(short::networks, &Named(&Section(&[("aliases", WORDS), ("ipv4_address", Word)])))),
    ("network_mode", Word),
    ("container_name", Word),
    ("hostname", Word),
    ("domainname", Word),
    ("dns", WORD_OR_WORDS),
    ("dns_search", WORD_OR_WORDS),
    ("dns_opt", WORDS),
    ("extra_hosts", Short(short::extra_hosts, &WORDS)),
    ("links", List(&Short(short::link, &Word), None)),
    ("expose", WORDS),
    ("ports", List(&Short(short::port, &PORT), None)),
    ("volumes", List(&Short(short::mount, &MOUNT), Some("target"))),
    ("tmpfs", WORD_OR_WORDS),
    ("read_only", Flag),
    ("shm_size", Size),
    ("cpus", Cpus),
    ("cpu_shares", Whole),
    ("cpuset", Word),
    ("mem_limit", Size),
    ("mem_reservation", Size),
    ("memswap_limit", Size),
    ("pids_limit", Whole),
    ("ulimits", Named(&Short(short::ulimit, &Section(&[("soft", Whole), ("hard", Whole)])))),
    ("gpus", Short(short::gpus, &DEVICE_REQUESTS)),
    ("deploy", Section(&[("resources", RESOURCES)])),
    ("cap_add", WORDS),
    ("cap_drop", WORDS),
    ("privileged", Flag),
    ("security_opt", WORDS),
    ("sysctls", PAIRS),
    ("devices", List(&Short(short::device, &DEVICE), Some("target"))),
    ("pid", Word),
    ("ipc", Word),
    ("uts", Choice(&["host"])),
    ("userns_mode", Choice(&["host"])),
]);

const BUILD: Shape = Section(&[
    ("context", HostPath),
    ("dockerfile", Word),
    ("args", VARIABLES),
    ("target", Word),
    ("network", Choice(&["default", "bridge", "none", "host"])),
    ("platforms", WORDS),
]);

const ENV_FILE: Shape = Section(&[("path", HostPath), ("required", Flag)]);

const HEALTHCHECK: Shape = Section(&[
    ("test", Short(short::health_test, &Argv)),
    ("interval", Duration),
    ("timeout", Duration),
    ("start_period", Duration),
    ("start_interval", Duration),
    ("retries", Whole),
    ("disable", Flag),
]);

const DEPENDENCY: Shape = Section(&[
    ("condition", Choice(&["service_started", "service_healthy", "service_completed_successfully"])),
    ("required", Flag),
]);

const PORT: Shape = Section(&[
    ("target", Word),
    ("published", Text),
    ("host_ip", Text),
    ("protocol", Choice(&["tcp", "udp", "sctp"])),
    ("mode", Choice(&["ingress", "host"])),
    ("name", Text),
    ("app_protocol", Text),
]);

const MOUNT: Shape = Section(&[
    ("type", Choice(&["volume", "bind", "tmpfs"])),
    ("source", Word),
    ("target", ContainerPath),
    ("read_only", Flag),
    ("bind", Section(&[("create_host_path", Flag), ("selinux", Short(short::selinux, &Word))])),
    ("volume", Section(&[("nocopy", Flag)])),
    ("tmpfs", Section(&[("size", Size), ("mode", Whole)])),
]);

const RESOURCES: Shape = Section(&[
    ("limits", Section(&[("cpus", Cpus), ("memory", Size), ("pids", Whole)])),
    ("reservations", Section(&[("memory", Size), ("devices", DEVICE_REQUESTS)])),
]);

const DEVICE_REQUESTS: Shape = List(
    &Section(&[
        ("driver", Word),
        ("count", Short(short::count, &Whole)),
        ("device_ids", WORDS),
        ("capabilities", WORDS),
    ]),
    None,
);

const DEVICE: Shape = Section(&[("source", Word), ("target", ContainerPath), ("permissions", Word)]);

const NETWORK: Shape = Section(&[
    ("name", Word),
    ("external", Flag),
    ("internal", Flag),
    ("attachable", Flag),
    ("driver", Word),
    ("driver_opts", Named(&Text)),
    ("ipam", Section(&[("driver", Word), ("config", List(&POOL, Some("subnet")))])),
    ("labels", PAIRS),
]);

const POOL: Shape = Section(&[("subnet", Word), ("ip_range", Word), ("gateway", Word)]);

const VOLUME: Shape =
    Section(&[("name", Word), ("external", Flag), ("driver", Word), ("driver_opts", Named(&Text)), ("labels", PAIRS)]);

impl Shape {
    /// The shape of the value at `key` of a table of this shape.
    pub fn at(&self, key: &str) -> Option<&'static Shape> {
        match self {
            Section(keys) => keys.iter().find(|(name, _)| *name == key).map(|(_, shape)| shape),
            Named(shape) => Some(shape),
            _ => None,
        }
    }
}
