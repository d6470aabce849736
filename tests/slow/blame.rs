//! An agent is blamed only for a clean wake, and charged only for the time in which it could work.

use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::provider::Provider;
use crate::support::trial::{ASK, GATE, each, exception, open_gate, shell, wakes};
use crate::support::{Background, Scratch, docker, finish, wait_for};

const BASH: [&str; 6] = ["-a", "command", "-m", "openai/test-model", "--ak", r#"command=["bash"]"#];
/// Writes up to ten lines in each second for which it is not frozen.
const COUNTER: &str = "(while :; do echo >> /tmp/count; sleep 0.1; done) > /dev/null 2>&1 &";
/// Takes whatever room there is, up to 255 workers.
const POOL: &str = "setsid bash -c 'grow() { if (($1 < 7)); then grow $(($1 + 1)) & grow $(($1 + 1)) & fi; sleep 300; }; \
                    grow 0' > /dev/null 2>&1 < /dev/null &";

/// A task whose instruction is a script for bash.
fn task(scratch: &Scratch, name: &str, toml: &str, script: &str, check: &str) {
    scratch.task(name, toml, script, check).write(format!("tasks/{name}/instruction.md"), script);
}

fn job(provider: &Provider, scratch: &Scratch, args: &[&str]) -> Command {
    provider.serve(scratch.job(&[&BASH, args].concat()))
}

fn seconds(result: &Value, key: &str) -> f64 {
    result["lhtb_docker"][key].as_f64().unwrap()
}

#[test]
fn a_failure_is_the_agents_own_only_if_its_wake_was_clean() {
    let impatient = ASK.replace("-sSf", "-sSf -m 2");
    let other = ASK.replace("Hello", "Goodbye");
    let streamed = ASK.replace(r#""messages""#, r#""stream": true, "messages""#);
    let searching = ASK.replace(r#""messages""#, r#""web_search_options": {}, "messages""#);
    // What the first request meets, the agent, and then the reward, the exception and the number of wakes.
    let cases = [
        ("answer", format!("{ASK}; exit 1"), json!([0.0, "NonZeroAgentExitCodeError", 1])),
        ("silent-stream", format!("{impatient} && touch done"), json!([1.0, "", 2])),
        ("dropped-stream", format!("until {streamed}; do :; done; touch done"), json!([1.0, "", 1])),
        ("server-error", format!("{ASK}; status=$?; {other}; [ $status = 0 ] && touch done"), json!([1.0, "", 2])),
        ("server-error", format!("{ASK}; {ASK}; exit 1"), json!([0.0, "NonZeroAgentExitCodeError", 2])),
        ("server-error", format!("{ASK} && touch done; {other}"), json!([null, "ApiError", 1])),
        ("server-error", format!("{ASK} || {ASK}"), json!([0.0, "", 1])),
        ("answer", format!("{searching}; {ASK}; exit 1"), json!([null, "BadRequestError", 1])),
        ("answer", format!("{ASK}; touch done; {searching}"), json!([1.0, "", 1])),
    ];
    let check = |play: &str, script: &str, wanted: &Value| {
        let scratch = Scratch::new();
        let provider = Provider::start(&format!("faults: [{{play: {play}}}]"));
        task(&scratch, "task", "", script, "[ -e done ]");
        finish(&mut job(&provider, &scratch, &["--checkpoints", "off"]));
        let result = scratch.result("task");
        let reward = Some(&result["verifier_result"]["rewards"]["reward"]).filter(|_| result["reward_valid"] == true);
        assert_eq!(&json!([reward, exception(&result), wakes(&result).len()]), wanted, "{play} {script}");
    };
    for cases in cases.chunks(3) {
        std::thread::scope(|scope| {
            for (play, script, wanted) in cases {
                scope.spawn(|| check(play, script, wanted));
            }
        });
    }
}

#[test]
fn during_back_off_the_agent_is_frozen_and_its_clock_stands() {
    let scratch = Scratch::new();
    let provider = Provider::start("faults: [{play: rate-limit, times: 2, retry_after: 10}]");
    // The first try ends its wake, and the second is repeated within one.
    let script =
        format!("if [ ! -e /tmp/count ]; then {COUNTER}\n{ASK}; exit; fi\nuntil {ASK}; do sleep 1; done; touch done");
    task(&scratch, "task", "[agent]\ntimeout_sec = 15", &script, "[ -e done ] && [ $(wc -l < /tmp/count) -lt 80 ]");
    finish(&mut job(&provider, &scratch, &[])).exits(0);
    scratch.assert_reward("task", 1.0);
    let result = scratch.result("task");
    assert_eq!(each(&wakes(&result), "/mishaps"), json!([["provider"], ["provider"]]));
    assert!(seconds(&result, "provider_lost_sec") > 15.0, "{result:#}");
}

#[test]
fn while_the_runner_is_suspended_the_agent_is_frozen_and_its_clock_stands() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let script = format!("{COUNTER}\n{ASK}; {GATE}; {ASK} && touch done");
    task(&scratch, "task", "[agent]\ntimeout_sec = 15", &script, "[ -e done ]");
    let mut runner = Background::start(&mut job(&provider, &scratch, &[]));
    let main = scratch.at_gate("task", &mut runner);
    runner.signal(Signal::STOP);
    wait_for("the freeze", || shell(&main, "grep -q stopped /proc/[0-9]*/status").status.filter(|&it| it == 0));
    open_gate(&main);
    let count = || shell(&main, "wc -l < /tmp/count").stdout;
    let before = count();
    std::thread::sleep(Duration::from_secs(15));
    assert_eq!(count(), before);
    runner.signal(Signal::CONT);
    runner.wait().exits(0);
    scratch.assert_reward("task", 1.0);
    let result = scratch.result("task");
    assert_eq!((exception(&result), each(&wakes(&result), "/mishaps")), ("", json!([["suspension"]])));
    assert!(seconds(&result, "suspended_sec") > 15.0, "{result:#}");
}

#[test]
fn a_container_at_its_limit_of_processes_is_saved_graded_and_keeps_its_limit() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    // With builtins alone, because nothing else can start.
    let wait = "SECONDS=0; while [ $SECONDS -lt 4 ]; do :; done";
    let limit = "read limit < /sys/fs/cgroup/pids.max || read limit < /sys/fs/cgroup/pids/pids.max";
    let script = format!("{ASK}\n{POOL}\n{wait}; {limit}; echo $limit > limit");
    task(&scratch, "task", "", &script, "[ $(cat limit) = 64 ]");
    scratch.write("tasks/task/environment/docker-compose.yaml", "services: {main: {pids_limit: 64}}");
    finish(&mut job(&provider, &scratch, &["--checkpoints", "2"])).exits(0);
    scratch.assert_reward("task", 1.0);
    let result = scratch.result("task");
    let checkpoints = result["lhtb_docker"]["checkpoints"].as_array().unwrap();
    assert!(checkpoints.len() > 2 && checkpoints.iter().all(|it| it["missed"].is_null()), "{checkpoints:#?}");
    assert_eq!(each(&wakes(&result), "/outcome"), json!(["completed"]));
    scratch.assert_nothing_left();
}

#[test]
fn without_n_no_more_trials_run_than_the_machine_holds_and_each_records_its_pressure() {
    let cpus = docker(&["info", "--format", "{{.NCPU}}"]);
    for (flags, overlap) in [(&[][..], false), (&["-n", "2"], true)] {
        let scratch = Scratch::new();
        for name in ["one", "two"] {
            scratch.task(name, &format!("[environment]\ncpus = {cpus}"), "sleep 1", "true");
        }
        finish(&mut scratch.job(&[&["-a", "oracle"], flags].concat())).exits(0);
        let results = ["one", "two"].map(|name| scratch.result(name));
        let times = |key: &str| results.iter().map(|result| result[key].as_str().unwrap()).collect::<Vec<_>>();
        assert_eq!(times("started_at").iter().max() < times("finished_at").iter().min(), overlap);
        let measured = results[0]["lhtb_docker"]["cpu_pressure"]["measured_sec"].as_f64();
        assert_eq!(measured >= Some(1.0), std::fs::read("/proc/pressure/cpu").is_ok());
    }
}
