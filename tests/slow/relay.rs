//! The relay, on an engine that would not need one.

use std::net::TcpListener;
use std::process::Command;

use serde_json::json;

use crate::support::engine::Owned;
use crate::support::provider::{KEY, Provider};
use crate::support::trial::{each, open_gate, shell, wakes};
use crate::support::{Background, Scratch, docker, finish, wait_for};

fn command_agent(scratch: &Scratch, provider: &Provider, code: &str) -> Command {
    let command = format!("command={}", json!(["bash", "-c", code]));
    let mut job = provider.serve(scratch.job(&["-a", "command", "-m", "m", "--ak", &command]));
    job.env("LHTB_GATEWAY_ROUTE", "relay");
    job
}

/// Shell code that sends the JSON on its stdin to the model.
const ASK: &str =
    r#"curl -sSf -H "Authorization: Bearer $OPENAI_API_KEY" $OPENAI_BASE_URL/chat/completions --data-binary @-"#;

/// Other tests may have relays too, so it is told by the process that listens at the gateway's port.
fn relay_of(main: &str) -> String {
    let port = shell(main, "cat /tmp/gateway").stdout.trim().rsplit(':').next().unwrap().to_owned();
    let listener = finish(Command::new("ss").args(["-Hltnp", "sport", "=", &port])).exits(0).stdout;
    let relays = docker(&["ps", "-q", "--filter", "label=lhtb-docker.shared=relay"]);
    let listens = |id: &&str| {
        let pid = finish(Command::new("docker").args(["inspect", "--format", "{{.State.Pid}}", id])).stdout;
        listener.contains(&format!("pid={},", pid.trim()))
    };
    relays.lines().find(listens).unwrap().to_owned()
}

#[test]
fn a_relay_that_dies_is_the_machines_fault_and_none_outlives_its_runner() {
    let scratch = Scratch::new();
    let provider = Provider::start("faults: [{play: silent-stream}]");
    scratch.task("task", "", "", "[ -e done ]");
    let question = r#"echo '{"model": "m", "stream": true, "messages": []}'"#;
    let gate = "until [ -e /tmp/go ]; do sleep 0.2; done";
    let code = format!(
        "echo $ANTHROPIC_BASE_URL > /tmp/gateway; touch /tmp/waiting; {question} | {ASK} && touch done && {gate}"
    );
    let mut runner = Background::start(&mut command_agent(&scratch, &provider, &code));
    let main = scratch.at_gate("task", &mut runner);
    wait_for("the request", || provider.requests().pop());
    let first = relay_of(&main);
    let inspected = docker(&["inspect", &first]);
    assert!(!inspected.contains(KEY) && inspected.contains(r#""Type": "none""#), "{inspected}");
    docker(&["kill", &first]);

    wait_for("the second wake", || {
        Some(runner.running()).and(shell(&main, "test -e done").status).filter(|&it| it == 0)
    });
    let second = relay_of(&main);
    open_gate(&main);
    runner.wait().exits(0).says("relay has ended");
    scratch.assert_reward("task", 1.0);
    assert_eq!(each(&wakes(&scratch.result("task")), "/outcome"), json!(["interrupted", "completed"]));
    wait_for("the relay's removal", || (!docker(&["ps", "-aq"]).contains(&second)).then_some(()));
}

#[test]
fn large_bodies_pass_whole_while_another_connection_is_not_read() {
    let scratch = Scratch::new();
    let provider = Provider::start("command: cat");
    scratch.task("task", "[agent]\ntimeout_sec = 2000", "", "[ $(tr -cd x < answer | wc -c) -ge 20000000 ]");
    let question = r#"printf '{"model": "m", "messages": [{"role": "user", "content": "%s"}]}' $(head -c 20000000 /dev/zero | tr '\0' x)"#;
    let code = format!(
        "{question} > question; {ASK} < question | {{ head -c 1; touch stuck; sleep 3000; }} & until [ -e stuck ]; do sleep 0.1; done; {ASK} < question > answer"
    );
    finish(&mut command_agent(&scratch, &provider, &code)).exits(0);
    scratch.assert_reward("task", 1.0);
}

#[test]
fn a_port_that_is_taken_and_a_wrong_route_are_named() {
    let scratch = Scratch::new();
    let network = Owned::network(&["--internal"]);
    scratch.task("task", "[environment]\nnetwork_mode = 'allowlist'\nallowed_hosts = ['a.test']", "true", "true");
    let taken = TcpListener::bind((network.inspect("{{(index .IPAM.Config 0).Gateway}}"), 0)).unwrap();
    let with_route = |route: &str| {
        let mut job = scratch.job(&[]);
        job.env("LHTB_MODELONLY_NETWORK", &network.id).env("LHTB_GATEWAY_ROUTE", route);
        finish(job.env("LHTB_GATEWAY_PORT", taken.local_addr().unwrap().port().to_string()))
    };
    with_route("Auto").exits(1).says("another LHTB_GATEWAY_PORT");
    with_route("relay").exits(1).says("Address already in use");
    with_route("tunnel").exits(2).says("auto, bind or relay");
}
