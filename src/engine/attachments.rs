//! Changes the networks of a container that exists.

use bollard::models::{NetworkConnectRequest, NetworkDisconnectRequest};

use super::service::endpoints;
use super::{Engine, classify};
use crate::compose::Service;
use crate::error::{Context, Result};

/// The engine's network that gives a container only loopback.
pub const NO_NETWORK: &str = "none";

impl Engine {
    /// `network` is an ID. The container gets the aliases and the address that `service` has there.
    pub async fn connect_network(&self, container: &str, network: &str, service: &Service) -> Result<()> {
        let endpoint_config = endpoints(service).find(|(id, _)| id == network).map(|(_, settings)| settings);
        let request = NetworkConnectRequest { container: container.to_owned(), endpoint_config };
        let attached = self.docker.connect_network(network, request).await.map_err(classify);
        attached.context(|| format!("cannot attach it to the network {network:.12}"))
    }

    pub async fn disconnect_network(&self, container: &str, network: &str) -> Result<()> {
        let request = NetworkDisconnectRequest { container: container.to_owned(), force: None };
        let detached = self.docker.disconnect_network(network, request).await.map_err(classify);
        detached.context(|| format!("cannot detach it from the network {network}"))
    }
}
