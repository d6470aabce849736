//! Money that is not known is not zero.

use super::*;

fn stream(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

#[tokio::test]
async fn a_request_is_metered_estimated_or_free_by_how_far_it_came() {
    let text = || json!({"type": "response.output_text.delta", "delta": "x".repeat(4000)});
    let end = |kind: &str, usage: Value| json!({"type": kind, "response": {"output": [{}], "usage": usage}});
    let usage = || json!({"input_tokens": 7, "output_tokens": 2});
    let estimate = 1000 + question().to_string().len().div_ceil(4) as u64;
    for (status, body, reported, estimated) in [
        (200, stream(&[text(), end("response.completed", usage())]), 9, 0),
        (200, stream(&[text(), end("response.incomplete", usage())]), 9, 0),
        (200, stream(&[text(), json!({"type": "error"}), end("response.failed", usage())]), 9, 0),
        (200, stream(&[text(), end("response.completed", Value::Null)]), 0, estimate),
        (
            200,
            stream(&[text(), end("response.completed", json!({"input_tokens": 0, "output_tokens": 0}))]),
            0,
            estimate,
        ),
        (200, stream(&[text(), end("response.completed", json!({"total_tokens": 9}))]), 0, estimate),
        (200, stream(&[text()]), 0, estimate),
        (200, "<html>".to_owned(), 0, 0),
        (500, String::new(), 0, 0),
    ] {
        let reply = body.clone();
        let mock = Mock::start(move |_| server::whole(StatusCode::from_u16(status).unwrap(), reply.clone())).await;
        let gateway = gateway(&mock.upstream).await;
        let lease = gateway.leases.issue(Terms { billing: Billing::at(1.0, 0.0, 1.0), ..terms() });
        ask(&gateway, &lease).await;
        let Spend { usage, cost_usd, unmetered } = lease.close().spend;
        let dollars = |tokens: u64| (tokens > 0).then_some(tokens as f64);
        assert_eq!((usage.total(), cost_usd), (reported, dollars(reported)), "{body:.300}");
        let seen = (unmetered.requests, unmetered.estimated_tokens, unmetered.estimated_cost_usd);
        assert_eq!(seen, (u64::from(estimated > 0), estimated, dollars(estimated)), "{body:.300}");
    }
}

#[tokio::test]
async fn the_end_of_a_lease_charges_the_request_that_it_cuts_off() {
    let (_model, upstream) = scripted("faults: [{play: silent-stream}]").await;
    let gateway = gateway(&upstream).await;
    let meter = Meter::new(Spend::default(), Caps::default(), Refusal::TrialCap);
    let lease = gateway.leases.issue(Terms { meters: vec![meter.clone()], ..terms() });
    let _response = post(&gateway, lease.token(), "/v1/responses").json(&question()).send().await.unwrap();
    assert_eq!((lease.facts().in_flight.unmetered.requests, meter.spend().unmetered.requests), (1, 0));
    let facts = lease.close();
    assert_eq!((facts.spend.unmetered.requests, meter.spend()), (1, facts.spend));
}

#[tokio::test]
async fn a_cap_holds_on_estimates_alone() {
    for caps in [Caps { tokens: Some(5), usd: None }, Caps { tokens: None, usd: Some(5.0) }] {
        let mock = Mock::healthy().await;
        let gateway = gateway(&mock.upstream).await;
        let meters = vec![Meter::new(Spend::default(), caps, Refusal::TrialCap)];
        let lease = gateway.leases.issue(Terms { meters, billing: Billing::at(1.0, 0.0, 0.0), ..terms() });
        assert_eq!([ask(&gateway, &lease).await.0, ask(&gateway, &lease).await.0], [200, 400]);
        assert_eq!((mock.requests(), lease.facts().refusal), (1, Some(Refusal::TrialCap)));
    }
}

#[tokio::test]
async fn a_broken_stream_is_estimated_from_the_counts_that_it_gave_and_base64_is_no_text() {
    let counts = json!({"input_tokens": 10, "cache_read_input_tokens": 2000, "output_tokens": 1});
    let start = |usage: Value| json!({"type": "message_start", "message": {"usage": usage}});
    let text = json!({"type": "content_block_delta", "delta": {"text": "x".repeat(400)}});
    let error = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let image = json!({"type": "image", "source": {"type": "base64", "data": "iVB/Rw+0".repeat(500_000)}});
    let prose = json!({"type": "text", "text": "Some words. ".repeat(10_000)});
    for (opening, block, tokens, usd) in [
        (start(counts), &image, 2110..2111, 310.0..310.1),
        (start(Value::Null), &image, 1700..1800, 1700.0..1800.0),
        (start(Value::Null), &prose, 30_100..30_200, 30_100.0..30_200.0),
    ] {
        let reply = stream(&[opening, text.clone(), error.clone()]);
        let mock = Mock::start(move |_| server::whole(StatusCode::OK, reply.clone())).await;
        let gateway = gateway(&mock.upstream).await;
        let billing = Billing::at(1.0, 0.1, 1.0);
        let lease = gateway.leases.issue(Terms { formats: &ApiFormat::ALL, billing, ..terms() });
        let body = json!({"model": MODEL, "stream": true, "messages": [{"role": "user", "content": [block]}]});
        let response = post(&gateway, lease.token(), "/v1/messages").json(&body).send().await.unwrap();
        drop(response.bytes().await);
        let unmetered = lease.close().spend.unmetered;
        assert!(tokens.contains(&unmetered.estimated_tokens), "{unmetered:?}");
        assert!(usd.contains(&unmetered.estimated_cost_usd.unwrap()), "{unmetered:?}");
    }
}

#[tokio::test]
async fn a_cap_in_dollars_holds_on_reported_costs_and_stops_the_job_where_there_are_none() {
    for (usage, header, answers, refusal) in [
        (json!({"input_tokens": 7, "output_tokens": 2, "cost": 2}), "0", 3, Refusal::TrialCap),
        (json!({"input_tokens": 7, "output_tokens": 2}), "3.0", 2, Refusal::TrialCap),
        (json!({"input_tokens": 7, "output_tokens": 2}), "0", 1, Refusal::JobCap),
    ] {
        let reply = stream(&[json!({"type": "response.completed", "response": {"output": [{}], "usage": usage}})]);
        let mock = Mock::start(move |_| {
            let mut response = server::whole(StatusCode::OK, reply.clone());
            response.headers_mut().insert("x-litellm-response-cost", header.parse().unwrap());
            response
        })
        .await;
        let gateway = gateway(&mock.upstream).await;
        let meters = vec![Meter::new(Spend::default(), Caps { tokens: None, usd: Some(5.0) }, Refusal::TrialCap)];
        let lease = gateway.leases.issue(Terms { meters, ..terms() });
        for _ in 0..4 {
            ask(&gateway, &lease).await;
        }
        assert_eq!((mock.requests(), lease.facts().refusal), (answers, Some(refusal)));
    }
}
