//! A job survives its runner: kills, signals, and what changed in between.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::engine::Owned;
use crate::support::provider::{PLAIN, Provider};
use crate::support::trial::{GATE, open_gate, shell};
use crate::support::{Background, Scratch, docker, finish, wait_for};

/// Leaves a loop that writes to /tmp/ticks, once, and waits at the gate.
fn ticking(scratch: &Scratch, task: &str) {
    let tick = "[ -e /tmp/ticks ] || (set -m; nohup bash -c 'echo $$ > /tmp/ticker; while :; do echo >> /tmp/ticks; sleep 0.05; done' > /dev/null 2>&1 &)";
    scratch.task(task, "[agent]\ntimeout_sec = 3000", &format!("{tick}; {GATE}"), "true");
}

fn await_tick(container: &str) {
    let ticks = || shell(container, "wc -l < /tmp/ticks").stdout;
    let before = wait_for("the first tick", || Some(ticks()).filter(|count| !count.is_empty()));
    wait_for("a tick", || (ticks() != before).then_some(()));
}

/// By the kernel's word, which a busy machine cannot fake as it can a pause between ticks.
fn is_frozen(container: &str) -> bool {
    shell(container, "grep ^State /proc/$(cat /tmp/ticker)/status").exits(0).stdout.contains("stopped")
}

#[test]
fn a_killed_runners_agent_is_frozen_and_its_trial_adopted_with_the_time_that_it_had() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    ticking(&scratch, "task");
    scratch.task("done", "", "true", "true");
    let mut runner = Background::start(&mut provider.job(&scratch, &PLAIN));
    let container = scratch.at_gate("task", &mut runner);
    wait_for("the other trial", || scratch.trial("done").join("result.json").exists().then_some(()));

    let resume = |flags: &[&str]| provider.serve(scratch.command(&[&["resume", "jobs/job"], flags].concat()));
    finish(&mut resume(&[])).exits(1).says("another runner");
    finish(&mut provider.job(&scratch, &PLAIN)).exits(1).says("another runner");
    await_tick(&container);
    runner.running();
    runner.signal(Signal::KILL);
    runner.wait();
    wait_for("the freeze", || is_frozen(&container).then_some(()));
    // The pause that must not be charged.
    std::thread::sleep(Duration::from_secs(5));

    let changed = [&PLAIN[..], &["--agent-timeout-sec", "4000"]].concat();
    finish(&mut provider.job(&scratch, &changed)).exits(2).says("override_timeout_sec` differs");
    let test = scratch.read("tasks/task/tests/test.sh");
    scratch.write("tasks/task/tests/test.sh", "#!/bin/bash");
    finish(&mut resume(&[])).exits(2).says("have changed");
    scratch.write("tasks/task/tests/test.sh", test);

    let stray = Owned::network(&["--internal"]);
    docker(&["network", "connect", &stray.id, &container]);
    finish(&mut resume(&[])).exits(1).says("is not as planned").says(&stray.id);
    assert!(is_frozen(&container));
    docker(&["network", "disconnect", &stray.id, &container]);

    scratch.write("jobs/job/result.json", "{\"id\": ").write("jobs/job/my notes/result.json", "mine");
    let mut runner = Background::start(resume(&["-n", "1"]).env("RUNNER_RESTARTS", "2"));
    await_tick(&container);
    runner.running();
    open_gate(&container);
    runner.wait().exits(0);
    scratch.assert_reward("task", 1.0);
    let record = &scratch.result("task")["lhtb_docker"];
    assert!(record["services"][0]["container_id"].as_str().unwrap().starts_with(&container));
    let step = &record["steps"][0];
    let [began, ended] = ["started_at", "finished_at"]
        .map(|key| step["agent"][key].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap());
    assert!(
        step["spent_sec"].as_f64().unwrap() + 5.0 < (ended - began).as_seconds_f64(),
        "the pause was charged: {step:#}"
    );
    assert_eq!(scratch.json("jobs/job/result.json")["stats"]["n_completed_trials"], 2);
    assert_eq!(scratch.read("jobs/job/my notes/result.json"), "mine");
    scratch.assert_nothing_left();
}

#[test]
fn a_signal_parks_the_job_and_a_container_that_is_gone_costs_an_attempt_that_is_kept() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    ticking(&scratch, "task");
    let mut runner = Background::start(&mut provider.job(&scratch, &PLAIN));
    let container = scratch.at_gate("task", &mut runner);
    await_tick(&container);
    assert!(!is_frozen(&container));
    runner.signal(Signal::TERM);
    runner.wait().exits(130).says("lhtb-docker resume jobs/job");
    assert!(is_frozen(&container));

    docker(&["rm", "--force", &container]);
    let mut runner = Background::start(&mut provider.job(&scratch, &PLAIN));
    open_gate(&scratch.at_gate("task", &mut runner));
    runner.wait().exits(0);
    scratch.assert_reward("task", 1.0);
    let result = scratch.result("task");
    assert_eq!(result["lhtb_docker"]["earlier_attempts"][0]["exception"]["exception_type"], "ContainerRemovedError");
    assert_eq!(result["agent_result"]["n_input_tokens"], 100 * provider.requests().len());
    assert!(scratch.trial("task").join("attempts/1/agent/wakes/0001/events.jsonl").exists());
}
