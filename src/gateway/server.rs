//! The small HTTP server under both the gateway and the scripted model.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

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
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};

use crate::error::{Context, Result};

/// Above what providers accept, even for a history full of images.
pub const MAX_REQUEST_BYTES: usize = 64 << 20;
/// Keeps one container from using up the runner's file descriptors.
pub const MAX_CONNECTIONS_PER_PEER: usize = 128;

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

/// Dropping it closes the port and every connection.
pub struct Server {
    pub address: SocketAddr,
    accepting: JoinHandle<()>,
}

impl Server {
    pub async fn start<A>(bind: SocketAddr, answer: impl Fn(Request) -> A + Clone + Send + 'static) -> Result<Self>
    where
        A: Future<Output = Response> + Send + 'static,
    {
        let listener = TcpListener::bind(bind).await.context(|| format!("cannot listen on {bind}"))?;
        Ok(Self { address: listener.local_addr()?, accepting: tokio::spawn(accept(listener, answer)) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn accept<A>(listener: TcpListener, answer: impl Fn(Request) -> A + Clone + Send + 'static)
where
    A: Future<Output = Response> + Send + 'static,
{
    let mut connections = JoinSet::new();
    let mut peers = HashMap::<IpAddr, Arc<Semaphore>>::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // A shortage of descriptors passes; giving up would cut off every trial.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let slots = peers.entry(peer.ip()).or_insert_with(|| Arc::new(Semaphore::new(MAX_CONNECTIONS_PER_PEER)));
        let (Ok(slot), Ok(())) = (slots.clone().try_acquire_owned(), stream.set_nodelay(true)) else { continue };
        let answer = answer.clone();
        let service = service_fn(move |request| answer(request).map(Ok::<_, Infallible>));
        connections.spawn(async move {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).keep_alive(false);
            if let Err(error) = http.serve_connection(TokioIo::new(stream), service).await {
                tracing::debug!(%peer, %error, "a connection ended early");
            }
            drop(slot);
        });
    }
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
    let mut response = Response::new(Full::new(body.into()).boxed_unsync());
    *response.status_mut() = status;
    response
}

pub fn streamed(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    Response::new(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync())
}

pub fn json(status: StatusCode, body: &Value) -> Response {
    let mut response = whole(status, body.to_string());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
