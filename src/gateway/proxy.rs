//! The HTTP proxy of containers that have an allowlist. Their fence leaves them no other way out, and no DNS.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::header::{CONNECTION, HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::allowlist::{allows_address, allows_name};
use super::server::{self, Request, Response};
use crate::error::{Error, Kind, Result};
use crate::record::{Hosts, Requests};
use crate::task::AllowedHost;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const MAX_NAME_CHARS: usize = 253;
/// So many run, and as many again wait. That leaves a third of a container's connections for the model.
const MAX_TRANSFERS: usize = server::MAX_CONNECTIONS_PER_PEER / 3;

pub type HostLog = Arc<Mutex<Hosts>>;

/// A container is known by its address, which it lacks the capabilities to change or to forge.
#[derive(Default)]
pub struct Proxy {
    clients: Mutex<HashMap<IpAddr, Arc<Client>>>,
}

struct Client {
    hosts: Vec<AllowedHost>,
    log: HostLog,
    slots: Arc<Semaphore>,
    queue: Semaphore,
    end: CancellationToken,
}

/// Dropping it refuses the container again, and cuts its connections.
pub struct Permit {
    proxy: Arc<Proxy>,
    address: IpAddr,
    client: Arc<Client>,
}

impl Proxy {
    pub fn permit(self: &Arc<Self>, address: IpAddr, hosts: &[AllowedHost], log: HostLog) -> Permit {
        let slots = Arc::new(Semaphore::new(MAX_TRANSFERS));
        let queue = Semaphore::new(MAX_TRANSFERS);
        let client = Arc::new(Client { hosts: hosts.to_vec(), log, slots, queue, end: CancellationToken::new() });
        self.clients.lock().unwrap().insert(address, client.clone());
        Permit { proxy: self.clone(), address, client }
    }

    pub(super) async fn answer(&self, request: Request) -> Response {
        let client = request.extensions().get().and_then(|peer| self.clients.lock().unwrap().get(peer).cloned());
        let answered = match client {
            Some(client) => client.serve(request).await,
            None => Err(Error::rejected("this container has no allowlist now")),
        };
        answered.unwrap_or_else(|error| {
            let status = if error.kind == Kind::Rejected { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
            server::whole(status, format!("lhtb-docker's proxy: {error}\n"))
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.client.end.cancel();
        let mut clients = self.proxy.clients.lock().unwrap();
        // The address may be another container's by now.
        if clients.get(&self.address).is_some_and(|present| Arc::ptr_eq(present, &self.client)) {
            clients.remove(&self.address);
        }
    }
}

impl Client {
    async fn serve(&self, request: Request) -> Result<Response> {
        let waiting = self.queue.try_acquire().map_err(|_| Error::failed("too many transfers are under way"))?;
        let uri = request.uri();
        let is_tunnel = request.method() == Method::CONNECT;
        if !is_tunnel && uri.scheme_str() != Some("http") {
            return Err(Error::rejected("any other protocol than plain HTTP needs CONNECT"));
        }
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        let addresses = self.allowed_addresses(&host, uri.port_u16().unwrap_or(80)).await;
        let is_refused = addresses.as_ref().is_err_and(|error| error.kind == Kind::Rejected);
        let counts = Requests { allowed: (!is_refused).into(), refused: is_refused.into() };
        self.log.lock().unwrap().add(&format!("{host:.MAX_NAME_CHARS$}"), counts);

        let addresses = addresses?;
        let slot = self.slots.clone().acquire_owned().await?;
        drop(waiting);
        let server = connect(&addresses).await?;
        if is_tunnel { Ok(self.tunnel(request, server, slot)) } else { self.pass_on(request, server, slot).await }
    }

    /// A name that is not allowed is not even looked up, because a query can carry data out.
    async fn allowed_addresses(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>> {
        let (mut addresses, is_named) = match host.parse::<IpAddr>() {
            Ok(address) => (vec![SocketAddr::new(address, port)], false),
            Err(_) if allows_name(&self.hosts, host) => (tokio::net::lookup_host((host, port)).await?.collect(), true),
            Err(_) => (Vec::new(), false),
        };
        addresses.retain(|address| allows_address(&self.hosts, address.ip(), is_named));
        match (addresses.is_empty(), is_named) {
            (false, _) => Ok(addresses),
            (true, true) => {
                Err(Error::rejected(format!("{host} has a private address, which is not among the allowed hosts")))
            }
            (true, false) => Err(Error::rejected(format!("{host} is not among the allowed hosts"))),
        }
    }

    fn tunnel(&self, request: Request, mut server: TcpStream, slot: OwnedSemaphorePermit) -> Response {
        self.while_permitted(slot, async move {
            let mut client = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
            tokio::io::copy_bidirectional(&mut client, &mut server).await.ok()
        });
        server::whole(StatusCode::OK, "")
    }

    /// A redirect goes back to the client, which must ask again.
    async fn pass_on(&self, mut request: Request, server: TcpStream, slot: OwnedSemaphorePermit) -> Result<Response> {
        // One server may serve many sites, and would choose by a `Host` that the client gave.
        let site =
            request.uri().authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default().parse()?;
        *request.uri_mut() = request.uri().path_and_query().map_or("/", |path| path.as_str()).parse()?;
        let headers = request.headers_mut();
        headers.insert(HOST, site);
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        headers.remove(PROXY_AUTHORIZATION);
        headers.remove("proxy-connection");

        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(server)).await?;
        self.while_permitted(slot, connection);
        Ok(sender.send_request(request).await?.map(|body| body.map_err(std::io::Error::other).boxed_unsync()))
    }

    fn while_permitted(&self, slot: OwnedSemaphorePermit, work: impl Future<Output: Send> + Send + 'static) {
        let work = self.end.clone().run_until_cancelled_owned(work);
        tokio::spawn(async move {
            work.await;
            drop(slot);
        });
    }
}

/// To the very addresses that were judged: a second lookup could give others.
async fn connect(addresses: &[SocketAddr]) -> Result<TcpStream> {
    let mut failure = Error::failed("it has no address");
    for address in addresses {
        match tokio::time::timeout(CONNECT_LIMIT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => failure = error.into(),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure.context("cannot connect"))
}
