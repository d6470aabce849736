//! Connections to a server of ours, wherever they were accepted, and a port that accepts them.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinSet;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Connection {
    pub stream: Box<dyn Stream>,
    pub peer: IpAddr,
}

/// Where a server takes its connections.
pub type Acceptor = UnboundedSender<Connection>;

/// Dropping it closes the port.
pub struct Port {
    pub address: SocketAddr,
    _accepting: JoinSet<()>,
}

impl Port {
    /// Port 0 takes a free one.
    pub async fn open(address: SocketAddr, acceptor: Acceptor) -> io::Result<Self> {
        let listener = TcpListener::bind(address).await?;
        Ok(Self { address: listener.local_addr()?, _accepting: JoinSet::from_iter([accept(listener, acceptor)]) })
    }
}

async fn accept(listener: TcpListener, acceptor: Acceptor) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) if stream.set_nodelay(true).is_ok() => {
                let _ = acceptor.send(Connection { stream: Box::new(stream), peer: peer.ip() });
            }
            Ok(_) => {}
            // A shortage of descriptors passes; giving up would cut off every trial.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
