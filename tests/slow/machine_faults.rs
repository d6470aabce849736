//! Faults of the engine and the disk are reported as what they are, and cost no more than they must.

use rustix::process::Signal;
use serde_json::json;

use crate::support::images::ensure_base;
use crate::support::proxy::{Proxy, Spoil};
use crate::support::shapes::repeat_until_done;
use crate::support::trial::{GATE, agent_end, each, open_gate, phases};
use crate::support::{Background, Scratch, docker, finish};

#[test]
fn a_removed_container_uses_a_retry_and_then_waits_for_the_users_word() {
    let scratch = Scratch::new();
    scratch.task("task", "", GATE, "true");
    let mut runner = Background::start(scratch.job(&[]).env("LHTB_MAX_RETRIES", "1"));
    for _ in 0..2 {
        docker(&["rm", "--force", &scratch.at_gate("task", &mut runner)]);
    }
    runner.wait().exits(1).says("the container was removed").says("starts this trial again");
    assert!(!scratch.trial("task").join("result.json").exists());

    let mut runner = Background::start(&mut scratch.command(&["resume", "jobs/job"]));
    open_gate(&scratch.at_gate("task", &mut runner));
    runner.wait().exits(0);
    scratch.assert_reward("task", 1.0);
    let earlier = scratch.result("task")["lhtb_docker"]["earlier_attempts"].clone();
    assert_eq!(each(earlier.as_array().unwrap(), "/retried"), json!([true, false]));
    scratch.assert_nothing_left();
}

/// `cargo test --test sweep` tries every call in every way.
#[test]
fn a_trial_keeps_its_work_and_its_reward_while_one_call_in_ten_is_spoiled() {
    ensure_base();
    let proxy = Proxy::spoiling_one_in(10, 1);
    // How many calls a trial makes depends on the machine, so one trial may meet too few faults.
    for _ in 0..3 {
        let scratch = Scratch::new();
        scratch.task_with_sidecar_and_steps();
        repeat_until_done(10, || {
            let mut job = scratch.job(&[]);
            job.env("DOCKER_HOST", proxy.host());
            job
        });
        scratch.assert_whole("task");
        if proxy.spoiled() > 5 {
            break;
        }
    }
    assert!(proxy.spoiled() > 5);
}

#[test]
fn a_reward_that_cannot_be_fetched_parks_the_trial_with_its_work() {
    for spoil in [Spoil::Cut(700), Spoil::Refuse(500, "no")] {
        let proxy =
            Proxy::spoiling(move |call| (call.starts_with("GET") && call.contains("verifier")).then_some(spoil));
        let scratch = Scratch::new();
        // The log is too large for the warden to carry.
        scratch.task("task", "", "echo >> runs", "head -c 2M /dev/zero; [ $(wc -l < runs) = 1 ]");
        finish(scratch.job(&[]).env("DOCKER_HOST", proxy.host())).exits(1).says("has no result");
        scratch.run(&["resume", "jobs/job"]).exits(0);
        scratch.assert_whole("task");
    }
}

#[test]
fn a_lost_engine_parks_the_job() {
    let scratch = Scratch::new();
    let proxy = Proxy::start();
    scratch.task("task", "", GATE, "true");
    let mut runner = Background::start(scratch.job(&[]).env("DOCKER_HOST", proxy.host()));
    let container = scratch.at_gate("task", &mut runner);
    proxy.cut();
    runner.wait().exits(1).says("connection to the Docker engine").says("lhtb-docker resume");
    assert!(!scratch.trial("task").join("result.json").exists());
    open_gate(&container);
    scratch.run(&["resume", "jobs/job"]).exits(0);
    scratch.assert_reward("task", 1.0);
}

#[test]
fn a_second_signal_ends_a_runner_whose_engine_is_silent() {
    let scratch = Scratch::new();
    let proxy = Proxy::start();
    scratch.task("task", "", GATE, "true");
    let mut runner = Background::start(scratch.job(&[]).env("DOCKER_HOST", proxy.host()));
    scratch.at_gate("task", &mut runner);
    proxy.silence();
    runner.signal(Signal::INT);
    runner.signal(Signal::TERM);
    let outcome = runner.wait().exits(130);
    assert!(!outcome.stderr.contains("is parked"), "{outcome:?}");
    scratch.run(&["clean", "jobs/job", "-y"]).exits(0);
    scratch.assert_nothing_left();
}

#[test]
fn a_trial_waits_for_a_subnet() {
    let mut refusals = [Spoil::Refuse(400, "all predefined address pools have been fully subnetted"); 2].into_iter();
    let proxy = Proxy::spoiling(move |call| if call.contains("/networks/create") { refusals.next() } else { None });
    let scratch = Scratch::new();
    finish(&mut Scratch::new().task("shared-networks", "", "true", "true").job(&[])).exits(0);
    scratch.task("task", "", "true", "getent hosts side");
    scratch.write(
        "tasks/task/environment/docker-compose.yaml",
        "services: {side: {image: $PREBUILT_IMAGE_NAME, command: sleep 3000}}",
    );
    finish(scratch.job(&[]).env("DOCKER_HOST", proxy.host())).exits(0);
    scratch.assert_reward("task", 1.0);
    assert!(scratch.read("jobs/job/events.jsonl").contains("waiting_for_network"));
    scratch.assert_nothing_left();
}

#[test]
fn a_full_disk_starts_no_trial() {
    let scratch = Scratch::new();
    scratch.task("task", "", "true", "true");
    finish(scratch.job(&[]).env("LHTB_MIN_FREE_DISK_MB", "1000000000")).exits(1).says("MiB free").says("resume");
    assert!(scratch.trials("task").is_empty());
    finish(scratch.command(&["resume", "jobs/job"]).env("LHTB_MIN_FREE_DISK_MB", "1")).exits(0);
    scratch.assert_reward("task", 1.0);
}

#[test]
fn each_way_that_a_phase_ends_is_recorded() {
    let scratch = Scratch::new();
    scratch.task("status", "", "exit 137", "true");
    scratch.task("memory", "[environment]\nmemory_mb = 64", "exec tail /dev/zero", "true");
    scratch.task("timeout", "[agent]\ntimeout_sec = 1", "sleep 3000", "true");
    scratch.task(
        "death",
        "",
        "for p in /proc/[0-9]*; do grep -qa '^sleep.infinity' $p/cmdline && kill -9 ${p#/proc/}; done; sleep 3000",
        "true",
    );
    // A container's first process cannot be killed from inside, so the sleep must be its child.
    scratch.write("tasks/death/environment/docker-compose.yaml", "services: {main: {init: true}}");
    finish(&mut scratch.job(&[])).exits(1).says("ContainerDiedError");
    let end = |task| phases(&scratch.result(task))[0]["end"].clone();
    assert_eq!(json!([end("status")["cause"], end("status")["exit_status"]]), json!(["exited", 137]));
    assert_eq!([&end("memory")["cause"], &end("death")["cause"]], ["out_of_memory", "container_died"]);
    assert_eq!(agent_end(&scratch.result("timeout"))["cause"], "timeout");
    let record = &scratch.result("status")["lhtb_docker"];
    assert!(record["peak_memory_bytes"].as_u64() > Some(0) && record["cpu_sec"].is_f64(), "{record:#}");
}
