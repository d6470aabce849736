//! How a provider's failures are classed, and that none of them leaks the key.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::gateway::failure::Failure;
use ProviderFailure::*;

#[tokio::test]
async fn each_scripted_fault_gets_its_class_and_an_answer_clears_it() {
    for (fault, class, status, retry_after) in [
        ("rate-limit", RateLimited, Some(429), None),
        ("rate-limit, retry_after: 7", RateLimited, Some(429), Some(Duration::from_secs(7))),
        ("server-error", Outage, Some(500), None),
        ("dropped-stream", Outage, None, None),
        ("bad-key", Auth, Some(401), None),
        ("spent-quota", Quota, Some(429), None),
    ] {
        let (_model, upstream) = scripted(&format!("faults: [{{play: {fault}}}]")).await;
        let gateway = gateway(&upstream).await;
        let lease = gateway.leases.issue(terms());
        let response = post(&gateway, lease.token(), "/v1/responses").json(&question()).send().await.unwrap();
        assert_eq!(response.status(), status.unwrap_or(200));
        assert_eq!(response.headers().contains_key("retry-after"), retry_after.is_some());
        let body = response.text().await;
        assert_eq!(body.is_err(), fault == "dropped-stream");
        let body = body.unwrap_or_default();
        let facts = lease.facts();
        let failure = facts.failure.unwrap();
        assert_eq!((failure.class, failure.status, failure.retry_after), (class, status, retry_after), "{fault}");
        assert!(facts.failing.is_some() && facts.scripted && facts.answered == 0);
        assert!(!body.contains(KEY) && !failure.message.contains(KEY), "{body}");

        ask(&gateway, &lease).await;
        let facts = lease.facts();
        assert_eq!((facts.requests, facts.answered, facts.failure, facts.failing), (2, 1, None, None));
    }
}

async fn failure_of(upstream: &Upstream) -> Failure {
    let gateway = gateway(upstream).await;
    let lease = gateway.leases.issue(terms());
    ask(&gateway, &lease).await;
    lease.facts().failure.unwrap()
}

#[tokio::test]
async fn silence_before_or_after_the_headers_is_an_outage() {
    let (_model, silent_stream) = scripted("faults: [{play: silent-stream}]").await;
    let never_accepts = std::net::TcpListener::bind(loopback()).unwrap();
    for upstream in [silent_stream, upstream(format!("http://{}", never_accepts.local_addr().unwrap()))] {
        let failure = failure_of(&Upstream { idle_timeout: Duration::from_millis(200), ..upstream }).await;
        assert!(failure.class == Outage && failure.message.contains("silent"), "{failure:?}");
    }
}

#[tokio::test]
async fn a_stream_that_was_given_up_may_take_longer_when_it_is_asked_for_again() {
    let idle_timeout = Duration::from_millis(300);
    let mock = Mock::start(move |_| {
        server::streamed(tokio::time::sleep(idle_timeout * 2).map(|()| COMPLETED.into()).into_stream())
    })
    .await;
    let gateway = gateway(&Upstream { idle_timeout, ..mock.upstream.clone() }).await;
    let lease = gateway.leases.issue(terms());
    for wanted in [BROKEN, COMPLETED, COMPLETED] {
        assert_eq!(ask(&gateway, &lease).await.1, wanted);
    }
}

#[tokio::test]
async fn a_refused_or_broken_connection_is_an_outage() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(loopback()).unwrap();
    let upstream = upstream(format!("http://{}", socket.local_addr().unwrap()));
    let failure = failure_of(&upstream).await;
    assert!(failure.class == Outage && failure.message.contains("refused"), "{failure:?}");

    let listener = socket.listen(1).unwrap();
    let break_off = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        stream.read_u8().await.unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nff\r\ndata:").await.unwrap();
    };
    assert_eq!(tokio::join!(failure_of(&upstream), break_off).0.class, Outage);
}

#[tokio::test]
async fn a_failure_inside_a_stream_is_classed_by_its_code() {
    let failed = |code: &str| json!({"type": "response.failed", "response": {"error": {"code": code}}});
    for (event, class) in [
        (failed("context_length_exceeded"), ContextWindow),
        (failed("rate_limit_exceeded"), RateLimited),
        (failed("insufficient_quota"), Quota),
        (failed("invalid_prompt"), Refused),
        (failed("server_error"), Outage),
        (json!({"type": "error", "code": "model_not_found"}), ModelNotFound),
    ] {
        let mock = Mock::start(move |_| server::whole(StatusCode::OK, format!("data: {event}\n\n"))).await;
        assert_eq!(failure_of(&mock.upstream).await.class, class);
    }
}

#[tokio::test]
async fn a_200_is_an_answer_only_if_it_holds_one() {
    let event = |kind: &str, response: Value| format!("data: {}\n\n", json!({"type": kind, "response": response}));
    let cut = |reason: &str| event("response.incomplete", json!({"incomplete_details": {"reason": reason}}));
    for (body, class, says) in [
        (String::new(), Outage, "ended before it was complete"),
        ("<html>Sign in</html>".to_owned(), Outage, "Sign in"),
        ("{}".to_owned(), Outage, "no output"),
        (r#"{"output": [{}]}"#.to_owned(), Outage, "without the stream"),
        (r#"{"error": {"code": 402, "message": "Pay."}}"#.to_owned(), Quota, "Pay."),
        ("data: {\"error\": {\"code\": 429, \"message\": \"Wait.\"}}\n\n".to_owned(), RateLimited, "Wait."),
        (event("response.completed", json!({"output": []})), Outage, "no output"),
        (event("response.completed", json!({"status": "failed", "output": [{}]})), Outage, "failed"),
        (cut("content_filter"), Refused, "content_filter"),
    ] {
        let mock = Mock::start(move |_| server::whole(StatusCode::OK, body.clone())).await;
        let failure = failure_of(&mock.upstream).await;
        assert!(failure.class == class && failure.message.contains(says), "{failure:?}, and not {class:?}: {says}");
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Mock::healthy().await;
    let location = elsewhere.upstream.base_url.clone();
    let mock = Mock::start(move |_| {
        let mut response = server::whole(StatusCode::TEMPORARY_REDIRECT, "");
        response.headers_mut().insert("location", location.parse().unwrap());
        response
    })
    .await;
    assert_eq!(failure_of(&mock.upstream).await.status, Some(307));
    assert_eq!(elsewhere.requests(), 0);
}

#[tokio::test]
async fn an_echoed_key_is_masked_in_streams_and_dropped_from_headers() {
    let mock = Mock::start(|_| {
        let chunks = [": ", &KEY[..9], &KEY[9..], "\n\n", COMPLETED].map(bytes::Bytes::from);
        let mut response = server::streamed(futures::stream::iter(chunks));
        response.headers_mut().insert("x-request-id", KEY.parse().unwrap());
        response
    })
    .await;
    let gateway = gateway(&mock.upstream).await;
    let lease = gateway.leases.issue(terms());
    let response = post(&gateway, lease.token(), "/v1/responses").json(&question()).send().await.unwrap();
    assert!(!response.headers().contains_key("x-request-id"));
    assert_eq!(response.text().await.unwrap(), format!(": [key]\n\n{COMPLETED}"));
}
