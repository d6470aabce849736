//! A job survives its runner: kills, signals, and what changed in between.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::engine::Owned;
use crate::support::provider::{PLAIN, Provider};
use crate::support::trial::{GATE, open_gate, shell, wakes};
use crate::support::{Background, Scratch, docker, finish, wait_for};

const LONG: &str = "[agent]\ntimeout_sec = 3000";

/// How many different things have happened to the job's trials.
fn milestones(scratch: &Scratch) -> usize {
    let log = std::fs::read_to_string(scratch.path("jobs/job/events.jsonl")).unwrap_or_default();
    let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let of_trials = events.filter(|event| event["trial"].is_string() && event["event"] != "note");
    BTreeSet::from_iter(of_trials.map(|it| json!([it["trial"], it["event"], it["stage"]]).to_string())).len()
}

/// Kills the runner 20 times, each a random while after a random milestone, and then lets one finish.
fn kill_20_times(scratch: &Scratch, seed: u64, most_delay_ms: u64, mut runner: impl FnMut() -> Command) {
    let mut random = fastrand::Rng::with_seed(seed);
    // Six trials pass at least seven each, so the last trial is never over by then.
    let mut targets = Vec::from_iter((0..20).map(|_| random.usize(0..36)));
    targets.sort_unstable();
    let mut finished = Vec::new();
    for target in targets {
        let mut running = Background::start(&mut runner());
        wait_for("a milestone", || (running.running().status.is_none() && milestones(scratch) >= target).then_some(()));
        std::thread::sleep(Duration::from_millis(random.u64(0..most_delay_ms)));
        running.running();
        running.signal(Signal::KILL);
        running.wait();
        finished.extend(
            scratch.job_files().into_iter().filter(|(path, _)| path.ends_with("/result.json") && path.contains("__")),
        );
    }
    finish(&mut runner()).exits(0);
    let files = scratch.job_files();
    assert!(!finished.is_empty() && finished.iter().all(|file| files.contains(file)), "a finished trial has changed");
    assert_eq!(scratch.json("jobs/job/result.json")["stats"]["n_completed_trials"], 6);
    scratch.assert_nothing_left();
}

/// Six tasks, of which the odd ones pass.
fn six_tasks(scratch: &Scratch, toml: &str, solution: &str, check: &str) -> Vec<(String, f64)> {
    let task = |number: u8| {
        let name = format!("task{number}");
        scratch.task(&name, toml, solution, &format!("{check} && (({number} % 2))"));
        (name, f64::from(number % 2))
    };
    (0..6).map(task).collect()
}

#[test]
fn twenty_kills_leave_each_oracle_trial_one_right_result() {
    let scratch = Scratch::new();
    let tasks = six_tasks(&scratch, "", "sleep 0.3; touch done", "sleep 0.3; [ -e done ]");
    let separate = "artifacts = ['done']\n[verifier]\nenvironment_mode = 'separate'";
    scratch.task("task3", separate, "touch done", "[ -e done ]");
    scratch.write(
        "tasks/task1/environment/docker-compose.yaml",
        "services: {side: {image: $PREBUILT_IMAGE_NAME, command: sleep 3000}}",
    );
    kill_20_times(&scratch, 4, 500, || scratch.job(&["-n", "2"]));
    tasks.iter().for_each(|(task, reward)| scratch.assert_reward(task, *reward));
}

#[test]
fn twenty_kills_of_codex_and_loopx_repeat_no_finished_work() {
    let (scratch, provider) = (Scratch::new(), Provider::start(""));
    let tasks =
        six_tasks(&scratch, &format!("artifacts = ['log']\n{LONG}"), "", "[ $(uniq log | tr -d '\n') = firstsecond ]");
    for (task, _) in &tasks {
        scratch.instruct(task, &[("step", "echo first >> log"), ("submit", "echo second >> log")]);
    }
    kill_20_times(&scratch, 5, 9000, || provider.job(&scratch, &["-n", "2"]));
    let mut went_on = 0;
    for (task, reward) in &tasks {
        scratch.assert_reward(task, *reward);
        let result = scratch.result(task);
        assert_eq!(result["lhtb_docker"]["earlier_attempts"], json!([]));
        // Only the block that a kill cut short may run again.
        let cut = wakes(&result).iter().filter(|wake| wake["outcome"] == "interrupted").count();
        let runs = scratch.read(scratch.trial(task).join("artifacts/app/log")).lines().count();
        assert!(runs <= 2 + cut, "{task}: {runs} runs, {cut} cut");
        went_on += usize::from(cut > 0 && runs == 2);
    }
    assert!(went_on > 0);
}

/// Leaves a loop that writes to /tmp/ticks, once, and waits at the gate.
fn ticking(scratch: &Scratch, task: &str) {
    let tick = "[ -e /tmp/ticks ] || (set -m; nohup bash -c 'while :; do echo >> /tmp/ticks; sleep 0.05; done' > /dev/null 2>&1 &)";
    scratch.task(task, LONG, &format!("{tick}; {GATE}"), "true");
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
