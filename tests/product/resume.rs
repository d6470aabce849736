//! A job survives its runner: kills, signals, and what changed in between.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::engine::Owned;
use crate::support::provider::{PLAIN, Provider};
use crate::support::trial::{GATE, open_gate, shell};
use crate::support::{Background, Scratch, docker, finish, wait_for};

/// Leaves a loop that writes to /tmp/ticks, once, and waits at the gate.
fn ticking(scratch: &Scratch, task: &str) {
    let tick = "[ -e /tmp/ticks ] || (set -m; nohup bash -c 'while :; do echo >> /tmp/ticks; sleep 0.05; done' > /dev/null 2>&1 &)";
    scratch.task(task, "[agent]\ntimeout_sec = 3000", &format!("{tick}; {GATE}"), "true");
}

fn is_ticking(container: &str) -> bool {
    shell(container, "was=$(wc -l < /tmp/ticks); sleep 1; [ $was != $(wc -l < /tmp/ticks) ]").status == Some(0)
}

#[test]
fn a_killed_runners_agent_is_frozen_and_its_trial_adopted_with_the_time_that_it_had() {
    let (scratch, provider) = (Scratch::new(), Provider::start(""));
    ticking(&scratch, "task");
    scratch.task("done", "", "true", "true");
    let mut runner = Background::start(&mut provider.job(&scratch, &PLAIN));
    let container = scratch.at_gate("task", &mut runner);
    wait_for("the other trial", || scratch.trial("done").join("result.json").exists().then_some(()));

    let resume = |flags: &[&str]| provider.serve(scratch.command(&[&["resume", "jobs/job"], flags].concat()));
    finish(&mut resume(&[])).exits(1).says("another runner");
    finish(&mut provider.job(&scratch, &PLAIN)).exits(1).says("another runner");
    assert!(is_ticking(&container));
    runner.running();
    runner.signal(Signal::KILL);
    runner.wait();
    std::thread::sleep(Duration::from_secs(4));
    assert!(!is_ticking(&container));

    let changed = [&PLAIN[..], &["--agent-timeout-sec", "4000"]].concat();
    finish(&mut provider.job(&scratch, &changed)).exits(2).says("override_timeout_sec` differs");
    let test = scratch.read("tasks/task/tests/test.sh");
    scratch.write("tasks/task/tests/test.sh", "#!/bin/bash");
    finish(&mut resume(&[])).exits(2).says("have changed");
    scratch.write("tasks/task/tests/test.sh", test);

    let stray = Owned::network(&["--internal"]);
    docker(&["network", "connect", &stray.id, &container]);
    finish(&mut resume(&[])).exits(1).says("is not as planned").says(&stray.id);
    assert!(!is_ticking(&container));
    docker(&["network", "disconnect", &stray.id, &container]);

    scratch.write("jobs/job/result.json", "{\"id\": ").write("jobs/job/my notes/result.json", "mine");
    let mut runner = Background::start(resume(&["-n", "1"]).env("RUNNER_RESTARTS", "2"));
    wait_for("the thaw", || (runner.running().status.is_none() && is_ticking(&container)).then_some(()));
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
    let (scratch, provider) = (Scratch::new(), Provider::start(""));
    ticking(&scratch, "task");
    let mut runner = Background::start(&mut provider.job(&scratch, &PLAIN));
    let container = scratch.at_gate("task", &mut runner);
    runner.signal(Signal::TERM);
    runner.wait().exits(130).says("lhtb-docker resume jobs/job");
    assert!(!is_ticking(&container));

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

#[test]
fn a_trial_whose_agent_had_finished_is_only_graded() {
    let scratch = Scratch::new();
    scratch.task("task", "", "echo >> runs", &format!("{GATE}; [ $(wc -l < runs) = 1 ]"));
    let mut runner = Background::start(&mut scratch.job(&[]));
    let container = scratch.at_gate("task", &mut runner);
    runner.signal(Signal::KILL);
    runner.wait();
    open_gate(&container);
    scratch.run(&["resume", "jobs/job"]).exits(0);
    scratch.assert_reward("task", 1.0);
}
