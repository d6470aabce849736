//! Engine objects of a test's own, and a socket of its own between the program and the engine.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::{docker, unique};

/// Removed when the test ends.
pub struct Owned {
    kind: &'static str,
    pub id: String,
}

impl Owned {
    pub fn new(kind: &'static str, id: String) -> Self {
        Self { kind, id }
    }

    /// Its `id` is its name.
    pub fn network(flags: &[&str]) -> Self {
        let name = unique("lhtb-test");
        docker(&[&["network", "create"], flags, &[&name]].concat());
        Self::new("network", name)
    }

    pub fn container(args: &[&str]) -> Self {
        Self::new("container", docker(&[&["run", "--detach"], args].concat()))
    }

    pub fn inspect(&self, template: &str) -> String {
        docker(&[self.kind, "inspect", "--format", template, &self.id])
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let force = (self.kind != "network").then_some("--force");
        let _ = Command::new("docker").args([self.kind, "rm"]).args(force).arg(&self.id).output();
    }
}

pub fn socket() -> String {
    docker(&["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]).replace("unix://", "")
}

pub struct Proxy {
    folder: tempfile::TempDir,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    is_cut: AtomicBool,
    is_silent: AtomicBool,
    networks_to_refuse: AtomicU32,
    clients: Mutex<Vec<UnixStream>>,
}

impl Proxy {
    pub fn start() -> Self {
        let (folder, state, engine) = (tempfile::tempdir().unwrap(), Arc::<State>::default(), socket());
        let (listener, shared) = (UnixListener::bind(folder.path().join("engine.sock")).unwrap(), state.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| !shared.is_cut.load(SeqCst)) {
                let server = UnixStream::connect(&engine).unwrap();
                shared.clients.lock().unwrap().push(client.try_clone().unwrap());
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to, state) = (from.try_clone().unwrap(), to.try_clone().unwrap(), shared.clone());
                    std::thread::spawn(move || state.relay(from, to));
                }
            }
        });
        Self { folder, state }
    }

    /// For `DOCKER_HOST`.
    pub fn host(&self) -> String {
        format!("unix://{}", self.folder.path().join("engine.sock").display())
    }

    pub fn cut(&self) {
        self.state.is_cut.store(true, SeqCst);
        self.state.clients.lock().unwrap().iter().for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }

    pub fn silence(&self) {
        self.state.is_silent.store(true, SeqCst);
    }

    /// Answers so many requests for a network as an engine does whose address pools are used up.
    pub fn refuse_networks(&self, count: u32) {
        self.state.networks_to_refuse.store(count, SeqCst);
    }
}

impl State {
    fn relay(&self, mut from: UnixStream, mut to: UnixStream) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let start = String::from_utf8_lossy(&buffer[..length.min(40)]);
            let wants_network = start.starts_with("POST ") && start.contains("/networks/create");
            if wants_network && self.networks_to_refuse.fetch_update(SeqCst, SeqCst, |it| it.checked_sub(1)).is_ok() {
                let body = r#"{"message":"all predefined address pools have been fully subnetted"}"#;
                let head = format!("HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Length: {}", body.len());
                let _ = from.write_all(format!("{head}\r\n\r\n{body}").as_bytes());
                break;
            }
            if !self.is_silent.load(SeqCst) && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    }
}
