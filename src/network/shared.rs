//! Finds and creates a bridge that several runners share by its name.

use std::io::{self, ErrorKind};
use std::time::Duration;

use crate::engine::{Engine, Network, NewNetwork, shared_as};
use crate::error::{Error, Result};

const ICC_OPTION: &str = "com.docker.network.bridge.enable_icc";
const INTERFACE_OPTION: &str = "com.docker.network.bridge.name";
const LOCK_NAME: &str = "lhtb-docker.networks";
const LOCK_WAIT: Duration = Duration::from_secs(120);

pub fn new(name: &str) -> NewNetwork {
    NewNetwork {
        name: name.to_owned(),
        options: [(ICC_OPTION.to_owned(), "false".to_owned())].into(),
        labels: shared_as("true"),
        ..NewNetwork::default()
    }
}

/// The engine's own name filter also matches parts of names.
pub async fn named(engine: &Engine, name: &str) -> Result<Vec<Network>> {
    Ok(engine.networks().await?.into_iter().filter(|network| network.name == name).collect())
}

/// Creates the network unless its name is taken. Docker 20.10 would make a second one, so runners take turns.
pub async fn create_once(engine: &Engine, network: &NewNetwork, precheck: impl FnOnce() -> Result<()>) -> Result<()> {
    let _lock = tokio::time::timeout(LOCK_WAIT, lock()).await.map_err(|_| {
        Error::failed(format!("another runner keeps this one from creating the network {}", network.name))
            .hint("end any lhtb-docker process that is suspended or stuck")
    })??;
    if named(engine, &network.name).await?.is_empty() {
        precheck()?;
        engine.create_network(network).await?;
    }
    Ok(())
}

async fn lock() -> Result<impl Send> {
    loop {
        match try_lock() {
            Err(error) if [ErrorKind::AddrInUse, ErrorKind::WouldBlock].contains(&error.kind()) => {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            outcome => return Ok(outcome?),
        }
    }
}

/// An abstract socket's name is shared by all users of the host, needs no file, and dies with its holder.
#[cfg(target_os = "linux")]
fn try_lock() -> io::Result<impl Send> {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(LOCK_NAME)?)
}

#[cfg(not(target_os = "linux"))]
fn try_lock() -> io::Result<impl Send> {
    let file = std::fs::File::create(std::env::temp_dir().join(LOCK_NAME))?;
    file.try_lock()?;
    Ok(file)
}

pub fn only_bridge<'a>(name: &str, named: &'a [Network]) -> Result<&'a Network> {
    match named {
        [] => Err(Error::failed(format!("the network {name} does not exist")).hint("run `lhtb-docker prepare`")),
        [network] if network.driver == "bridge" => Ok(network),
        [network] => Err(unfit(network, &format!("has the driver {}, not bridge", network.driver))),
        several => {
            let ids: Vec<_> = several.iter().map(short_id).collect();
            Err(Error::failed(format!("{} networks are named {name}: {}", ids.len(), ids.join(", ")))
                .hint("remove all but one with `docker network rm ID`"))
        }
    }
}

pub fn unfit(network: &Network, fault: &str) -> Error {
    Error::failed(format!("the network {} {fault}", network.name))
        .hint(format!("remove it with `docker network rm {}`, then run `lhtb-docker prepare`", short_id(network)))
}

pub fn separates_neighbours(network: &Network) -> bool {
    network.options.get(ICC_OPTION).is_some_and(|value| value == "false")
}

/// The bridge's name among the host's interfaces.
pub fn interface(network: &Network) -> String {
    network.options.get(INTERFACE_OPTION).cloned().unwrap_or_else(|| format!("br-{}", short_id(network)))
}

fn short_id(network: &Network) -> &str {
    network.id.get(..12).unwrap_or(&network.id)
}
