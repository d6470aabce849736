//! The free check of the endpoint and the key.

use super::*;

#[tokio::test]
async fn the_right_key_passes_and_a_wrong_one_is_named_but_not_shown() {
    let (_model, right) = scripted(&format!("key: {KEY}")).await;
    assert_eq!(check_endpoint(&right).await.unwrap(), None);
    let (_model, wrong) = scripted("key: another").await;
    let error = check_endpoint(&wrong).await.unwrap_err();
    assert!(error.message.contains("refuses the key") && !error.to_string().contains(KEY), "{error}");
}

#[tokio::test]
async fn without_a_model_list_an_empty_request_decides() {
    for (models, responses, verdict) in [
        (404, 400, "fine"),
        (403, 422, "fine"),
        (404, 401, "refuses the key"),
        (404, 402, "quota"),
        (404, 404, "does not serve"),
        (503, 503, "untested"),
    ] {
        let status = move |head: &Parts| if head.uri == "/v1/models" { models } else { responses };
        let mock = Mock::start(move |head| server::whole(StatusCode::from_u16(status(head)).unwrap(), "")).await;
        let outcome = check_endpoint(&mock.upstream).await.unwrap_or_else(|error| Some(error.message));
        assert!(outcome.as_deref().unwrap_or("fine").contains(verdict), "{outcome:?}");
        assert_eq!(mock.received.lock().unwrap()[1].1, "{}");
    }
}

#[tokio::test]
async fn a_closed_port_and_bad_settings_are_errors() {
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(loopback()).unwrap();
    let closed = upstream(format!("http://{}/v1", closed.local_addr().unwrap()));
    for (upstream, named) in [
        (closed.clone(), "cannot reach"),
        (upstream("localhost:8000/v1".into()), "OPENAI_BASE_URL"),
        (Upstream { key: Secret::new("sk-a\nb"), ..closed }, "OPENAI_API_KEY"),
    ] {
        let error = check_endpoint(&upstream).await.unwrap_err();
        assert!(error.message.contains(named), "{error}");
    }
}
