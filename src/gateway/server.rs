//! The small HTTP server under both the gateway and the scripted model.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::StatusCode;
use hyper::body::{Frame, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::Value;
use tokio::sync::mpsc::{self, UnboundedReceiver, unbounded_channel};
use tokio::task::{AbortHandle, JoinSet};

use crate::error::{Context, Result};
use crate::network::{Acceptor, Connection, Port};

/// Above what providers accept, even for a history full of images.
pub const MAX_REQUEST_BYTES: usize = 64 << 20;
/// Keeps one container from using up the runner's file descriptors.
pub const MAX_CONNECTIONS_PER_PEER: usize = 384;

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// Dropping it closes every connection.
pub struct Server {
    pub acceptor: Acceptor,
    _serving: JoinSet<()>,
}

impl Server {
    /// A request has its sender's address among its extensions.
    pub fn new<A>(answer: impl Fn(Request) -> A + Clone + Send + 'static) -> Self
    where
        A: Future<Output = Response> + Send + 'static,
    {
        let (acceptor, incoming) = unbounded_channel();
        Self { acceptor, _serving: JoinSet::from_iter([serve(incoming, answer)]) }
    }

    pub async fn listen(&self, address: SocketAddr) -> Result<Port> {
        Port::open(address, self.acceptor.clone()).await.context(|| format!("cannot listen on {address}"))
    }
}

async fn serve<A>(mut incoming: UnboundedReceiver<Connection>, answer: impl Fn(Request) -> A + Clone + Send + 'static)
where
    A: Future<Output = Response> + Send + 'static,
{
    let mut connections = JoinSet::new();
    let mut peers = HashMap::<IpAddr, Vec<Held>>::new();
    while let Some(Connection { stream, peer }) = incoming.recv().await {
        while connections.try_join_next().is_some() {}
        let held = peers.entry(peer).or_default();
        if !make_room(held) {
            continue;
        }
        let answer = answer.clone();
        let has_asked = Arc::new(AtomicBool::new(false));
        let asks = has_asked.clone();
        let service = service_fn(move |mut request: Request| {
            asks.store(true, Ordering::Relaxed);
            request.extensions_mut().insert(peer);
            answer(request).map(Ok::<_, Infallible>)
        });
        let task = connections.spawn(async move {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).keep_alive(false);
            if let Err(error) = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await {
                tracing::debug!(%peer, %error, "a connection ended early");
            }
        });
        held.push(Held { task, has_asked });
    }
}

/// One of a peer's connections.
struct Held {
    task: AbortHandle,
    has_asked: Arc<AtomicBool>,
}

/// The oldest connection that has said nothing gives way, so that idle ones cannot shut a request out.
fn make_room(held: &mut Vec<Held>) -> bool {
    held.retain(|connection| !connection.task.is_finished());
    if held.len() == MAX_CONNECTIONS_PER_PEER
        && let Some(silent) = held.iter().position(|connection| !connection.has_asked.load(Ordering::Relaxed))
    {
        held.remove(silent).task.abort();
    }
    held.len() < MAX_CONNECTIONS_PER_PEER
}

/// `None` when the body is too large or its sender went away.
pub async fn read_body(body: Incoming) -> Option<Bytes> {
    Some(Limited::new(body, MAX_REQUEST_BYTES).collect().await.ok()?.to_bytes())
}

/// What a request gives as its key, in OpenAI's header and in Anthropic's.
pub fn keys(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let bearer = text(AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer "));
    bearer.into_iter().chain(text("x-api-key"))
}

pub fn whole(status: StatusCode, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    response
}

pub fn streamed(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    Response::new(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync())
}

/// Feeds a response's body. If it is dropped before `finish`, the client sees the connection break.
pub struct BodySender(mpsc::Sender<Option<Bytes>>);

impl BodySender {
    /// A client that has gone shows in `closed`.
    pub async fn send(&self, chunk: Vec<u8>) {
        let _ = self.0.send(Some(chunk.into())).await;
    }

    pub async fn finish(&self) {
        let _ = self.0.send(None).await;
    }

    pub async fn closed(&self) {
        self.0.closed().await;
    }
}

pub fn fed() -> (BodySender, Response) {
    let (sender, receiver) = mpsc::channel(1);
    let frames = futures::stream::unfold(receiver, async |mut receiver| match receiver.recv().await {
        Some(chunk) => Some((Ok(Frame::data(chunk?)), receiver)),
        None => {
            // Lets the server send what it holds.
            tokio::task::yield_now().await;
            Some((Err(io::Error::other("the answer broke off")), receiver))
        }
    });
    (BodySender(sender), Response::new(StreamBody::new(frames).boxed_unsync()))
}

pub fn json(status: StatusCode, body: &Value) -> Response {
    let mut response = whole(status, body.to_string());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
