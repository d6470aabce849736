//! Finds the engine that the user's Docker CLI would use.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bollard::{API_DEFAULT_VERSION, Docker};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::classify;
use super::cli_config::{config_file, config_folder, variable};
use super::ssh::Tunnel;
use crate::error::{Error, Result};

const CALL_TIMEOUT_SEC: u64 = 120;

pub struct Endpoint {
    pub host: String,
    /// The folder of `ca.pem`, `cert.pem` and `key.pem`, if the engine is reached over TLS.
    certificates: Option<PathBuf>,
}

/// `DOCKER_HOST`, then `DOCKER_CONTEXT`, then the current context, then the default socket.
pub fn find() -> Result<Endpoint> {
    let config = config_folder();
    let context = variable("DOCKER_CONTEXT")
        .or_else(|| Some(read_json(&config_file()).ok()?["currentContext"].as_str()?.to_owned()))
        .filter(|name| !name.is_empty() && name != "default");
    match (variable("DOCKER_HOST"), context) {
        (Some(host), _) => {
            let uses_tls = variable("DOCKER_TLS_VERIFY").is_some() || host.starts_with("https://");
            let certificates = uses_tls.then(|| variable("DOCKER_CERT_PATH").map_or(config, PathBuf::from));
            Ok(Endpoint { host, certificates })
        }
        (None, Some(name)) => of_context(&config, &name),
        (None, None) => Ok(Endpoint { host: "unix:///var/run/docker.sock".to_owned(), certificates: None }),
    }
}

impl Endpoint {
    pub fn is_socket(&self) -> bool {
        self.host.starts_with("unix://")
    }

    /// The client works for as long as the tunnel is kept.
    pub async fn open(&self) -> Result<(Docker, Option<Arc<Tunnel>>)> {
        let host = &self.host;
        let version = API_DEFAULT_VERSION;
        let tunnel = if host.starts_with("ssh://") { Some(Tunnel::open(host).await?) } else { None };
        let docker = match (&tunnel, &self.certificates) {
            (Some(tunnel), _) => {
                Docker::connect_with_unix(&tunnel.socket().to_string_lossy(), CALL_TIMEOUT_SEC, version)
            }
            _ if self.is_socket() => Docker::connect_with_unix(host, CALL_TIMEOUT_SEC, version),
            (None, Some(folder)) => {
                let [key, cert, ca] = ["key.pem", "cert.pem", "ca.pem"].map(|file| folder.join(file));
                Docker::connect_with_ssl(host, &key, &cert, &ca, CALL_TIMEOUT_SEC, version)
            }
            (None, None) if host.starts_with("tcp://") || host.starts_with("http://") => {
                Docker::connect_with_http(host, CALL_TIMEOUT_SEC, version)
            }
            (None, None) => return Err(Error::input("its address must start with unix://, ssh:// or tcp://")),
        };
        Ok((docker.map_err(classify)?, tunnel))
    }

    /// Adds what to check, to the failure of the first call.
    pub fn explain(&self, error: Error) -> Error {
        if self.host.starts_with("ssh://") {
            error.hint("check that Docker runs there, that this user may use it, and that sshd allows forwarding")
        } else if let Some(folder) = self.certificates.as_ref()
            && !self.is_socket()
        {
            error.hint(format!("check that Docker listens there, and the certificates in {}", folder.display()))
        } else {
            error
        }
    }
}

fn of_context(config: &Path, name: &str) -> Result<Endpoint> {
    let id = hex::encode(Sha256::digest(name));
    let meta = read_json(&config.join("contexts/meta").join(&id).join("meta.json")).ok();
    let host = meta.as_ref().and_then(|meta| meta["Endpoints"]["docker"]["Host"].as_str()).ok_or_else(|| {
        Error::input(format!("there is no Docker context named {name}")).hint("`docker context ls` lists the contexts")
    })?;
    let certificates = config.join("contexts/tls").join(id).join("docker");
    Ok(Endpoint { host: host.to_owned(), certificates: certificates.is_dir().then_some(certificates) })
}

fn read_json(path: &Path) -> Result<Value> {
    Ok(serde_json::from_slice(&fs_err::read(path)?)?)
}
