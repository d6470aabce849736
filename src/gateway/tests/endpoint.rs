//! The free check of the endpoint and the key.

use super::*;

#[tokio::test]
async fn the_right_key_passes_and_a_wrong_one_is_named_but_not_shown() {
    let (_model, right) = scripted(&format!("key: {KEY}")).await;
    assert_eq!(check_endpoint(&right, ApiFormat::Responses).await.unwrap().key, KeyCheck::Accepted);
    let (_model, wrong) = scripted("key: another").await;
    let error = check_endpoint(&wrong, ApiFormat::Responses).await.unwrap_err();
    assert!(error.message.contains("refuses the key") && !error.to_string().contains(KEY), "{error}");
}

#[tokio::test]
async fn the_key_is_good_only_where_it_makes_a_difference_and_an_open_model_list_makes_none() {
    for (with_key, without_key, verdict) in [
        (400, 401, "Accepted"),
        (422, 403, "Accepted"),
        (400, 400, "Untested"),
        (503, 401, "Untested"),
        (401, 401, "refuses the key"),
        (403, 403, "refuses the key"),
        (402, 401, "quota"),
        (404, 404, "does not serve"),
        (200, 200, "does not serve"),
    ] {
        let mock = Mock::start(move |head| {
            if head.uri == "/v1/models" {
                return server::json(StatusCode::OK, &json!({"data": [{"id": MODEL}]}));
            }
            let status = if server::keys(&head.headers).next().is_some() { with_key } else { without_key };
            let mut page = server::whole(StatusCode::from_u16(status).unwrap(), "");
            page.headers_mut().insert("content-type", "text/html".parse().unwrap());
            page
        })
        .await;
        let outcome = check_endpoint(&mock.upstream, ApiFormat::Responses).await;
        assert!(format!("{outcome:?}").contains(verdict), "{with_key}, {without_key}: {outcome:?}");
        assert!(outcome.iter().all(|endpoint| endpoint.models == [MODEL]));
        assert!(mock.received.lock().unwrap().iter().all(|(_, body)| body.is_empty() || body == "{}"));
    }
}

#[test]
fn a_providers_address_holds_no_secret() {
    let upstream = upstream(format!("https://me:password@host.example:8443/{KEY}/v1/?code=secret#part"));
    assert_eq!(upstream.address(), "https://host.example:8443/[key]/v1");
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
        let error = check_endpoint(&upstream, ApiFormat::Responses).await.unwrap_err();
        assert!(error.message.contains(named), "{error}");
    }
}
