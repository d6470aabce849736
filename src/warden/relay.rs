//! Listens where the runner cannot, and carries each connection over the warden's own stream. It reads none of them.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::link::{self, Event, Link};
use crate::protocol::{Blob, Control, Packet, RELAY_PACKET_BYTES, RELAY_WINDOW, Reply, SILENCE_SEC};

/// Each takes two threads. The gateway has a lower limit of its own, but a container can ignore its refusal.
const MAX_CONNECTIONS_PER_PEER: usize = 512;

struct Connection {
    peer: IpAddr,
    /// `None` is the end.
    to_client: Sender<Option<Vec<u8>>>,
    /// One for each packet that may still be sent to the runner.
    credits: Sender<()>,
}

type Connections = Arc<Mutex<HashMap<u64, Connection>>>;

pub fn serve(address: &str, link: &Link) -> io::Result<()> {
    let listener = TcpListener::bind(address)?;
    let connections = Connections::default();
    link::send(&Reply::Listening { port: listener.local_addr()?.port().into() });
    let of_listener = connections.clone();
    thread::spawn(move || {
        for number in 0.. {
            // A shortage of descriptors or threads passes.
            if accept(&listener, number, &of_listener).is_err() {
                thread::sleep(Duration::from_millis(100));
            }
        }
    });
    while let Ok(Event::Control(control)) = link.events.recv_timeout(Duration::from_secs(SILENCE_SEC)) {
        let Control::Relayed { connection, packet } = control else {
            link::send(&Reply::Finished);
            continue;
        };
        if let Some(Connection { to_client, credits, .. }) = connections.lock().unwrap().get(&connection) {
            // That direction may have ended already.
            let _ = match packet {
                Packet::Data { bytes } => to_client.send(Some(bytes.0)).ok(),
                Packet::Shut => to_client.send(None).ok(),
                Packet::Taken => credits.send(()).ok(),
            };
        }
    }
    Ok(())
}

fn accept(listener: &TcpListener, number: u64, connections: &Connections) -> io::Result<()> {
    let (client, peer) = listener.accept().map(|(client, address)| (client, address.ip()))?;
    if connections.lock().unwrap().values().filter(|it| it.peer == peer).count() >= MAX_CONNECTIONS_PER_PEER {
        return Ok(());
    }
    client.set_nodelay(true)?;
    let connections = connections.clone();
    let carry = move || {
        let (to_client, from_runner) = channel();
        let (credits, granted) = channel();
        for _ in 0..RELAY_WINDOW {
            let _ = credits.send(());
        }
        connections.lock().unwrap().insert(number, Connection { peer, to_client, credits });
        link::send(&Reply::Connected { connection: number, peer: peer.to_string() });
        let client = &client;
        let say = |packet| link::send(&Reply::Relayed { connection: number, packet });
        thread::scope(|scope| {
            if thread::Builder::new().spawn_scoped(scope, move || pass_down(client, &from_runner, say)).is_ok() {
                pass_up(client, &granted, say);
            }
            say(Packet::Shut);
        });
        connections.lock().unwrap().remove(&number);
    };
    thread::Builder::new().spawn(carry).map(drop)
}

fn pass_up(mut client: &TcpStream, granted: &Receiver<()>, say: impl Fn(Packet)) {
    let mut buffer = vec![0; RELAY_PACKET_BYTES];
    while let (Ok(()), Ok(length @ 1..)) = (granted.recv(), client.read(&mut buffer)) {
        say(Packet::Data { bytes: Blob(buffer[..length].to_vec()) });
    }
}

fn pass_down(mut client: &TcpStream, from_runner: &Receiver<Option<Vec<u8>>>, say: impl Fn(Packet)) {
    while let Ok(Some(bytes)) = from_runner.recv() {
        // A client that has gone shows in the other direction.
        let _ = client.write_all(&bytes);
        say(Packet::Taken);
    }
    let _ = client.shutdown(Shutdown::Write);
}
