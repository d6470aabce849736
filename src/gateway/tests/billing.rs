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
        let price = Price { input: 1e6, cached_input: 0.0, cache_write: None, output: 1e6 };
        let lease = gateway.leases.issue(Terms { price: Some(price), ..terms() });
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
    let price = Price { input: 1e6, cached_input: 0.0, cache_write: None, output: 0.0 };
    for caps in [Caps { tokens: Some(5), usd: None }, Caps { tokens: None, usd: Some(5.0) }] {
        let mock = Mock::healthy().await;
        let gateway = gateway(&mock.upstream).await;
        let meters = vec![Meter::new(Spend::default(), caps, Refusal::TrialCap)];
        let lease = gateway.leases.issue(Terms { meters, price: Some(price), ..terms() });
        assert_eq!([ask(&gateway, &lease).await.0, ask(&gateway, &lease).await.0], [200, 400]);
        assert_eq!((mock.requests(), lease.facts().refusal), (1, Some(Refusal::TrialCap)));
    }
}
