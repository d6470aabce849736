//! The Docker Engine API, in our own types. The only user of bollard.

mod archive;
mod build;
mod connect;
mod containers;
mod exec;
mod images;
mod inspect;
mod labels;
mod networks;
mod service;
mod tree;
mod unused;
mod volumes;

use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error as ApiError;

pub use archive::Archive;
pub use build::NewImage;
pub use connect::{Capacity, EngineInfo};
pub use containers::ToolContainer;
pub use exec::{Exec, ExecOutput};
pub use images::ImageFacts;
#[cfg(test)]
pub use inspect::Endpoint;
pub use inspect::{ServiceFacts, Status, describe_mount};
pub use labels::{
    JOB_DIR_LABEL, JOB_LABEL, Labelled, Labels, Object, ROLE_LABEL, SERVICE_LABEL, SHARED_LABEL, TRIAL_LABEL,
};
pub use networks::{Network, NewNetwork};
pub use service::{Limits, NewService};
pub use tree::Tree;

use crate::error::{Error, Kind, Result};

/// For calls whose answer comes only after the work: uploads, pulls, builds and removals.
const SLOW_CALL: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Engine {
    docker: Docker,
    pub info: EngineInfo,
}

impl Engine {
    fn patient(&self) -> Docker {
        self.docker.clone().with_timeout(SLOW_CALL)
    }
}

/// Sorts the engine's errors into the kinds that callers act on.
fn classify(error: ApiError) -> Error {
    let refusal = |message: String| {
        if message.contains("no space left on device") {
            Error::new(Kind::DiskFull, message).hint("free some space in Docker's data folder")
        } else if message.contains("non-overlapping IPv4 address pool") || message.contains("predefined address pools")
        {
            Error::new(Kind::PoolsExhausted, message).hint("widen `default-address-pools` in Docker's daemon.json")
        } else {
            Error::failed(message)
        }
    };
    match error {
        ApiError::DockerResponseServerError { status_code: 404, message } => Error::new(Kind::NotFound, message),
        ApiError::DockerResponseServerError { message, .. } | ApiError::DockerStreamError { error: message } => {
            refusal(message)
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
fn found<T>(outcome: Result<T, ApiError>) -> Result<Option<T>> {
    match outcome.map_err(classify) {
        Err(error) if error.kind == Kind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
