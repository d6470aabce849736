//! A stand-in for the model provider. It makes the real Codex run real commands, and plays faults on request.

mod conversation;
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

pub use script::Script;

use super::responses::Responses;
use super::server::{self, Request, Response, Server};
use super::wire::WireFormat;
use crate::error::{Context, Result};
use script::{Play, ScriptedFault};

/// On every response, so that no result can pass for a real model's.
pub(super) const MARK_HEADER: &str = "x-lhtb-scripted";

/// Serves until it is dropped.
pub struct ScriptedModel {
    server: Server,
}

impl ScriptedModel {
    pub async fn start(script: Script, listen: SocketAddr) -> Result<Self> {
        let log = script.log.as_ref().map(|path| fs_err::OpenOptions::new().create(true).append(true).open(path));
        let player = Arc::new(Player { script, log: log.transpose()?.map(Mutex::new), requests: AtomicU64::new(0) });
        let server = Server::start(listen, move |request| player.clone().answer(request))
            .await
            .context(|| "cannot start the scripted model")?;
        Ok(Self { server })
    }

    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.server.address)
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
        let body = server::read_body(body).await.and_then(|body| serde_json::from_slice(&body).ok());
        let mut response = self.respond(&head, &body.unwrap_or_default());
        response.headers_mut().insert(MARK_HEADER, HeaderValue::from_static("true"));
        response
    }

    fn respond(&self, head: &Parts, body: &Value) -> Response {
        let is_model_request = head.method == Method::POST && body["model"].is_string();
        if is_model_request && let Err(failure) = self.log(head, body) {
            return error(StatusCode::INTERNAL_SERVER_ERROR, "server_error", &failure.to_string());
        }
        if self.script.key.as_deref().is_some_and(|key| server::bearer(&head.headers) != Some(key)) {
            return bad_key(head);
        }
        match head.uri.path() {
            "/v1/models" => server::json(StatusCode::OK, &json!({"object": "list", "data": []})),
            "/v1/responses" if self.script.firewall.as_ref().is_some_and(|text| body.to_string().contains(text)) => {
                page(StatusCode::FORBIDDEN)
            }
            "/v1/responses" if is_model_request => self.play(head, body),
            "/v1/responses" => error(StatusCode::BAD_REQUEST, "invalid_request_error", "no model is named"),
            _ => error(StatusCode::NOT_FOUND, "not_found", "no such path"),
        }
    }

    fn play(&self, head: &Parts, body: &Value) -> Response {
        let number = self.requests.fetch_add(1, Ordering::Relaxed);
        let id = format!("resp_{number}");
        let created = json!({"type": "response.created", "response": {"id": id}});
        let ScriptedFault { play, retry_after, .. } = self.script.fault(number);
        let mut response = match play {
            Play::Answer | Play::NoUsage => {
                let item = conversation::next_item(body, &self.script);
                let usage = json!({
                    "input_tokens": 100, "input_tokens_details": {"cached_tokens": 40},
                    "output_tokens": 20, "output_tokens_details": {"reasoning_tokens": 5},
                    "total_tokens": 120,
                });
                let done = json!({"type": "response.output_item.done", "item": item});
                let usage = (play == Play::Answer).then_some(usage);
                let response = json!({"id": id, "model": body["model"], "usage": usage});
                let completed = json!({"type": "response.completed", "response": response});
                self.events(stream::iter([created, done, completed]))
            }
            Play::DroppedStream => self.events(stream::iter([created])),
            Play::SilentStream => self.events(stream::iter([created]).chain(stream::pending())),
            Play::RateLimit => error(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", "Too many requests."),
            Play::SpentQuota => error(StatusCode::TOO_MANY_REQUESTS, "insufficient_quota", "No quota is left."),
            Play::ServerError => error(StatusCode::INTERNAL_SERVER_ERROR, "server_error", "Scripted outage."),
            Play::BadKey => bad_key(head),
            Play::FullContext => error(StatusCode::BAD_REQUEST, "context_length_exceeded", "Too long."),
            Play::Filtered => error(StatusCode::BAD_REQUEST, "content_filter", "The text was filtered."),
            Play::WebPage => page(StatusCode::OK),
        };
        if let Some(seconds) = retry_after {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        response
    }

    fn events(&self, events: impl Stream<Item = Value> + Send + 'static) -> Response {
        let pace = Duration::from_millis(self.script.pace_ms.into());
        let mut response = server::streamed(events.then(move |event| async move {
            tokio::time::sleep(pace).await;
            Bytes::from(format!("data: {event}\n\n"))
        }));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        response
    }

    fn log(&self, head: &Parts, body: &Value) -> std::io::Result<()> {
        let Some(log) = &self.log else { return Ok(()) };
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let line = json!({
            "thread_id": header("thread-id"),
            "authorization": header(AUTHORIZATION.as_str()),
            "headers": head.headers.keys().map(|name| name.as_str()).collect::<Vec<_>>(),
            "body": body,
        });
        log.lock().unwrap().write_all(format!("{line}\n").as_bytes())
    }
}

fn error(status: StatusCode, code: &str, message: &str) -> Response {
    server::json(status, &Responses.error_body(code, message))
}

fn page(status: StatusCode) -> Response {
    let mut response = server::whole(status, b"<html>Not today.</html>".to_vec());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/html"));
    response
}

/// Repeats the key, as careless providers do, so that a run can show that it goes no further.
fn bad_key(head: &Parts) -> Response {
    let message = format!("Incorrect API key: {}", server::bearer(&head.headers).unwrap_or_default());
    error(StatusCode::UNAUTHORIZED, "invalid_api_key", &message)
}
