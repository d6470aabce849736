//! Whatever interrupts a trial, its work is neither lost nor done twice.

use rustix::process::Signal;
use serde_json::json;

use crate::support::provider::{PLAIN, Provider};
use crate::support::proxy::Proxy;
use crate::support::shapes::SIDECAR;
use crate::support::trial::{GATE, each, open_gate, shell, wakes};
use crate::support::{Background, Scratch, docker, finish, wait_for};

/// Waits at the gate only the first time.
fn gate_once() -> String {
    format!("[ -e /tmp/waiting ] || {{ {GATE}; }}")
}

#[test]
fn stopped_containers_are_started_fenced_and_used_again_and_the_result_says_so() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let toml = "[environment]\nallow_internet = false\nhealthcheck = {command = 'echo >> /tmp/checks'}";
    let work = format!("[ -e /tmp/waiting ] || touch before; {}; touch after", gate_once());
    let check = "[ -e before -a -e after -a $(wc -l < /tmp/checks) = 2 ] && getent hosts side";
    scratch.task("task", toml, &work, check).write("tasks/task/environment/docker-compose.yaml", SIDECAR);
    let mut runner = Background::start(&mut provider.job(&scratch, &PLAIN));
    scratch.at_gate("task", &mut runner);
    runner.signal(Signal::KILL);
    runner.wait();
    scratch.objects("container").iter().for_each(|container| drop(docker(&["kill", container])));

    finish(&mut provider.job(&scratch, &PLAIN)).exits(0).says("its processes were lost");
    scratch.assert_whole("task");
    let record = &scratch.result("task")["lhtb_docker"];
    assert_eq!(record["restarts"], 1);
    assert_eq!(record["fence"].as_array().unwrap().last().unwrap(), "reject everything else");
    scratch.run(&["report", "jobs/job"]).exits(0).says("processes");
}

#[test]
fn a_sidecar_that_is_removed_or_stopped_from_outside_never_lowers_a_reward() {
    for (verb, status) in [(&["rm", "--force"][..], 1), (&["kill"], 0)] {
        let scratch = Scratch::new();
        scratch
            .task("task", "", GATE, "getent hosts side")
            .write("tasks/task/environment/docker-compose.yaml", SIDECAR);
        let mut runner = Background::start(&mut scratch.job(&[]));
        let main = scratch.at_gate("task", &mut runner);
        let side = scratch.objects("container").into_iter().find(|id| *id != main).unwrap();
        docker(&[verb, &[&side]].concat());
        open_gate(&main);
        runner.wait().exits(status).says("the sidecar side was");
        match status {
            0 => scratch.assert_whole("task"),
            _ => assert!(!scratch.trial("task").join("result.json").exists()),
        }
    }
}

#[test]
fn a_stream_that_breaks_during_a_wake_is_not_codexs_failure() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let proxy = Proxy::start();
    scratch.task("task", "", &format!("{}; touch done", gate_once()), "[ -e done ]");
    let mut runner = Background::start(provider.job(&scratch, &PLAIN).env("DOCKER_HOST", proxy.host()));
    scratch.at_gate("task", &mut runner);
    proxy.cut_streams();
    runner.wait().exits(0);
    scratch.assert_whole("task");
    assert_eq!(each(&wakes(&scratch.result("task")), "/outcome"), json!(["interrupted", "completed"]));
}

#[test]
fn a_setup_script_that_outlives_its_runner_does_not_run_again() {
    let scratch = Scratch::new();
    scratch
        .task("task", "[[steps]]\nname = 'only'", "false", "false")
        .step("task", "only", "true", "[ $(wc -l < setups) = 1 ]")
        .write("tasks/task/steps/only/workdir/setup.sh", format!("echo >> setups; {GATE}"));
    let mut runner = Background::start(&mut scratch.job(&[]));
    let container = scratch.at_gate("task", &mut runner);
    runner.signal(Signal::KILL);
    runner.wait();
    open_gate(&container);
    scratch.run(&["resume", "jobs/job"]).exits(0);
    scratch.assert_whole("task");
}

#[test]
fn a_task_that_is_edited_or_moved_during_its_trial_parks_that_trial_and_no_other() {
    let scratch = Scratch::new();
    for task in ["edited", "moved", "untouched"] {
        scratch.task(task, "", &format!("echo >> runs; {GATE}"), "[ $(wc -l < runs) = 1 ]");
    }
    let mut runner = Background::start(&mut scratch.job(&[]));
    let containers = ["edited", "moved", "untouched"].map(|task| scratch.at_gate(task, &mut runner));
    let test = scratch.read("tasks/edited/tests/test.sh");
    scratch.write("tasks/edited/tests/test.sh", "#!/bin/bash\necho 0 > /logs/verifier/reward.txt");
    std::fs::rename(scratch.path("tasks/moved"), scratch.path("elsewhere")).unwrap();
    containers.iter().for_each(|container| open_gate(container));
    runner.wait().exits(1).says("tests/test.sh").says("tasks/moved");
    scratch.assert_whole("untouched");

    scratch.write("tasks/edited/tests/test.sh", test);
    std::fs::rename(scratch.path("elsewhere"), scratch.path("tasks/moved")).unwrap();
    scratch.run(&["resume", "jobs/job"]).exits(0);
    ["edited", "moved"].iter().for_each(|task| scratch.assert_whole(task));
}

#[test]
fn a_separate_verifier_that_dies_once_is_started_again() {
    let scratch = Scratch::new();
    scratch.task("task", "[verifier]\nenvironment_mode = 'separate'", "true", &format!("{GATE}; true"));
    scratch.write("tasks/task/environment/docker-compose.yaml", "services: {main: {init: true}}");
    let mut runner = Background::start(&mut scratch.job(&[]));
    // From inside, so that the engine has no word of a stop, as after its own restart.
    let kill = "for p in /proc/[0-9]*; do grep -qa '^sleep.infinity' $p/cmdline && kill -9 ${p#/proc/}; done";
    let first = scratch.at_gate("task", &mut runner);
    shell(&first, kill);
    open_gate(&wait_for("another verifier", || {
        runner.running();
        scratch.waiting_at_gate("task").filter(|container| *container != first)
    }));
    runner.wait().exits(0);
    scratch.assert_whole("task");
}
