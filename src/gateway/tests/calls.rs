//! What is recorded of each call.

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::*;
use crate::config::Redactor;
use crate::error::{Error, Kind};
use crate::record::{CallLog, TrialDir};

fn recorded(dir: &TrialDir) -> (Terms, UnboundedReceiver<Error>) {
    let (faults, heard) = unbounded_channel();
    let log = Arc::new(CallLog::new(dir.clone(), Redactor::default()));
    let recorder = Recorder { log, wake: "0001".into(), wake_started_at: chrono::Utc::now(), faults };
    (Terms { recorder: Some(recorder), formats: &ApiFormat::ALL, ..terms() }, heard)
}

#[tokio::test]
async fn each_call_is_kept_as_it_was_sent_and_answered_in_every_format_and_whatever_became_of_it() {
    let plays = ["answer", "rate-limit", "dropped-stream", "bad-key", "no-usage", "web-page"];
    let script = format!("faults: [{}]", plays.map(|play| format!("{{play: {play}}}")).join(", "));
    for (path, key) in [("/v1/responses", "input"), ("/v1/chat/completions", "messages"), ("/v1/messages", "messages")]
    {
        for stream in [false, true] {
            let (_model, upstream) = scripted(&script).await;
            let gateway = gateway(&upstream).await;
            let folder = tempfile::tempdir().unwrap();
            let dir = TrialDir(folder.path().into());
            let lease = gateway.leases.issue(recorded(&dir).0);
            let token = lease.token().to_owned();
            let mut exchanged = Vec::new();
            for model in plays.map(|_| MODEL).into_iter().chain(["another"]) {
                let message = format!(r#"{{"role":"user",  "content": "né {token}"}}"#);
                let options = if key == "messages" && stream && path.contains("chat") {
                    r#","stream_options":{"include_usage":true}"#
                } else {
                    ""
                };
                let body = format!(r#"{{ "stream": {stream}, "{key}": [{message}], "model": "{model}"{options} }}"#);
                let response = post(&gateway, &token, path).body(body.clone()).send().await.unwrap();
                exchanged.push((body, response.bytes().await.ok()));
            }
            let facts = lease.close();

            let calls = Vec::from_iter(dir.calls());
            let failures = Vec::from_iter(calls.iter().map(|call| call.failure().is_some()));
            assert_eq!(failures, [false, true, true, true, false, true, true], "{path} {stream}");
            for (call, (body, answer)) in calls.iter().zip(exchanged) {
                let masked = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(&token[5..], &"*".repeat(32));
                assert_eq!(String::from_utf8_lossy(&call.request), masked(body.as_bytes()));
                let was_refused = call.end.as_ref().unwrap().was_refused;
                assert_eq!(was_refused, call.number == 7);
                if let Some(answer) = answer.filter(|_| !was_refused) {
                    assert_eq!(String::from_utf8_lossy(&call.answer), masked(&answer));
                }
                assert!(!String::from_utf8_lossy(&call.answer).contains(KEY));
            }
            let charges =
                calls.iter().flat_map(|call| call.billed()).map(|it| crate::config::Pricing::default().charge(it));
            assert_eq!(charges.map(|charge| charge.spend).sum::<Spend>(), facts.spend, "{path} {stream}");
        }
    }
}

#[tokio::test]
async fn a_request_that_cannot_be_recorded_does_not_leave_and_the_full_disk_is_reported() {
    let mock = Mock::healthy().await;
    let gateway = gateway(&mock.upstream).await;
    let folder = tempfile::tempdir().unwrap();
    let dir = TrialDir(folder.path().into());
    let (terms, mut faults) = recorded(&dir);
    let lease = gateway.leases.issue(terms);
    crate::record::simulated_disk::IS_FULL.set(true);
    assert_eq!((ask(&gateway, &lease).await.0, mock.requests()), (400, 0));
    assert_eq!(faults.try_recv().unwrap().kind, Kind::DiskFull);

    crate::record::simulated_disk::IS_FULL.set(false);
    assert_eq!((ask(&gateway, &lease).await.0, mock.requests()), (200, 1));
    assert_eq!(Vec::from_iter(dir.calls().map(|call| call.number)), [1]);
}
