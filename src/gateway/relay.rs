//! The way of one request: vet it, forward it, and watch the response stream back.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderMap};
use hyper::{Method, StatusCode};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::exchange::Exchange;
use super::failure::Failure;
use super::pass::{Grant, Passes};
use super::redact::{Redactor, echoes};
use super::responses::Responses;
use super::scripted::MARK_HEADER;
use super::server::{self, MAX_REQUEST_BYTES, Request, Response, Server};
use super::upstream::{Provider, Upstream};
use super::wire::{AnswerReader, Denial, WireFormat};
use crate::error::{Context, Result};
use crate::record::Refusal;

/// Serves until it is dropped.
pub struct Gateway {
    server: Server,
    pub passes: Arc<Passes>,
}

impl Gateway {
    /// Port 0 takes a free port.
    pub async fn start(bind: SocketAddr, upstream: Upstream) -> Result<Self> {
        let passes = Arc::new(Passes::default());
        let relay = Arc::new(Relay { provider: upstream.provider()?, passes: passes.clone() });
        let server = Server::start(bind, move |request| relay.clone().answer(request));
        Ok(Self { server: server.await.context(|| "cannot start the model gateway")?, passes })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }
}

struct Relay {
    provider: Provider,
    passes: Arc<Passes>,
}

impl Relay {
    async fn answer(self: Arc<Self>, request: Request) -> Response {
        if request.method() == Method::GET && request.uri() == "/health" {
            return server::json(StatusCode::OK, &json!({"ok": true}));
        }
        let Some(grant) = server::bearer(request.headers()).and_then(|token| self.passes.find(token)) else {
            return refuse(&Responses, "the token is unknown, or its wake has ended");
        };
        let outcome = grant.while_valid(self.forward(&grant, request)).await;
        outcome.unwrap_or_else(|| Err(Refusal::Deadline.into())).unwrap_or_else(|denial| {
            tracing::debug!(denial.reason, "the gateway refused a request");
            grant.facts().note_refusal(denial.refusal, Instant::now());
            refuse(grant.terms.format, &denial.reason)
        })
    }

    async fn forward(self: Arc<Self>, grant: &Arc<Grant>, request: Request) -> Result<Response, Denial> {
        let (head, body) = request.into_parts();
        let format = grant.terms.format;
        let is_asked = |path: &&&str| head.method == Method::POST && head.uri == *format!("/v1{path}");
        let Some(path) = format.paths().iter().find(is_asked) else {
            let paths = format.paths().join(" and /v1");
            return Err(Denial::unsupported(format!("only POST /v1{paths} are forwarded")));
        };
        let slot = grant.slots.clone().acquire_owned().await;
        let body = server::read_body(body).await.ok_or_else(|| {
            Denial::unsupported(format!("the body is incomplete or larger than {} MiB", MAX_REQUEST_BYTES >> 20))
        })?;
        let reader = format.check_request(&body, &grant.terms.model)?;
        grant.permit().await?;

        let mut exchange = Exchange::begin(grant.clone(), body.len());
        let request = self.provider.request(Method::POST, path).headers(only(format.request_headers(), &head.headers));
        let response =
            match self.provider.wait(request.header(CONTENT_TYPE, "application/json").body(body).send()).await {
                Ok(response) => response,
                Err(failure) => {
                    let body = format.error_body("provider_unreachable", &failure.message);
                    exchange.fail(failure);
                    return Ok(server::json(StatusCode::BAD_GATEWAY, &body));
                }
            };
        grant.facts().scripted |= response.headers().contains_key(MARK_HEADER);
        let status = response.status();
        let mut headers = only(format.response_headers(), response.headers());
        for &name in format.response_headers() {
            if headers.get(name).is_some_and(|value| echoes(self.provider.key.expose(), value.as_bytes())) {
                headers.remove(name);
            }
        }
        let mut answer = if status.is_success() {
            let (sender, mut receiver) = mpsc::channel(1);
            let grant = grant.clone();
            // A task of its own, so that the end of the pass also cuts off a client that has stopped reading.
            tokio::spawn(async move {
                tokio::select! {
                    _ = grant.while_valid(self.stream(response, reader, exchange, &sender)) => {}
                    () = sender.closed() => {}
                }
                drop(slot);
            });
            server::streamed(futures::stream::poll_fn(move |context| receiver.poll_recv(context)))
        } else {
            let (failure, body) = self.provider.read_error(response).await;
            exchange.fail(failure);
            server::whole(status, body)
        };
        *answer.headers_mut() = headers;
        Ok(answer)
    }

    /// Each chunk is recorded before it is passed on, so the facts are complete by the time that the agent exits.
    async fn stream(
        &self,
        mut response: reqwest::Response,
        mut reader: Box<dyn AnswerReader>,
        mut exchange: Exchange,
        client: &mpsc::Sender<Bytes>,
    ) {
        let mut redactor = Redactor::for_answer(self.provider.key.expose());
        loop {
            let chunk = match self.provider.wait(response.chunk()).await {
                Ok(Some(chunk)) => redactor.push(&chunk),
                Ok(None) => break,
                Err(failure) => return exchange.fail(failure),
            };
            match reader.push(&chunk) {
                Ok(seen) => exchange.note(seen),
                Err(failure) => return exchange.fail(failure),
            }
            if client.send(chunk.into()).await.is_err() {
                return;
            }
        }
        exchange.note(reader.finish());
        exchange.fail(Failure::outage("the response ended before it was complete"));
        drop(exchange);
        client.send(redactor.finish().into()).await.ok();
    }
}

/// Codex retries every other error status, 401 and 403 included.
fn refuse(format: &dyn WireFormat, reason: &str) -> Response {
    let body = format.error_body("gateway_refusal", &format!("refused by the gateway: {reason}"));
    server::json(StatusCode::BAD_REQUEST, &body)
}

fn only(names: &[&'static str], headers: &HeaderMap) -> HeaderMap {
    names.iter().filter_map(|&name| Some((name.parse().ok()?, headers.get(name)?.clone()))).collect::<HeaderMap>()
}
