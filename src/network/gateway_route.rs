//! The route from the model-only network to the gateway. It counts only once a container has reached this very runner.

use std::net::SocketAddrV4;

use super::bridges::ModelNetwork;
use super::listen::{Acceptor, Port};
use super::relay::{Line, Relay};
use crate::config::{GatewayRoute, Host};
use crate::engine::{Engine, ToolContainer};
use crate::error::{Error, Kind, Result};
use crate::runtime::Warden;
use crate::warden::Op;

/// It is open until it is dropped.
pub struct Route {
    pub network: ModelNetwork,
    pub address: SocketAddrV4,
    /// Only our own gateway answers for this path.
    proof_path: String,
    listener: Listener,
}

enum Listener {
    Runner { _port: Port },
    Relay(Relay),
}

/// Tells whether the route has been whole since this was taken. A route without a relay always is.
#[derive(Clone, Default)]
pub struct RouteWatch(Option<Line>);

impl Route {
    /// `acceptor` is the gateway's.
    pub async fn open(
        engine: &Engine,
        warden: &Warden,
        network: ModelNetwork,
        host: &Host,
        acceptor: Acceptor,
        proof_path: &str,
    ) -> Result<Self> {
        let wanted = SocketAddrV4::new(network.gateway, host.gateway_port.unwrap_or(0));
        let proven = async |port, listener| {
            let address = SocketAddrV4::new(network.gateway, port);
            let route = Self { network: network.clone(), address, proof_path: proof_path.to_owned(), listener };
            let on_the_network = ToolContainer { network: Some(network.id.clone()), ..ToolContainer::default() };
            warden.ask(engine, route.probe(), on_the_network).await.map_err(|error| route.explain(error))?;
            Ok::<_, Error>(route)
        };
        if host.gateway_route != Some(GatewayRoute::Relay) {
            let bound = match Port::open(wanted.into(), acceptor.clone()).await {
                Ok(port) => proven(port.address.port(), Listener::Runner { _port: port }).await,
                Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {
                    return Err(cannot_listen(&network, wanted, error));
                }
                Err(error) => Err(cannot_listen(&network, wanted, error)),
            };
            // An address may bind by chance, as when our own machine's engine has chosen the same subnet.
            match bound {
                Err(error) if host.gateway_route.is_none() => tracing::debug!(%error, "the gateway needs a relay"),
                outcome => return outcome,
            }
        }
        let relay = Relay::start(engine, warden, wanted, acceptor).await?;
        proven(relay.address.port(), Listener::Relay(relay)).await
    }

    /// Succeeds in a container that reaches our gateway.
    pub fn probe(&self) -> Op {
        Op::Reach { address: self.address.to_string(), path: self.proof_path.clone() }
    }

    /// Adds what to mend, if the error is a container's answer to [`Self::probe`].
    pub fn explain(&self, error: Error) -> Error {
        if error.kind != Kind::Rejected {
            return error;
        }
        let firewall = format!(
            "let the firewall of the engine's machine accept TCP from {} to {}",
            self.network.subnet, self.address
        );
        error
            .context("a container cannot reach the model gateway")
            .hint(format!("{firewall}; LHTB_GATEWAY_PORT fixes the port"))
    }

    pub fn is_relayed(&self) -> bool {
        matches!(self.listener, Listener::Relay(_))
    }

    /// Waits for a relay that is being started again.
    pub async fn watch(&self) -> Result<RouteWatch> {
        match &self.listener {
            Listener::Runner { .. } => Ok(RouteWatch(None)),
            Listener::Relay(relay) => relay.line().await.map(Some).map(RouteWatch),
        }
    }
}

impl RouteWatch {
    pub async fn loss(&self) -> Error {
        match &self.0 {
            Some(line) => line.loss().await,
            None => std::future::pending().await,
        }
    }

    /// For after a failure, which may be the first sign of a loss.
    pub async fn confirm(&self) -> Result<()> {
        match &self.0 {
            Some(line) => line.confirm().await,
            None => Ok(()),
        }
    }
}

fn cannot_listen(network: &ModelNetwork, address: SocketAddrV4, error: std::io::Error) -> Error {
    let hint = match error.kind() {
        std::io::ErrorKind::AddrNotAvailable => {
            "unset LHTB_GATEWAY_ROUTE: a remote, rootless or Desktop engine needs the relay"
        }
        _ => "choose another LHTB_GATEWAY_PORT, or unset it to take a free port",
    };
    Error::from(error).context(format!("cannot listen on {address} in the network {}", network.name)).hint(hint)
}
