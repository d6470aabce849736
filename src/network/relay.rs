//! The runner's end of the relay: a container of ours that listens on the model-only network in its place.
//!
//! It takes the address that the engine's machine has on that network, so containers and their fences see no difference.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::listen::{Acceptor, Connection};
use crate::engine::{Engine, RELAY, ToolContainer, shared_as};
use crate::error::{Context, Error, Result};
use crate::runtime::{Helper, Warden};
use crate::warden::{Blob, Control, Op, PULSE_SEC, Packet, RELAY_PACKET_BYTES, RELAY_WINDOW, Reply, Wire};

const RESTART_PAUSE: Duration = Duration::from_secs(1);
const PATIENCE_FOR_RESTART: Duration = Duration::from_secs(15);

/// One that dies is started again at the same address. Dropping this ends it, and so does the runner's death.
pub struct Relay {
    pub address: SocketAddrV4,
    present: watch::Receiver<Line>,
    _keeper: JoinSet<()>,
}

/// The runner's line to one container of the relay. It closes with that container.
#[derive(Clone)]
pub struct Line(UnboundedSender<oneshot::Sender<()>>);

impl Relay {
    /// Port 0 takes a free one.
    pub async fn start(
        engine: &Engine,
        warden: &Warden,
        mut address: SocketAddrV4,
        acceptor: Acceptor,
    ) -> Result<Self> {
        let (mut helper, port) = start(engine, warden, address).await.context(|| "cannot start the gateway's relay")?;
        address.set_port(port);
        let (line, mut pings) = unbounded_channel();
        let (publisher, present) = watch::channel(Line(line));
        let engine = engine.clone();
        let warden = warden.clone();
        let keep = async move {
            loop {
                let Err(error) = carry(helper, pings, &acceptor).await;
                tracing::debug!(%error, "the relay is started again");
                helper = loop {
                    match start(&engine, &warden, address).await {
                        Ok((helper, _)) => break helper,
                        Err(_) => tokio::time::sleep(RESTART_PAUSE).await,
                    }
                };
                let line;
                (line, pings) = unbounded_channel();
                publisher.send_replace(Line(line));
            }
        };
        Ok(Self { address, present, _keeper: JoinSet::from_iter([keep]) })
    }

    /// Waits for the next, if the last container has died.
    pub async fn line(&self) -> Result<Line> {
        let mut present = self.present.clone();
        let open = timeout(PATIENCE_FOR_RESTART, present.wait_for(|line| !line.0.is_closed())).await;
        open.ok().and_then(Result::ok).map(|line| line.clone()).ok_or_else(lost)
    }
}

impl Line {
    pub async fn loss(&self) -> Error {
        self.0.closed().await;
        lost()
    }

    /// Succeeds if the container still answers, and so has dropped no connection since this line was taken.
    pub async fn confirm(&self) -> Result<()> {
        let (answer, answered) = oneshot::channel();
        self.0.send(answer).map_err(|_| lost())?;
        answered.await.map_err(|_| lost())
    }
}

fn lost() -> Error {
    Error::failed("the gateway's relay has ended")
}

/// Also returns the port.
async fn start(engine: &Engine, warden: &Warden, address: SocketAddrV4) -> Result<(Helper, u16)> {
    let labels = shared_as(RELAY);
    let tool = ToolContainer { labels, on_engines_network: true, ..ToolContainer::default() };
    let mut helper = warden.start_helper(engine, Op::Relay { address: address.to_string() }, tool).await?;
    match helper.replies.next().await.context(|| "it cannot listen")? {
        Reply::Listening { port } => Ok((helper, port as u16)),
        _ => Err(lost()),
    }
}

/// The far end of one connection, as its packets arrive.
struct Far {
    data: Option<UnboundedSender<Vec<u8>>>,
    credits: Arc<Semaphore>,
}

async fn carry(
    Helper { mut stdin, mut replies, .. }: Helper,
    mut pings: UnboundedReceiver<oneshot::Sender<()>>,
    acceptor: &Acceptor,
) -> Result<std::convert::Infallible> {
    let (controls, mut to_write) = unbounded_channel::<Control>();
    let write = async {
        while let Some(control) = to_write.recv().await {
            stdin.write_all(&control.message()).await?;
            stdin.flush().await?;
        }
        Err(lost())
    };
    let read = async {
        let mut fars = HashMap::new();
        let mut carriers = JoinSet::new();
        let mut pulses = VecDeque::new();
        let mut pulse = tokio::time::interval(Duration::from_secs(PULSE_SEC));
        loop {
            let waiter = tokio::select! {
                _ = pulse.tick() => None,
                Some(waiter) = pings.recv() => Some(waiter),
                Some(number) = carriers.join_next() => {
                    fars.remove(&number?);
                    continue;
                }
                reply = replies.next() => {
                    match reply.map_err(|_| lost())? {
                        Reply::Finished => {
                            if let Some(asker) = pulses.pop_front().flatten() {
                                tell(asker);
                            }
                        }
                        Reply::Connected { connection, peer } => {
                            let (ours, servers) = tokio::io::duplex(RELAY_PACKET_BYTES);
                            let _ = acceptor.send(Connection { stream: Box::new(servers), peer: peer.parse()? });
                            let (data, received) = unbounded_channel();
                            let credits = Arc::new(Semaphore::new(RELAY_WINDOW));
                            carriers.spawn(carry_one(connection, ours, received, credits.clone(), controls.clone()));
                            fars.insert(connection, Far { data: Some(data), credits });
                        }
                        Reply::Relayed { connection, packet } => {
                            if let Some(far) = fars.get_mut(&connection) {
                                far.take(&packet);
                            }
                        }
                        _ => {}
                    }
                    continue;
                }
            };
            pulses.push_back(waiter);
            controls.send(Control::Pulse).map_err(|_| lost())?;
        }
    };
    tokio::select! { ended = write => ended, ended = read => ended }
}

fn tell(waiter: oneshot::Sender<()>) {
    let _ = waiter.send(());
}

impl Far {
    fn take(&mut self, packet: &Packet) {
        match packet {
            Packet::Data { bytes } => {
                if let Some(data) = &self.data {
                    let _ = data.send(bytes.0.clone());
                }
            }
            Packet::Taken => self.credits.add_permits(1),
            Packet::Shut => self.data = None,
        }
    }
}

/// Returns the connection's number once both directions have ended.
async fn carry_one(
    connection: u64,
    stream: DuplexStream,
    mut received: UnboundedReceiver<Vec<u8>>,
    credits: Arc<Semaphore>,
    controls: UnboundedSender<Control>,
) -> u64 {
    let (mut from_server, mut to_server) = tokio::io::split(stream);
    let say = |packet| drop(controls.send(Control::Relayed { connection, packet }));
    let inward = async {
        while let Some(bytes) = received.recv().await {
            // A server that has hung up shows in the other direction.
            let _ = to_server.write_all(&bytes).await;
            say(Packet::Taken);
        }
        let _ = to_server.shutdown().await;
    };
    let outward = async {
        let mut buffer = vec![0; RELAY_PACKET_BYTES];
        while let (Ok(credit), Ok(length @ 1..)) = (credits.acquire().await, from_server.read(&mut buffer).await) {
            credit.forget();
            say(Packet::Data { bytes: Blob(buffer[..length].to_vec()) });
        }
        say(Packet::Shut);
    };
    tokio::join!(inward, outward);
    connection
}
