//! The rules of the listener on LoopX's hand-off socket. The test plays both the guard and the runner.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::located;
use crate::support::Scratch;

struct Listener {
    scratch: Scratch,
    process: Child,
    events: Lines<BufReader<ChildStdout>>,
}

impl Listener {
    fn start() -> Self {
        let scratch = Scratch::new();
        let mut process = Command::new(located("LHTB_TEST_HARBOR_BIN").join("python"))
            .args(["-I", "src/agent/loopx/hand_off.py"])
            .args([scratch.path("private/socket"), scratch.path("wake")])
            .args(["turn", "known"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let events = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut listener = Self { scratch, process, events };
        assert_eq!(listener.event(), json!({"listening": true}));
        listener
    }

    fn event(&mut self) -> Value {
        serde_json::from_str(&self.events.next().unwrap().unwrap()).unwrap()
    }

    /// Saves a decision in `folder`, and returns the request for it.
    fn decide(&self, folder: &str, turn: &str, replan: Value) -> Value {
        let decision =
            json!({"heartbeat_receipt": {"turn_instance_id": turn}, "replan_action_packet": replan}).to_string();
        let path = self.scratch.path(folder).join("decision.json");
        self.scratch.write(&path, &decision);
        json!({"path": path, "sha256": hex::encode(Sha256::digest(decision))})
    }

    fn send(&self, request: impl ToString) -> UnixStream {
        let mut guard = UnixStream::connect(self.scratch.path("private/socket")).unwrap();
        guard.write_all((request.to_string() + "\n").as_bytes()).unwrap();
        guard
    }

    fn answer_to(&self, request: impl ToString) -> String {
        let mut answer = String::new();
        // A request that was not read to its end resets the connection.
        let _ = self.send(request).read_to_string(&mut answer);
        answer
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn replan(obligation: &str) -> Value {
    json!({"decision": "replan_required", "obligation_id": obligation})
}

fn release(request: &Value) -> String {
    format!("{}\n", json!({"released": true, "sha256": request["sha256"]}))
}

#[test]
fn only_the_first_sight_of_a_new_replan_is_held() {
    let mut listener = Listener::start();
    let settlement = json!({"decision": "replan_required", "obligation_id": "old", "settlement_only": true});
    for packet in [Value::Null, settlement, replan("known")] {
        let request = listener.decide("wake/decision-1", "turn", packet);
        assert_eq!(listener.answer_to(&request), release(&request));
    }

    let request = listener.decide("wake/decision-2", "turn", replan("new"));
    let mut guard = listener.send(&request);
    let mut answer = String::new();
    assert_eq!(listener.event(), json!({"replan": "new"}));
    guard.set_read_timeout(Some(std::time::Duration::from_millis(300))).unwrap();
    assert!(guard.read_to_string(&mut answer).is_err(), "it was not held");
    listener.process.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    guard.set_read_timeout(None).unwrap();
    guard.read_to_string(&mut answer).unwrap();
    assert_eq!([answer, listener.answer_to(&request)], [release(&request), release(&request)]);
}

#[test]
fn a_bad_request_is_refused_once_and_the_next_is_served() {
    let mut listener = Listener::start();
    let at = |path: &Path, request: &Value| json!({"path": path, "sha256": request["sha256"]}).to_string();
    let elsewhere = listener.decide("earlier-wake/decision-1", "turn", replan("new"));
    let missing = listener.scratch.path("wake/decision-missing/decision.json");
    assert_eq!(listener.answer_to(at(&missing, &elsewhere)), "");
    assert!(listener.event()["refused"].is_string() && !listener.scratch.path("wake").exists());

    let good = listener.decide("wake/decision-1", "turn", Value::Null);
    let path = |name: &str| listener.scratch.path(name).join("decision.json");
    std::os::unix::fs::symlink("../earlier-wake/decision-1", listener.scratch.path("wake/decision-link")).unwrap();
    let bad = [
        "not JSON".to_owned(),
        "[]".to_owned(),
        "x".repeat(10_000),
        elsewhere.to_string(),
        at(&path("wake/decision-link"), &elsewhere),
        at(&path("wake/decision-1/../../earlier-wake/decision-1"), &elsewhere),
        at(&path("wake/decision-1"), &elsewhere),
        listener.decide("wake/decision-2", "earlier-turn", replan("new")).to_string(),
    ];
    for request in bad {
        assert_eq!(listener.answer_to(&request), "", "{request:.200}");
        assert!(listener.event()["refused"].is_string(), "{request:.200}");
        assert_eq!(listener.answer_to(&good), release(&good));
    }
    drop(listener.process.stdin.take());
    assert!(listener.events.next().is_none() && listener.process.wait().unwrap().success());
}
