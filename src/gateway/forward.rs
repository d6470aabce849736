//! The way of one request for a model: vet it, forward it, and watch the response stream back.

use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use serde_json::json;
use tokio::time::Instant;

use super::denial::Denial;
use super::event_filter::EventFilter;
use super::exchange::Exchange;
use super::failure::Failure;
use super::filter::Filter;
use super::formats::{at_path, wire_format};
use super::json::{items, parse};
use super::lease::{LeaseState, Leases};
use super::reader::Reader;
use super::recorder::Recording;
use super::redact::{self, echoes};
use super::scripted::MARK_HEADER;
use super::seen::Said;
use super::server::{self, BodySender, MAX_REQUEST_BYTES, Request, Response};
use super::upstream::{Provider, Upstream};
use super::wire::{UsageRequest, WireFormat};
use crate::config::ApiFormat;
use crate::record::Refusal;

pub(super) async fn answer(accounts: &[Arc<Account>], request: Request) -> Response {
    let format = at_path(request.uri().path()).map_or(wire_format(ApiFormat::Responses), |(format, _)| format);
    let find = |token: &str| accounts.iter().find_map(|account| Some((account.clone(), account.leases.find(token)?)));
    let Some((account, lease_state)) = server::keys(request.headers()).find_map(find) else {
        return refuse(format, format.final_status(), "the token is unknown, or its wake has ended");
    };
    if lease_state.facts().is_stuck() {
        return refuse(format, format.final_status(), "too many of this wake's requests have been turned down");
    }
    if request.method() == Method::GET && request.uri().path().starts_with("/v1/models") {
        return models(&lease_state.terms.model, request.uri().path());
    }
    let outcome = lease_state.while_valid(account.forward(&lease_state, request)).await;
    outcome.unwrap_or_else(|| Err(Refusal::Deadline.into())).unwrap_or_else(|denial| {
        tracing::debug!(denial.reason, "the gateway refused a request");
        lease_state.facts().note_refusal(denial.refusal, Instant::now());
        let status =
            if denial.refusal.is_about_the_request() { StatusCode::BAD_REQUEST } else { format.final_status() };
        refuse(format, status, &denial.reason)
    })
}

/// The way to one provider, with one key.
pub(super) struct Account {
    pub upstream: Upstream,
    pub provider: Provider,
    pub leases: Arc<Leases>,
}

/// A request that may leave.
struct Admitted {
    /// Whether server-sent events were asked for, as opposed to one JSON document.
    streams: bool,
    usage_request: Option<UsageRequest>,
}

/// What watches one response on its way back.
struct Watch {
    reader: Reader,
    filter: Option<EventFilter>,
    exchange: Exchange,
    /// The longest silence that is no outage.
    patience: Duration,
}

impl Account {
    async fn forward(self: Arc<Self>, lease_state: &Arc<LeaseState>, request: Request) -> Result<Response, Denial> {
        let (head, body) = request.into_parts();
        let (format, path) = allowed_path(&head, lease_state.terms.formats)?;
        let slot = lease_state.slots.clone().acquire_owned().await;
        let body = server::read_body(body).await.ok_or_else(|| {
            Denial::unsupported(format!("the body is incomplete or larger than {} MiB", MAX_REQUEST_BYTES >> 20))
        })?;
        let admitted = admit(format, &body, lease_state).await;
        let recording = lease_state.record(path, &body)?;
        let Admitted { streams, usage_request } = match admitted {
            Ok(admitted) => admitted,
            Err(denial) => {
                if let Some(recording) = recording {
                    recording.refuse(&denial);
                }
                return Err(denial);
            }
        };

        let target = head.uri.query().map_or(path.to_owned(), |query| format!("{path}?{query}"));
        let request =
            self.provider.request(format.api(), Method::POST, &target).header(CONTENT_TYPE, "application/json");
        let request =
            request.headers(lease_state.terms.policy.passing_headers(&head.headers, &lease_state.terms.token));
        if format.free_paths().contains(&path) {
            return Ok(self.forward_unmetered(format, request.body(body), recording).await);
        }
        let mut exchange = Exchange::begin(lease_state.clone(), &body, recording);
        exchange.patience = self.provider.idle_timeout;
        let patience = lease_state.facts().patience.limit(self.provider.idle_timeout, streams);
        let filter = usage_request.as_ref().map(|asked| EventFilter::new(asked.is_added));
        let request = request.body(usage_request.map_or(body, |asked| asked.body.into()));
        let response = match self.provider.wait_for(patience, request.send()).await {
            Ok(response) => response,
            Err(failure) => {
                let answer = unreachable(format, &failure);
                exchange.fail(failure);
                return Ok(answer);
            }
        };
        lease_state.facts().scripted |= response.headers().contains_key(MARK_HEADER);
        exchange.note_head(&response);
        let status = response.status();
        let headers = self.headers_for_client(format, &response);
        let mut answer = if status.is_success() {
            let watch = Watch { reader: Reader::new(format.answer(), streams), filter, exchange, patience };
            let (client, answer) = server::fed();
            let lease_state = lease_state.clone();
            // A task of its own, so that the end of the lease also cuts off a client that has stopped reading.
            tokio::spawn(async move {
                tokio::select! {
                    _ = lease_state.while_valid(self.stream(response, watch, &client)) => {}
                    () = client.closed() => {}
                }
                drop(slot);
            });
            answer
        } else {
            let (failure, body) = self.provider.read_error(response).await;
            exchange.record(&body);
            exchange.fail(failure);
            server::whole(status, body)
        };
        *answer.headers_mut() = headers;
        Ok(answer)
    }

