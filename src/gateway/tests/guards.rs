//! What the gateway must not forward, and the look-alikes that it must.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

fn question_with(fields: &Value) -> String {
    let mut body = question();
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body.to_string()
}

#[tokio::test]
async fn only_health_answers_without_a_token() {
    let mock = Mock::healthy().await;
    let gateway = gateway(&mock.upstream).await;
    let _lease = gateway.leases.issue(terms());
    assert_eq!(client().get(format!("http://{}/health", gateway.address())).send().await.unwrap().status(), 200);
    for token in ["", "lhtb-guess", KEY] {
        assert_eq!(send(&gateway, token, question().to_string()).await.0, 400);
    }
    assert_eq!(mock.requests(), 0);
}

#[tokio::test]
async fn other_paths_models_and_bodies_are_refused() {
    let mock = Mock::healthy().await;
    let gateway = gateway(&mock.upstream).await;
    let good = question().to_string();
    for (method, path, body) in [
        ("GET", "/v1/responses", good.clone()),
        ("POST", "/v1/files", good.clone()),
        ("POST", "/v1/responses?model=other", good.clone()),
        ("POST", "/v1/responses/resp_1/cancel", good.clone()),
        ("POST", "/v1/responses", good.replace(MODEL, "other")),
        ("POST", "/v1/responses", good.replacen('{', r#"{"model":"other","#, 1)),
        ("POST", "/v1/responses", good.replace(r#""Go.""#, r#"[{"image_url":"http://a.test","image_url":"data:"}]"#)),
        ("POST", "/v1/responses", good.replace(r#""Go.""#, &format!("{}{}", "[".repeat(9999), "]".repeat(9999)))),
        ("POST", "/v1/responses", "not json".into()),
        ("POST", "/v1/responses", good.clone() + &" ".repeat(server::MAX_REQUEST_BYTES + 1 - good.len())),
    ] {
        let lease = gateway.leases.issue(terms());
        let request = client().request(method.parse().unwrap(), format!("http://{}{path}", gateway.address()));
        assert_eq!(request.bearer_auth(lease.token()).body(body).send().await.unwrap().status(), 400, "{path}");
        assert_eq!(lease.facts().refusal, Some(Refusal::Path));
    }
    assert_eq!(mock.requests(), 0);
}

#[tokio::test]
async fn hosted_tools_and_remote_content_are_refused_wherever_they_are() {
    let mock = Mock::healthy().await;
    let gateway = gateway(&mock.upstream).await;
    let nested = |tool: Value| json!([{"type": "namespace", "name": "n", "tools": [tool]}]);
    let remote = "https://site.test/answer";
    for fields in [
        json!({"tools": [{"type": "web_search"}]}),
        json!({"tools": [{"type": "mcp", "server_url": remote}]}),
        json!({"tools": [{"type": "tool_search"}]}),
        json!({"tools": [{"type": "not_yet_invented"}]}),
        json!({"tools": nested(json!({"type": "code_interpreter"}))}),
        json!({"input": [{"type": "additional_tools", "tools": nested(json!({"type": "web_search_preview"}))}]}),
        json!({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": remote}]}]}),
        json!({"input": [{"type": "function_call_output", "output": [{"type": "input_file", "file_url": remote}]}]}),
        json!({"instructions": [{"content": [{"type": "input_file", "file_id": "file-1"}]}]}),
        json!({"prompt": {"id": "stored"}}),
        json!({"conversation": "conv_1"}),
        json!({"previous_response_id": "resp_1"}),
        json!({"plugins": [{"id": "web"}]}),
        json!({"web_search_options": {}}),
        json!({"background": true}),
    ] {
        let lease = gateway.leases.issue(terms());
        assert_eq!(send(&gateway, lease.token(), question_with(&fields)).await.0, 400, "{fields}");
        assert_eq!(lease.facts().refusal, Some(Refusal::HostedTool), "{fields}");
    }
    assert_eq!(mock.requests(), 0);
}

#[tokio::test]
async fn local_tools_inline_images_and_mere_words_pass() {
    let mock = Mock::healthy().await;
    let gateway = gateway(&mock.upstream).await;
    let lease = gateway.leases.issue(terms());
    let parameters = json!({"type": "object", "properties": {"image_url": {"type": "string"}}});
    let tools = json!([
        {"type": "function", "name": "web_search", "parameters": parameters},
        {"type": "namespace", "tools": [{"type": "custom", "format": {"type": "grammar"}}]},
        {"type": "tool_search", "execution": "client"},
    ]);
    let input = json!([
        {"type": "additional_tools", "tools": tools},
        {"type": "reasoning", "summary": [], "content": null, "encrypted_content": "x"},
        {"type": "function_call_output", "output": "{\"image_url\": \"https://site.test\"}"},
        {"type": "custom_tool_call_output", "output": [{"type": "input_image", "image_url": "data:image/png;base64,"}]},
    ]);
    let body = question_with(&json!({"tools": tools, "input": input, "previous_response_id": null}));
    assert_eq!(send(&gateway, lease.token(), body).await, (200, COMPLETED.into()));
}

#[tokio::test]
async fn a_cap_refuses_the_next_request_of_every_lease_on_its_meter() {
    let (_model, upstream) = scripted("").await;
    let gateway = gateway(&upstream).await;
    for (caps, refusal) in [
        (Caps { tokens: Some(240), usd: None }, Refusal::TrialCap),
        (Caps { tokens: None, usd: Some(121.0) }, Refusal::JobCap),
    ] {
        let terms = Terms {
            meters: vec![Meter::new(Spend::default(), caps, refusal)],
            billing: Billing::at(1.0, 1.0, 1.0),
            ..terms()
        };
        for expected in [(200, 1, None), (200, 1, None), (400, 0, Some(refusal))] {
            let lease = gateway.leases.issue(terms.clone());
            assert_eq!((ask(&gateway, &lease).await.0, lease.facts().requests, lease.facts().refusal), expected);
        }
    }
}

#[tokio::test]
async fn admission_is_asked_before_each_request_and_within_the_deadline() {
    let mock = Mock::healthy().await;
    let gateway = gateway(&mock.upstream).await;
    let verdicts = Mutex::new(vec![Err(Refusal::GoalStopped), Ok(())]);
    let admission: Admission = Arc::new(move || std::future::ready(verdicts.lock().unwrap().pop().unwrap()).boxed());
    let lease = gateway.leases.issue(Terms { admission: Some(admission), ..terms() });
    assert_eq!((ask(&gateway, &lease).await.0, ask(&gateway, &lease).await.0), (200, 400));
    assert_eq!(lease.facts().refusal, Some(Refusal::GoalStopped));

    let hangs: Admission = Arc::new(|| std::future::pending().boxed());
    let deadline = Instant::now() + Duration::from_millis(200);
    let lease = gateway.leases.issue(Terms { admission: Some(hangs), deadline, ..terms() });
    assert_eq!((ask(&gateway, &lease).await.0, lease.facts().refusal), (400, Some(Refusal::Deadline)));
    assert_eq!(mock.requests(), 1);
}

#[tokio::test]
async fn one_peer_cannot_hold_unlimited_connections_and_its_idle_ones_shut_no_request_out() {
    let mock = Mock::healthy().await;
    let gateway = gateway(&mock.upstream).await;
    let mut held = Vec::new();
    for _ in 0..=server::MAX_CONNECTIONS_PER_PEER {
        held.push(TcpStream::connect(gateway.address()).await.unwrap());
    }
    let closed = tokio::time::timeout(Duration::from_secs(20), held[0].read(&mut [0])).await;
    assert_eq!(closed.unwrap().unwrap(), 0);
    assert_eq!(ask(&gateway, &gateway.leases.issue(terms())).await.0, 200);
}

#[tokio::test]
async fn listing_models_and_counting_tokens_are_free_and_no_dead_ends() {
    let mock = Mock::start(|_| server::json(StatusCode::OK, &json!({"input_tokens": 9}))).await;
    let gateway = gateway(&mock.upstream).await;
    let lease = gateway.leases.issue(Terms { max_dead_ends: Some(1), ..terms() });
    let list = client().get(format!("http://{}/v1/models", gateway.address())).bearer_auth(lease.token());
    assert_eq!(list.send().await.unwrap().json::<Value>().await.unwrap()["data"][0]["id"], MODEL);
    let count = post(&gateway, lease.token(), "/v1/responses/input_tokens").json(&question());
    assert_eq!(count.send().await.unwrap().json::<Value>().await.unwrap()["input_tokens"], 9);
    let facts = lease.close();
    assert!(mock.requests() == 1 && facts.requests == 0 && !facts.is_stuck() && facts.mishaps().is_empty());
}

#[tokio::test]
async fn no_number_of_downloads_keeps_a_request_from_the_model() {
    let mock = Mock::healthy().await;
    let gateway = gateway(&mock.upstream).await;
    let files = tokio::net::TcpListener::bind(loopback()).await.unwrap();
    let hosts = [serde_json::from_value(json!("127.0.0.1")).unwrap()];
    let _permit = gateway._gateway.proxy().permit(loopback().ip(), &hosts, HostLog::default());
    let request = format!("GET http://{}/file HTTP/1.1\r\nHost: files\r\n\r\n", files.local_addr().unwrap());
    let mut held = Vec::new();
    for count in 0..server::MAX_CONNECTIONS_PER_PEER {
        let mut download = TcpStream::connect(gateway.address()).await.unwrap();
        download.write_all(request.as_bytes()).await.unwrap();
        if count > server::MAX_CONNECTIONS_PER_PEER * 2 / 3 {
            let mut answer = String::new();
            download.read_to_string(&mut answer).await.unwrap();
            assert!(answer.contains("too many transfers"), "{answer}");
        } else {
            held.push(download);
        }
    }
    assert_eq!(ask(&gateway, &gateway.leases.issue(terms())).await.0, 200);
}
