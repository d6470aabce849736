//! The `[environment]` and `[verifier.environment]` tables.

use std::time::Duration;

use serde_yaml::Value;

use super::{EnvTable, McpServer, Network};
use crate::error::Result;
use crate::syntax::{Field, Table};

const KEYS: &[&str] = &[
    "docker_image",
    "build_timeout_sec",
    "os",
    "cpus",
    "memory_mb",
    "memory",
    "gpus",
    "tpu",
    "workdir",
    "env",
    "network",
    "network_mode",
    "allowed_hosts",
    "allow_internet",
    "skills_dir",
    "mcp_servers",
    "healthcheck",
];
/// Docker cannot enforce them.
const INERT_KEYS: &[&str] = &["storage_mb", "storage", "gpu_types"];

#[derive(Clone, Debug, PartialEq)]
pub struct Environment {
    pub docker_image: Option<String>,
    pub build_timeout: Duration,
    pub cpus: Option<f64>,
    pub memory_mb: Option<u64>,
    /// Docker cannot enforce it.
    pub storage_mb: Option<u64>,
    pub gpus: u32,
    pub workdir: Option<String>,
    pub env: EnvTable,
    pub network: Network,
    pub healthcheck: Option<Healthcheck>,
    pub mcp_servers: Vec<McpServer>,
    pub skills_dir: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Healthcheck {
    pub command: String,
    pub interval: Duration,
    pub timeout: Duration,
    pub start_period: Duration,
    pub start_interval: Duration,
    pub retries: u32,
}

impl Environment {
    pub(super) fn read(parent: &Table) -> Result<Self> {
        let table = parent.table_with_inert("environment", KEYS, INERT_KEYS)?;
        if let Some(os) = table.field("os")
            && os.choice(&[("linux", false), ("windows", true)])?
        {
            return Err(os.error("is windows, and Windows containers are not supported"));
        }
        table.refuse(&["tpu"], "Docker has no TPUs")?;
        let gpus = table.get("gpus", Self::read_gpus)?.unwrap_or(0);
        if let Some(types) = table.field("gpu_types")
            && gpus > 0
        {
            types.warn("is ignored: Docker gives out whichever GPUs the host has");
        }
        let legacy = |allowed| if allowed { Network::Public } else { Network::Offline };
        let legacy = table.get("allow_internet", Field::boolean)?.map(legacy);
        let network = Network::read(&table)?.or(legacy.clone()).unwrap_or(Network::Public);
        if let Some(field) = table.field("allow_internet")
            && legacy.as_ref() != Some(&network)
        {
            field.warn("is ignored, because `network` or `network_mode` says otherwise");
        }
        Ok(Self {
            docker_image: table.get("docker_image", Field::word)?.map(|image| image.trim().to_owned()),
            build_timeout: table.get("build_timeout_sec", Field::timeout)?.unwrap_or(Duration::from_secs(600)),
            cpus: table.get("cpus", Self::read_cpus)?,
            memory_mb: size(&table, "memory", 6)?,
            storage_mb: size(&table, "storage", 0)?,
            gpus,
            workdir: table.get("workdir", absolute_path)?,
            env: table.env("env")?,
            network,
            healthcheck: table.get("healthcheck", Healthcheck::read)?,
            mcp_servers: table.list("mcp_servers", McpServer::read)?,
            skills_dir: table.get("skills_dir", Field::word)?,
        })
    }

    pub fn read_cpus(field: &Field) -> Result<f64> {
        field.within(0.01..=4096.0)
    }

    pub fn read_gpus(field: &Field) -> Result<u32> {
        field.whole(0..=1024)
    }

    /// Docker refuses less than 6 MiB.
    pub fn read_memory_mb(field: &Field) -> Result<u64> {
        field.whole(6..=MAX_MIB)
    }
}

const MAX_MIB: u64 = 1 << 30;

fn absolute_path(field: &Field) -> Result<String> {
    Some(field.text()?).filter(|path| path.starts_with('/')).ok_or_else(|| field.expected("an absolute path"))
}

/// MiB from `NAME_mb`, or from the older `NAME = "4G"`.
fn size(table: &Table, name: &str, least: u64) -> Result<Option<u64>> {
    let current = table.get(&format!("{name}_mb"), |field| field.whole(least..=MAX_MIB))?;
    let Some(field) = table.field(name) else { return Ok(current) };
    if matches!(field.value, Value::Number(_)) {
        field.warn(format!("has no unit and is ignored, as in Harbor; write `{name}_mb`"));
        return Ok(current);
    }
    let text = field.text()?.trim().to_uppercase();
    let legacy = [("G", 1024.0), ("M", 1.0), ("K", 1.0 / 1024.0)]
        .iter()
        .find_map(|(unit, mib)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * mib))
        .filter(|mib| (least as f64..=MAX_MIB as f64).contains(mib))
        .ok_or_else(|| field.expected("a size such as \"4G\" or \"512M\""))? as u64;
    if current.is_some_and(|current| current != legacy) {
        return Err(field.error(format!("disagrees with `{name}_mb`")).hint("keep one of the two"));
    }
    Ok(Some(legacy))
}

impl Healthcheck {
    pub(super) fn read(field: &Field) -> Result<Self> {
        let table = field.table(&[
            "command",
            "interval_sec",
            "timeout_sec",
            "start_period_sec",
            "start_interval_sec",
            "retries",
        ])?;
        let pause = |key, default| table.get(key, Field::pause).map(|set| set.unwrap_or(Duration::from_secs(default)));
        Ok(Self {
            command: table.require("command", Field::word)?,
            interval: pause("interval_sec", 5)?,
            timeout: table.get("timeout_sec", Field::timeout)?.unwrap_or(Duration::from_secs(30)),
            start_period: pause("start_period_sec", 0)?,
            start_interval: pause("start_interval_sec", 5)?,
            retries: table.get("retries", |field| field.whole(0..=1_000_000))?.unwrap_or(3),
        })
    }
}
