//! The gateway between a client and a provider, all on loopback.

mod billing;
mod calls;
mod conversations;
mod endpoint;
mod faults;
mod filter;
mod formats;
mod guards;
mod usage;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use hyper::StatusCode;
use hyper::http::request::Parts;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::scripted::{Script, ScriptedModel};
use super::server::{self, Response, Server};
use super::*;
use crate::config::{ApiFormat, Caps, Secret};
use crate::network::Port;
use crate::record::{ProviderFailure, Refusal, Spend, Usage};

const KEY: &str = "sk-test-0123456789abcdef";
const MODEL: &str = "gpt-5.6-sol";
const LONG: Duration = Duration::from_secs(600);
/// Stands for a body that broke off.
const BROKEN: &str = "broken";
const COMPLETED: &str = "data: {\"type\":\"response.completed\",\"response\":{\"output\":[{}]}}\n\n";

fn loopback() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

fn upstream(base_url: String) -> Upstream {
    let url_setting = "OPENAI_BASE_URL".to_owned();
    let key_setting = "OPENAI_API_KEY".to_owned();
    Upstream { base_url, key: Secret::new(KEY), url_setting, key_setting, idle_timeout: LONG }
}

fn terms() -> Terms {
    Terms {
        deadline: Instant::now() + LONG,
        token: new_token(),
        formats: &[ApiFormat::Responses],
        model: MODEL.into(),
        policy: Policy::default(),
        patience: Patience::Usual,
        meters: Vec::new(),
        billing: Billing::default(),
        recorder: None,
        admission: None,
        max_dead_ends: None,
        transcript: None,
    }
}

fn question() -> Value {
    json!({"model": MODEL, "stream": true, "input": [{"role": "user", "content": "Go."}]})
}

async fn scripted(script: &str) -> (ScriptedModel, Upstream) {
    let model = ScriptedModel::start(Script::parse(script).unwrap(), loopback()).await.unwrap();
    let upstream = upstream(model.base_url());
    (model, upstream)
}

/// A provider that keeps what it receives.
struct Mock {
    upstream: Upstream,
    received: Arc<Mutex<Vec<(Parts, bytes::Bytes)>>>,
    _server: (Server, Port),
}

impl Mock {
    async fn start(respond: impl Fn(&Parts) -> Response + Clone + Send + 'static) -> Self {
        let received = Arc::new(Mutex::new(Vec::new()));
        let log = received.clone();
        let answer = move |request: server::Request| {
            let respond = respond.clone();
            let log = log.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = server::read_body(body).await.unwrap();
                let response = respond(&head);
                log.lock().unwrap().push((head, body));
                response
            }
        };
        let server = Server::new(answer);
        let port = server.listen(loopback()).await.unwrap();
        Self { upstream: upstream(format!("http://{}/v1", port.address)), received, _server: (server, port) }
    }

    async fn healthy() -> Self {
        Self::start(|_| server::whole(StatusCode::OK, COMPLETED)).await
    }

    fn requests(&self) -> usize {
        self.received.lock().unwrap().len()
    }
}

fn client() -> reqwest::Client {
    let builder = crate::fetch::http_client().no_proxy();
    builder.redirect(reqwest::redirect::Policy::none()).timeout(Duration::from_secs(60)).build().unwrap()
}

/// A gateway to one provider.
struct OneWay {
    port: Port,
    _gateway: Gateway,
    leases: Arc<Leases>,
}

impl OneWay {
    fn address(&self) -> SocketAddr {
        self.port.address
    }
}

async fn gateway(upstream: &Upstream) -> OneWay {
    gateway_among(upstream, &[upstream]).await
}

async fn gateway_among(upstream: &Upstream, all: &[&Upstream]) -> OneWay {
    let gateway = Gateway::start(all.iter().copied()).unwrap();
    let port = Port::open(loopback(), gateway.acceptor()).await.unwrap();
    OneWay { leases: gateway.leases_of(upstream), port, _gateway: gateway }
}

fn post(gateway: &OneWay, token: &str, path: &str) -> reqwest::RequestBuilder {
    client().post(format!("http://{}{path}", gateway.address())).bearer_auth(token)
}

async fn send(gateway: &OneWay, token: &str, body: String) -> (u16, String) {
    let response = post(gateway, token, "/v1/responses").body(body).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap_or_else(|_| BROKEN.to_owned()))
}

async fn ask(gateway: &OneWay, lease: &Lease) -> (u16, String) {
    send(gateway, lease.token(), question().to_string()).await
}

