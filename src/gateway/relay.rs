//! The way of one request: vet it, forward it, and watch the response stream back.

use std::sync::Arc;

use bytes::Bytes;
use hyper::header::CONTENT_TYPE;
use hyper::{Method, StatusCode};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::events::Reader;
use super::exchange::{Exchange, LastAnswer};
use super::failure::Failure;
use super::pass::{Grant, Passes};
use super::policy::{self, Denial};
use super::redact::Redactor;
use super::scripted::MARK_HEADER;
use super::server::{self, MAX_REQUEST_BYTES, Request, Response};
use super::upstream::Provider;
use crate::record::Refusal;

pub struct Relay {
    pub provider: Provider,
    pub passes: Arc<Passes>,
    pub last_answer: LastAnswer,
}

impl Relay {
    pub async fn answer(self: Arc<Self>, request: Request) -> Response {
        if request.method() == Method::GET && request.uri() == "/health" {
            return server::json(StatusCode::OK, &json!({"ok": true}));
        }
        let Some(grant) = server::bearer(request.headers()).and_then(|token| self.passes.find(token)) else {
            return refuse("the token is unknown, or its wake has ended");
        };
        let outcome = grant.while_valid(self.forward(&grant, request)).await;
        outcome.unwrap_or_else(|| Err(Refusal::Deadline.into())).unwrap_or_else(|denial| {
            tracing::debug!(denial.reason, "the gateway refused a request");
            grant.facts().note_refusal(denial.refusal, Instant::now());
            refuse(&denial.reason)
        })
    }

    async fn forward(self: Arc<Self>, grant: &Arc<Grant>, request: Request) -> Result<Response, Denial> {
        let (head, body) = request.into_parts();
        let path = match (&head.method, head.uri.to_string().as_str()) {
            (&Method::POST, "/v1/responses") => "/responses",
            (&Method::POST, "/v1/responses/compact") => "/responses/compact",
            _ => return Err(Denial::unsupported("only POST /v1/responses and /v1/responses/compact are forwarded")),
        };
        let slot = grant.slots.clone().acquire_owned().await;
        let body = server::read_body(body).await.ok_or_else(|| {
            Denial::unsupported(format!("the body is incomplete or larger than {} MiB", MAX_REQUEST_BYTES >> 20))
        })?;
        let reader = Reader::new(policy::check(&body, &grant.terms.model)?.stream);
        grant.permit().await?;

        let mut exchange = Exchange::begin(grant.clone(), self.last_answer.clone(), body.len());
        let request = self.provider.request(Method::POST, path).headers(policy::request_headers(&head.headers));
        let response =
            match self.provider.wait(request.header(CONTENT_TYPE, "application/json").body(body).send()).await {
                Ok(response) => response,
                Err(failure) => {
                    let response = server::error(StatusCode::BAD_GATEWAY, "provider_unreachable", &failure.message);
                    exchange.fail(failure);
                    return Ok(response);
                }
            };
        grant.facts().scripted |= response.headers().contains_key(MARK_HEADER);
        let (status, headers) =
            (response.status(), policy::response_headers(response.headers(), self.provider.key.expose()));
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

    /// Each chunk is recorded before it is passed on, so the facts are complete by the time Codex exits.
    async fn stream(
        &self,
        mut response: reqwest::Response,
        mut reader: Reader,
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
fn refuse(reason: &str) -> Response {
    server::error(StatusCode::BAD_REQUEST, "gateway_refusal", &format!("refused by the gateway: {reason}"))
}
