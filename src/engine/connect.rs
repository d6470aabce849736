//! Finds the engine that the user's Docker CLI would use, and agrees on an API version with it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::{API_DEFAULT_VERSION, Docker};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Engine, EngineInfo, call, classify};
use crate::error::{Context, Error, Result};

/// Minor API versions: Docker 20.10 speaks at most 1.41, and Docker 29 at least 1.44.
const OLDEST_API: u32 = 41;
const PREFERRED_API: u32 = 44;
const CALL_TIMEOUT_SEC: u64 = 120;

/// What the engine's machine has to offer.
pub struct Capacity {
    pub cpus: u64,
    pub memory_bytes: u64,
    pub data_dir: PathBuf,
}

impl Engine {
    pub async fn connect() -> Result<Self> {
        let (endpoint, docker) = resolve()?;
        let impatient = docker.clone().with_timeout(Duration::from_secs(15));
        let version = call(|| impatient.version()).await.context(|| format!("cannot use Docker at {endpoint}"))?;
        let release = version.version.unwrap_or_default();
        let minor =
            choose_api(version.min_api_version.as_deref(), version.api_version.as_deref()).ok_or_else(|| {
                Error::failed(format!("Docker {release} is too old")).hint("install Docker 20.10 or later")
            })?;
        // bollard 0.21 leaves the version out of the path, and each engine would answer in its own dialect.
        let docker = docker.with_request_modifier(move |mut request| {
            let mut parts = request.uri().clone().into_parts();
            parts.path_and_query = parts.path_and_query.and_then(|path| versioned(path.as_str(), minor).parse().ok());
            *request.uri_mut() = hyper::Uri::from_parts(parts).expect("only the path's prefix changed");
            request
        });
        let info = EngineInfo {
            endpoint,
            version: release,
            api_version: format!("1.{minor}"),
            kernel: version.kernel_version.unwrap_or_default(),
            os: version.os.unwrap_or_default(),
            architecture: version.arch.unwrap_or_default(),
        };
        Ok(Self { docker, info })
    }

    /// Fails if the engine does not answer.
    pub async fn ping(&self) -> Result<()> {
        let impatient = self.docker.clone().with_timeout(Duration::from_secs(15));
        call(|| impatient.ping()).await.map(drop)
    }

    pub async fn capacity(&self) -> Result<Capacity> {
        let info = call(|| self.docker.info()).await?;
        Ok(Capacity {
            cpus: info.ncpu.unwrap_or(1).unsigned_abs(),
            memory_bytes: info.mem_total.unwrap_or_default().unsigned_abs(),
            data_dir: info.docker_root_dir.unwrap_or_default().into(),
        })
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

/// `DOCKER_HOST`, then `DOCKER_CONTEXT`, then the current context, then the default socket.
fn resolve() -> Result<(String, Docker)> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let config = variable("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".docker")));
    let config = config.unwrap_or_default();
    let context = variable("DOCKER_CONTEXT")
        .or_else(|| Some(read_json(&config.join("config.json")).ok()?["currentContext"].as_str()?.to_owned()))
        .filter(|name| !name.is_empty() && name != "default");
    let (host, certificates) = match (variable("DOCKER_HOST"), context) {
        (Some(host), _) => (host, None),
        (None, Some(name)) => context_endpoint(&config, &name)?,
        (None, None) => ("unix:///var/run/docker.sock".to_owned(), None),
    };
    if host.starts_with("ssh://") {
        return Err(Error::input(format!("{host} is reached over ssh")).hint("run lhtb-docker on the engine's host"));
    }
    let docker = match certificates {
        Some(dir) => {
            let [key, cert, ca] = ["key.pem", "cert.pem", "ca.pem"].map(|file| dir.join(file));
            Docker::connect_with_ssl(&host, &key, &cert, &ca, CALL_TIMEOUT_SEC, API_DEFAULT_VERSION)
        }
        None => Docker::connect_with_host(&host),
    };
    let docker = docker.map_err(classify).context(|| format!("cannot use Docker at {host}"))?;
    Ok((host, docker))
}

fn context_endpoint(config: &Path, name: &str) -> Result<(String, Option<PathBuf>)> {
    let id = hex::encode(Sha256::digest(name));
    let meta = read_json(&config.join("contexts/meta").join(&id).join("meta.json")).ok();
    let host = meta.as_ref().and_then(|meta| meta["Endpoints"]["docker"]["Host"].as_str()).ok_or_else(|| {
        Error::input(format!("there is no Docker context named {name}")).hint("`docker context ls` lists the contexts")
    })?;
    let certificates = config.join("contexts/tls").join(id).join("docker");
    Ok((host.to_owned(), certificates.is_dir().then_some(certificates)))
}

fn read_json(path: &Path) -> Result<Value> {
    Ok(serde_json::from_slice(&fs_err::read(path)?)?)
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
