//! Connects to the engine, agrees on an API version with it, and learns what kind of engine it is.

use std::time::Duration;

use bollard::models::{SystemInfo, SystemVersion};

use super::endpoint::{self, Endpoint};
use super::{CONTAINERD_STORE, Engine, EngineInfo, Features, Proxies, call};
use crate::error::{Context, Error, Result};

/// Minor API versions: Docker 20.10 speaks at most 1.41, and Docker 29 at least 1.44.
const OLDEST_API: u32 = 41;
const PREFERRED_API: u32 = 44;
const SHORT_CALL: Duration = Duration::from_secs(15);

impl Engine {
    pub async fn connect() -> Result<Self> {
        let endpoint = endpoint::find()?;
        let proxies = Proxies::of_engine(&endpoint.host)?;
        let unusable = || format!("cannot use Docker at {}", endpoint.host);
        let (docker, tunnel) = endpoint.open().await.context(unusable)?;
        let impatient = docker.clone().with_timeout(SHORT_CALL);
        let version = call(|| impatient.version()).await;
        let version = version.map_err(|error| endpoint.explain(error)).context(unusable)?;
        refuse_podman(&version, &endpoint)?;
        let minor =
            choose_api(version.min_api_version.as_deref(), version.api_version.as_deref()).ok_or_else(|| {
                let release = version.version.as_deref().unwrap_or_default();
                Error::failed(format!("Docker {release} is too old")).hint("install Docker 20.10 or later")
            })?;
        // bollard 0.21 leaves the version out of the path, and each engine would answer in its own dialect.
        let docker = docker.with_request_modifier(move |mut request| {
            let mut parts = request.uri().clone().into_parts();
            parts.path_and_query = parts.path_and_query.and_then(|path| versioned(path.as_str(), minor).parse().ok());
            *request.uri_mut() = hyper::Uri::from_parts(parts).expect("only the path's prefix changed");
            request
        });
        let system = call(|| docker.info()).await.context(unusable)?;
        Ok(Self { docker, info: describe(&endpoint, minor, version, system), proxies, _tunnel: tunnel })
    }

    /// Fails if the engine does not answer.
    pub async fn ping(&self) -> Result<()> {
        let impatient = self.docker.clone().with_timeout(SHORT_CALL);
        call(|| impatient.ping()).await.map(drop)
    }
}

fn refuse_podman(version: &SystemVersion, endpoint: &Endpoint) -> Result<()> {
    if version.components.iter().flatten().all(|component| !component.name.contains("Podman")) {
        return Ok(());
    }
    let reason = "it drops a network's `enable_icc` without an error, so its networks cannot be proved closed";
    Err(Error::input(format!("the engine at {} is Podman, which is not supported: {reason}", endpoint.host))
        .hint("use Docker 20.10 or later, which may be rootless; DOCKER_HOST chooses the engine"))
}

fn describe(endpoint: &Endpoint, api_minor: u32, version: SystemVersion, system: SystemInfo) -> EngineInfo {
    let uses_containerd = system.driver_status.iter().flatten().flatten().any(|word| word.starts_with("io.containerd"));
    let has_our_name = system.name.as_deref() == rustix::system::uname().nodename().to_str().ok();
    let its_time = system.system_time.and_then(|time| chrono::DateTime::parse_from_rfc3339(&time).ok());
    // Docker Desktop's engine runs in a virtual machine, under a name of its own.
    let is_local = endpoint.is_socket() && has_our_name;
    EngineInfo {
        endpoint: endpoint.host.clone(),
        version: version.version.unwrap_or_default(),
        api_version: format!("1.{api_minor}"),
        kernel: version.kernel_version.unwrap_or_default(),
        os: version.os.unwrap_or_default(),
        architecture: version.arch.unwrap_or_default(),
        store: if uses_containerd { CONTAINERD_STORE.to_owned() } else { system.driver.unwrap_or_default() },
        is_rootless: system.security_options.iter().flatten().any(|option| option == "name=rootless"),
        is_local,
        cpus: system.ncpu.unwrap_or(1).unsigned_abs(),
        memory_bytes: system.mem_total.unwrap_or_default().unsigned_abs(),
        data_dir: system.docker_root_dir.unwrap_or_default().into(),
        features: Features {
            runtimes: system.runtimes.unwrap_or_default().into_keys().collect(),
            has_cdi: system.cdi_spec_dirs.is_some_and(|folders| !folders.is_empty()),
        },
        default_registry: system.index_server_address.unwrap_or_default(),
        clock_lead: its_time.filter(|_| !is_local).map(|time| time.to_utc() - chrono::Utc::now()).unwrap_or_default(),
    }
}

fn versioned(path: &str, minor: u32) -> String {
    if path.starts_with("/v1.") { path.to_owned() } else { format!("/v1.{minor}{path}") }
}

fn choose_api(oldest: Option<&str>, newest: Option<&str>) -> Option<u32> {
    let minor = |version: Option<&str>| version?.strip_prefix("1.")?.parse::<u32>().ok();
    let newest = minor(newest).filter(|&newest| newest >= OLDEST_API)?;
    Some(PREFERRED_API.min(newest).max(minor(oldest).unwrap_or(OLDEST_API)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chooses_a_version_inside_the_engines_range() {
        assert_eq!(choose_api(Some("1.12"), Some("1.41")), Some(41));
        assert_eq!(choose_api(Some("1.44"), Some("1.52")), Some(44));
        assert_eq!(choose_api(Some("1.46"), Some("1.60")), Some(46));
        assert_eq!(choose_api(Some("1.12"), Some("1.40")), None);
    }

    #[test]
    fn prefixes_a_path_once() {
        assert_eq!(versioned(&versioned("/volumes?x=1", 41), 41), "/v1.41/volumes?x=1");
    }
}
