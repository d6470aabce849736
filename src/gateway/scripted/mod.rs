//! A stand-in for the model provider. It makes real agents run real commands, and plays faults on request.

mod answer;
mod codex;
mod command;
mod history;
mod others;
mod script;

use std::io::Write;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use script::Script;

use super::formats::{at_path, wire_format};
use super::json::parse;
use super::server::{self, Request, Response, Server};
use super::wire::WireFormat;
use crate::config::ApiFormat;
use crate::error::{Context, Result};
use crate::network::Port;
use script::{Play, ScriptedFault};

/// On every response, so that no result can pass for a real model's.
pub(super) const MARK_HEADER: &str = "x-lhtb-scripted";

/// Serves until it is dropped.
pub struct ScriptedModel {
    port: Port,
    _server: Server,
}

impl ScriptedModel {
    pub async fn start(script: Script, listen: SocketAddr) -> Result<Self> {
        let log = script.log.as_ref().map(|path| fs_err::OpenOptions::new().create(true).append(true).open(path));
        let player = Arc::new(Player { script, log: log.transpose()?.map(Mutex::new), requests: AtomicU64::new(0) });
        let server = Server::new(move |request| player.clone().answer(request));
        Ok(Self { port: server.listen(listen).await.context(|| "cannot start the scripted model")?, _server: server })
    }

    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.port.address)
    }
}

struct Player {
    script: Script,
    log: Option<Mutex<fs_err::File>>,
    requests: AtomicU64,
}

impl Player {
    async fn answer(self: Arc<Self>, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let mut response = self.respond(&head, &server::read_body(body).await.unwrap_or_default());
        response.headers_mut().insert(MARK_HEADER, HeaderValue::from_static("true"));
        response
    }

    fn respond(&self, head: &Parts, bytes: &[u8]) -> Response {
        let body = &parse(bytes);
        let is_served = |api| self.script.formats.as_ref().is_none_or(|served| served.contains(&api));
        let route = at_path(head.uri.path()).filter(|(format, _)| is_served(format.api()));
        let format = route.map_or(wire_format(ApiFormat::Responses), |(format, _)| format);
        let is_model_request = head.method == Method::POST && body["model"].is_string();
        if is_model_request && let Err(failure) = self.log(head, body, bytes) {
            return error(format, StatusCode::INTERNAL_SERVER_ERROR, "server_error", &failure.to_string());
        }
        if self.script.key.as_deref().is_some_and(|key| server::keys(&head.headers).all(|given| given != key)) {
            return bad_key(format, head);
        }
        let is_blocked = self.script.firewall.as_ref().is_some_and(|text| body.to_string().contains(text));
        match route {
            None if head.uri.path() == "/v1/models" => {
                server::json(StatusCode::OK, &json!({"object": "list", "data": []}))
            }
            None => error(format, StatusCode::NOT_FOUND, "not_found", "no such path"),
            Some(_) if is_blocked => page(StatusCode::FORBIDDEN),
            Some(_) if !is_model_request => {
                error(format, StatusCode::BAD_REQUEST, "invalid_request_error", "no model is named")
            }
            Some((_, path)) if format.free_paths().contains(&path) => {
                server::json(StatusCode::OK, &json!({"input_tokens": 100}))
            }
            Some((_, path)) if path == format.paths()[0] => self.play(format, head, body),
            Some(_) => error(format, StatusCode::NOT_FOUND, "not_found", "no such path"),
        }
    }

    fn play(&self, format: &dyn WireFormat, head: &Parts, body: &Value) -> Response {
        let ScriptedFault { play, retry_after, .. } = self.script.fault(self.requests.fetch_add(1, Ordering::Relaxed));
        let answer = answer::answer(format.api(), body, &self.script, play != Play::NoUsage);
        let (whole, start) = match body["stream"].as_bool() {
            Some(true) => (Vec::from_iter(answer.events.iter().map(event)), event(&answer.events[0])),
            _ => (vec![answer.document.to_string().into()], Bytes::from("{")),
        };
        let mut response = match play {
            Play::Answer | Play::NoUsage => self.paced(body, stream::iter(whole)),
            Play::DroppedStream => self.paced(body, stream::iter([start])),
            Play::SilentStream => self.paced(body, stream::iter([start]).chain(stream::pending())),
            Play::RateLimit => {
                error(format, StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", "Too many requests.")
            }
            Play::SpentQuota => error(format, StatusCode::TOO_MANY_REQUESTS, "insufficient_quota", "No quota is left."),
            Play::ServerError => error(format, StatusCode::INTERNAL_SERVER_ERROR, "server_error", "Scripted outage."),
            Play::BadKey => bad_key(format, head),
            Play::FullContext => full_context(format),
            Play::Filtered => error(format, StatusCode::BAD_REQUEST, "content_filter", "The text was filtered."),
            Play::WebPage => page(StatusCode::OK),
        };
        if let Some(seconds) = retry_after {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        response
    }

    fn paced(&self, request: &Value, pieces: impl Stream<Item = Bytes> + Send + 'static) -> Response {
        let pace = Duration::from_millis(self.script.pace_ms.into());
        let mut response = server::streamed(pieces.then(move |piece| async move {
            tokio::time::sleep(pace).await;
            piece
        }));
        let content_type = if request["stream"] == true { "text/event-stream" } else { "application/json" };
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }

    fn log(&self, head: &Parts, body: &Value, bytes: &[u8]) -> std::io::Result<()> {
        let Some(log) = &self.log else { return Ok(()) };
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let line = json!({
            "thread_id": header("thread-id"),
            "authorization": header(AUTHORIZATION.as_str()),
            "x-api-key": header("x-api-key"),
            "anthropic-beta": header("anthropic-beta"),
            "path": head.uri.path(),
            "headers": head.headers.keys().map(|name| name.as_str()).collect::<Vec<_>>(),
            "body": body,
            "body_sha256": hex::encode(Sha256::digest(bytes)),
        });
        log.lock().unwrap().write_all(format!("{line}\n").as_bytes())
    }
}

/// Anthropic's clients go by an event's name.
fn event(data: &Value) -> Bytes {
    let name = data["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
    format!("{name}data: {}\n\n", data.as_str().map_or_else(|| data.to_string(), str::to_owned)).into()
}

fn error(format: &dyn WireFormat, status: StatusCode, code: &str, message: &str) -> Response {
    server::json(status, &format.error_body(code, message))
}

/// Agents know it by its words.
fn full_context(format: &dyn WireFormat) -> Response {
    let (code, message) = match format.api() {
        ApiFormat::Messages => ("invalid_request_error", "prompt is too long: 300000 tokens > 200000 maximum"),
        _ => ("context_length_exceeded", "This model's maximum context length is 200000 tokens."),
    };
    error(format, StatusCode::BAD_REQUEST, code, message)
}

fn page(status: StatusCode) -> Response {
    let mut response = server::whole(status, b"<html>Not today.</html>".to_vec());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/html"));
    response
}

/// Repeats the key, as careless providers do, so that a run can show that it goes no further.
fn bad_key(format: &dyn WireFormat, head: &Parts) -> Response {
    let message = format!("Incorrect API key: {}", server::keys(&head.headers).next().unwrap_or_default());
    error(format, StatusCode::UNAUTHORIZED, "invalid_api_key", &message)
}