#[tokio::test]
async fn answers_are_counted_and_priced_on_the_lease_and_every_meter() {
    let (_model, upstream) = scripted(&format!("key: {KEY}")).await;
    let gateway = gateway(&upstream).await;
    let earlier =
        Spend { usage: Usage { input_tokens: 1000, ..Usage::default() }, cost_usd: Some(1.0), ..Spend::default() };
    let meters = [Spend::default(), earlier].map(|spent| Meter::new(spent, Caps::default(), Refusal::JobCap));
    let lease = gateway.leases.issue(Terms { meters: meters.to_vec(), billing: Billing::at(1.0, 0.5, 2.0), ..terms() });
    for _ in 0..2 {
        assert!(ask(&gateway, &lease).await.1.contains("response.completed"));
    }
    let facts = lease.facts();
    let usage =
        Usage { input_tokens: 200, cached_tokens: 80, cache_write_tokens: 0, output_tokens: 40, reasoning_tokens: 10 };
    assert_eq!((facts.requests, facts.answered, facts.tool_calls, facts.spend.usage), (2, 2, 2, usage));
    assert!(facts.scripted && facts.last_request.is_some());
    assert_eq!(facts.spend.cost_usd, Some(240.0));
    assert_eq!(meters[0].spend(), Spend { usage, cost_usd: Some(240.0), ..Spend::default() });
    assert_eq!((meters[1].spend().usage.total(), meters[1].spend().cost_usd), (1240, Some(241.0)));
}

#[tokio::test]
async fn an_idle_model_answers_with_no_tool_call() {
    let (_model, upstream) = scripted("idle: true").await;
    let gateway = gateway(&upstream).await;
    let lease = gateway.leases.issue(terms());
    ask(&gateway, &lease).await;
    let facts = lease.facts();
    assert_eq!((facts.answered, facts.tool_calls), (1, 0));
}

#[tokio::test]
async fn the_provider_gets_the_same_body_the_real_key_and_no_header_that_moves_the_bill() {
    let mock =
        Mock::start(|_| server::json(StatusCode::OK, &json!({"usage": {"input_tokens": 9, "output_tokens": 1}}))).await;
    let gateway = gateway(&upstream(format!("{}/?api-version=1", mock.upstream.base_url))).await;
    let lease = gateway.leases.issue(terms());
    let body = format!(r#"{{ "model": "{MODEL}", "input": "Go." }}"#);
    let request = post(&gateway, lease.token(), "/v1/responses/compact").header("thread-id", "t1");
    request.header("openai-project", "other").body(body.clone()).send().await.unwrap().text().await.unwrap();

    let (head, received) = mock.received.lock().unwrap().remove(0);
    assert_eq!(head.uri, "/v1/responses/compact?api-version=1");
    assert_eq!(received, body);
    assert_eq!(server::keys(&head.headers).next(), Some(KEY));
    assert!(head.headers["thread-id"] == "t1" && !head.headers.contains_key("openai-project"));
    let facts = lease.facts();
    assert_eq!((facts.answered, facts.spend.usage.input_tokens, facts.scripted), (1, 9, false));
}

#[tokio::test]
async fn bytes_arrive_while_the_stream_is_open_and_the_end_of_the_lease_cuts_it() {
    for by_deadline in [false, true] {
        let (provider_side, mut hung_up) = tokio::sync::mpsc::channel::<()>(1);
        let provider_side = Arc::new(Mutex::new(Some(provider_side)));
        let mock = Mock::start(move |_| {
            let held = provider_side.lock().unwrap().take();
            let never = futures::future::pending::<()>().map(move |()| format!("{held:?}").into());
            server::streamed(futures::stream::select(futures::stream::iter(["data: {".into()]), never.into_stream()))
        })
        .await;
        let gateway = gateway(&mock.upstream).await;
        let deadline = Instant::now() + if by_deadline { Duration::from_secs(3) } else { LONG };
        let lease = gateway.leases.issue(Terms { deadline, ..terms() });
        let token = lease.token().to_owned();
        let mut response = post(&gateway, &token, "/v1/responses").json(&question()).send().await.unwrap();
        assert_eq!(response.chunk().await.unwrap().unwrap(), "data: {");

        let lease = by_deadline.then_some(lease);
        assert!(response.chunk().await.is_err());
        assert_eq!(tokio::time::timeout(Duration::from_secs(60), hung_up.recv()).await, Ok(None));
        assert_eq!(send(&gateway, &token, question().to_string()).await.0, 400);
        assert_eq!(mock.requests(), 1);
        if let Some(lease) = lease {
            assert_eq!((lease.facts().refusal, lease.facts().failure), (Some(Refusal::Deadline), None));
        }
    }
}
