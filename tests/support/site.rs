//! Servers of a test's own that stand for a site's: a web server or HTTP proxy, with or without TLS, and a SOCKS proxy.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Scratch, docker, finish};

/// What a `Server` answers with.
pub const ANSWER: &str = "from-the-site";

pub struct Server {
    /// `HOST:PORT`.
    pub address: String,
    pub port: u16,
    log: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// Answers every request with `status`, and passes none on.
    pub fn http(host: &str, status: u16) -> Self {
        Self::start(host, move |client, note| answer(client, status, note))
    }

    /// Containers on a network with a way out reach it.
    pub fn http_for_containers() -> Self {
        let subnet = docker(&["network", "inspect", "--format", "{{(index .IPAM.Config 0).Subnet}}", "bridge"]);
        Self::http(&subnet.parse::<ipnet::Ipv4Net>().unwrap().hosts().next().unwrap().to_string(), 200)
    }

    /// With the certificate `name` of `make_certificate`.
    pub fn https(folder: &Scratch, name: &str, status: u16) -> Self {
        let certificate = CertificateDer::from_pem_file(folder.path(format!("{name}.pem"))).unwrap();
        let key = PrivateKeyDer::from_pem_file(folder.path(format!("{name}.key"))).unwrap();
        #[allow(deprecated, reason = "it is the provider that the program is built with")]
        let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let config = builder.with_no_client_auth().with_single_cert(vec![certificate], key);
        let config = Arc::new(config.unwrap());
        Self::start("127.0.0.1", move |client, note| {
            let connection = rustls::ServerConnection::new(config.clone()).unwrap();
            answer(rustls::StreamOwned::new(connection, client), status, note)
        })
    }

    /// Notes the name that it is asked for, and connects to `server` whatever that is.
    pub fn socks(server: &Server) -> Self {
        let server = server.address.clone();
        Self::start("127.0.0.1", move |mut client, note| {
            take(&client, 1)?;
            take_counted(&client)?;
            client.write_all(&[5, 0])?;
            take(&client, 4)?;
            note(String::from_utf8_lossy(&take_counted(&client)?).into_owned());
            take(&client, 2)?;
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
            let server = TcpStream::connect(&server)?;
            let pass = |mut from: &TcpStream, mut to: &TcpStream| {
                io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write))
            };
            std::thread::scope(|scope| {
                scope.spawn(|| pass(&client, &server));
                pass(&server, &client)
            })
        })
    }

    /// The head of each request, or each name that a SOCKS proxy was asked for.
    pub fn requests(&self) -> Vec<String> {
        self.log.lock().unwrap().clone()
    }

    pub fn was_asked(&self, text: &str) -> bool {
        self.requests().iter().any(|request| request.contains(text))
    }

    fn start(host: &str, serve: impl Fn(TcpStream, &dyn Fn(String)) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind((host, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        let server = Self { address: address.to_string(), port: address.port(), log: Arc::default() };
        let log = server.log.clone();
        let serve = Arc::new(move |client| serve(client, &|request| log.lock().unwrap().push(request)));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let serve = serve.clone();
                std::thread::spawn(move || serve(client));
            }
        });
        server
    }
}

fn answer(client: impl Read + Write, status: u16, note: &dyn Fn(String)) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while client.read_line(&mut head)? > "\r\n".len() {}
    if head.is_empty() {
        return Ok(());
    }
    let length = head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    take(&mut client, length.unwrap_or(0))?;
    note(head);
    let length = ANSWER.len();
    write!(client.get_mut(), "HTTP/1.1 {status} -\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{ANSWER}")?;
    client.get_mut().flush()
}

fn take(mut stream: impl Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

fn take_counted(stream: &TcpStream) -> io::Result<Vec<u8>> {
    take(stream, take(stream, 1)?[0].into())
}

/// Writes `NAME.pem` and `NAME.key`, as users make them. `flags` are more for `openssl req`.
pub fn make_certificate(folder: &Scratch, name: &str, flags: &str) {
    let line = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -out {name}.pem {flags}"
    );
    finish(Command::new("openssl").args(line.split_whitespace()).current_dir(folder.path(""))).exits(0);
}
