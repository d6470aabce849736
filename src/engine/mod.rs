//! The Docker Engine API, in our own types. The only user of bollard.

mod archive;
mod attachments;
mod build;
mod cli_config;
mod connect;
mod containers;
mod copy;
mod endpoint;
mod exec;
mod features;
mod images;
mod inspect;
mod labels;
mod networks;
mod proxies;
mod service;
mod ssh;
mod tool;
mod tree;
mod unused;
mod volumes;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error as ApiError;
use futures::TryFutureExt;

pub use archive::{Archive, Attributes, copy_entries};
pub use attachments::NO_NETWORK;
pub use build::{NewImage, STEP};
pub use containers::ContainerState;
pub use exec::{Exec, ExecOutput, UsersCommand};
pub use features::Features;
pub use images::ImageFacts;
#[cfg(test)]
pub use inspect::Endpoint;
pub use inspect::{ServiceFacts, Status, describe_mount, is_anonymous};
pub use labels::{
    JOB_DIR_LABEL, JOB_LABEL, Labelled, Labels, Object, ROLE_LABEL, SERVICE_LABEL, SHARED_LABEL, TRIAL_LABEL, shared_as,
};
pub use networks::{Network, NewNetwork};
pub use proxies::{Proxies, proxy_credentials};
pub use service::{Limits, NewService};
pub use tool::{NEVER_STARTED, ToolContainer};
pub use tree::Tree;
pub use unused::{FILLER, READER, RELAY};

use crate::error::{Error, Kind, Result};

/// For calls whose answer comes only after the work: uploads, pulls, builds and removals.
const SLOW_CALL: Duration = Duration::from_secs(3600);

const CONTAINERD_STORE: &str = "containerd";

/// Between the tries of a call.
const PAUSES_MS: [u64; 3] = [100, 400, 1500];

#[derive(Clone)]
pub struct Engine {
    docker: Docker,
    pub info: EngineInfo,
    pub proxies: Proxies,
    _tunnel: Option<Arc<ssh::Tunnel>>,
}

#[derive(Clone, Debug)]
pub struct EngineInfo {
    pub endpoint: String,
    pub version: String,
    pub api_version: String,
    pub kernel: String,
    pub os: String,
    pub architecture: String,
    /// Where it keeps images: `containerd`, or the name of a storage driver.
    pub store: String,
    pub is_rootless: bool,
    /// Whether it runs on this machine, as far as its address and its name tell.
    pub is_local: bool,
    pub cpus: u64,
    pub memory_bytes: u64,
    /// On its own machine.
    pub data_dir: PathBuf,
    pub features: Features,
    /// The address under which `docker login` knows its default registry.
    default_registry: String,
    /// How far its clock is ahead of ours.
    clock_lead: chrono::TimeDelta,
}

impl EngineInfo {
    pub fn uses_containerd_store(&self) -> bool {
        self.store == CONTAINERD_STORE
    }

    pub fn is_older_than(&self, major: u32, minor: u32) -> bool {
        let mut numbers =
            self.version.split(|c: char| !c.is_ascii_digit()).map_while(|number| number.parse::<u32>().ok());
        numbers.next().zip(numbers.next()).is_some_and(|version| version < (major, minor))
    }
}

impl Engine {
    /// By the engine's clock.
    fn now(&self) -> chrono::DateTime<chrono::Utc> {
        chrono::Utc::now() + self.info.clock_lead
    }

    fn patient(&self) -> Docker {
        self.docker.clone().with_timeout(SLOW_CALL)
    }
}

/// Makes a call that does no harm if it is made twice, and makes it again after a fault that may pass.
async fn call<T, F: Future<Output = Result<T, ApiError>>>(request: impl Fn() -> F) -> Result<T> {
    repeat(|| request().map_err(classify)).await
}

async fn repeat<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    for pause in PAUSES_MS {
        match attempt().await {
            Err(error) if matches!(error.kind, Kind::Failed | Kind::EngineLost) => {
                tracing::debug!(%error, "an engine call is tried again");
            }
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
    attempt().await
}

/// Sorts the engine's errors into the kinds that callers act on.
fn classify(error: ApiError) -> Error {
    let refusal = |message: String, otherwise: Kind| {
        if message.contains("no space left on device") {
            Error::new(Kind::DiskFull, message).hint("free some space in Docker's data folder")
        } else if message.contains("non-overlapping IPv4 address pool") || message.contains("predefined address pools")
        {
            Error::new(Kind::PoolsExhausted, message).hint("widen `default-address-pools` in Docker's daemon.json")
        } else {
            Error::new(otherwise, message)
        }
    };
    match error {
        ApiError::DockerResponseServerError { status_code: 404, message } => Error::new(Kind::NotFound, message),
        ApiError::DockerResponseServerError { status_code: 400, message } => refusal(message, Kind::Rejected),
        ApiError::DockerResponseServerError { message, .. } | ApiError::DockerStreamError { error: message } => {
            refusal(message, Kind::Failed)
        }
        ApiError::HyperLegacyError { .. }
        | ApiError::HyperResponseError { .. }
        | ApiError::IOError { .. }
        | ApiError::SocketNotFoundError(_)
        | ApiError::RequestTimeoutError => Error::from(error)
            .context("no connection to the Docker engine")
            .with_kind(Kind::EngineLost)
            .hint("check that Docker runs and that `docker info` works for this user"),
        other => other.into(),
    }
}

/// Turns "no such object" into `None`.
pub fn found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind == Kind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