    /// Its answer is short, and says nothing about the wake.
    async fn forward_unmetered(
        &self,
        format: &dyn WireFormat,
        request: reqwest::RequestBuilder,
        recording: Option<Recording>,
    ) -> Response {
        let response = match self.provider.wait(request.send()).await {
            Ok(response) => response,
            Err(failure) => return unreachable(format, &failure),
        };
        let status = response.status();
        let headers = self.headers_for_client(format, &response);
        let body = self.provider.read_error(response).await.1;
        if let Some(mut recording) = recording {
            recording.end.status = Some(status.as_u16());
            recording.hear(&body);
        }
        let mut answer = server::whole(status, body);
        *answer.headers_mut() = headers;
        answer
    }

    fn headers_for_client(&self, format: &dyn WireFormat, response: &reqwest::Response) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for (name, value) in response.headers() {
            let has_key = echoes(self.provider.key.expose(), value.as_bytes());
            if format.response_headers().contains(&name.as_str()) && !has_key {
                headers.append(name, value.clone());
            }
        }
        headers
    }

    /// Each chunk is recorded before it is passed on, so the facts are complete by the time that the agent exits.
    async fn stream(&self, mut response: reqwest::Response, watch: Watch, client: &BodySender) {
        let Watch { mut reader, mut filter, mut exchange, patience } = watch;
        let mut redactor = redact::for_answer(self.provider.key.expose());
        let failure = loop {
            let mut chunk = match self.provider.wait_for(patience, response.chunk()).await {
                Ok(Some(chunk)) => redactor.push(&chunk),
                Ok(None) => {
                    exchange.note(reader.finish());
                    break Failure::outage("the response ended before it was complete");
                }
                Err(failure) => break failure,
            };
            exchange.note_bytes();
            exchange.record(&chunk);
            match reader.push(&chunk) {
                Ok(seen) => exchange.note(seen),
                Err(failure) => break failure,
            }
            if let Some(filter) = &mut filter {
                chunk = filter.push(&chunk);
            }
            client.send(chunk).await;
        };
        if !exchange.has_ended() {
            return exchange.fail(failure);
        }
        let last_bytes = redactor.finish();
        exchange.record(&last_bytes);
        drop(exchange);
        client.send([filter.map(EventFilter::finish).unwrap_or_default(), last_bytes].concat()).await;
        client.finish().await;
    }
}

/// A client may list its models, or ask for one, before it begins. There is only one.
fn models(model: &str, path: &str) -> Response {
    let model = json!({"id": model, "object": "model", "type": "model", "created": 0, "owned_by": "system"});
    let list = json!({"object": "list", "data": [model], "has_more": false});
    server::json(StatusCode::OK, if path == "/v1/models" { &list } else { &model })
}

fn allowed_path(head: &Parts, formats: &[ApiFormat]) -> Result<(&'static dyn WireFormat, &'static str), Denial> {
    let is_allowed = |(format, _): &(&dyn WireFormat, _)| {
        let has_known_query = head.uri.query().is_none() || head.uri.query() == format.query();
        head.method == Method::POST && formats.contains(&format.api()) && has_known_query
    };
    at_path(head.uri.path()).filter(is_allowed).ok_or_else(|| {
        let paths = Vec::from_iter(formats.iter().flat_map(|&api| wire_format(api).paths()).copied());
        Denial::unsupported(format!("only POST /v1{} are forwarded", paths.join(" and /v1")))
    })
}

async fn admit(format: &dyn WireFormat, body: &[u8], lease_state: &LeaseState) -> Result<Admitted, Denial> {
    let admitted = check(format, body, lease_state)?;
    lease_state.permit().await?;
    Ok(admitted)
}

/// Also gives the transcript what the request says of the model's last tool calls.
fn check(format: &dyn WireFormat, body: &[u8], lease_state: &LeaseState) -> Result<Admitted, Denial> {
    let own_answers = lease_state.own_answers.lock().unwrap();
    let terms = &lease_state.terms;
    let fields = Filter { model: &terms.model, own_answers: &own_answers, policy: &terms.policy }.check(body)?;
    if lease_state.awaits_results() {
        let request = parse(body);
        let said = items(&request[format.history_key()]).iter().flat_map(|item| format.said_in(item));
        for result in said.filter(|it| matches!(it, Said::Result { .. })) {
            lease_state.transcribe(result);
        }
    }
    let streams = fields.get("stream") == Some(true);
    let usage_request = if streams { format.usage_request(body, &fields) } else { None };
    Ok(Admitted { streams, usage_request })
}

fn unreachable(format: &dyn WireFormat, failure: &Failure) -> Response {
    server::json(StatusCode::BAD_GATEWAY, &format.error_body("provider_unreachable", &failure.message))
}

fn refuse(format: &dyn WireFormat, status: StatusCode, reason: &str) -> Response {
    let body = format.error_body("gateway_refusal", &format!("refused by the gateway: {reason}"));
    let mut response = server::json(status, &body);
    // Claude Code tries again after any status, unless it is told not to.
    response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    response
}
