//! However often the runner is killed, each trial ends with one right result.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::provider::Provider;
use crate::support::trial::wakes;
use crate::support::{Background, Scratch, finish, wait_for};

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
fn twenty_kills_of_codex_and_loopx_repeat_no_finished_work() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let tasks = six_tasks(
        &scratch,
        "artifacts = ['log']\n[agent]\ntimeout_sec = 3000",
        "",
        "[ $(uniq log | tr -d '\n') = firstsecond ]",
    );
    for (task, _) in &tasks {
        scratch.instruct(task, &[("step", "echo first >> log"), ("submit", "echo second >> log")]);
    }
    kill_20_times(&scratch, 5, 9000, || provider.job(&scratch, &["-n", "2"]));
    let mut adoptions = 0;
    for (task, reward) in &tasks {
        scratch.assert_reward(task, *reward);
        let result = scratch.result(task);
        assert_eq!(result["lhtb_docker"]["earlier_attempts"], json!([]));
        // Only the block that a kill cut short may run again.
        let cut = wakes(&result).iter().filter(|wake| wake["outcome"] == "interrupted").count();
        let runs = scratch.read(scratch.trial(task).join("artifacts/app/log")).lines().count();
        assert!(runs <= 2 + cut, "{task}: {runs} runs, {cut} cut");
        adoptions += result["lhtb_docker"]["resumes"].as_u64().unwrap();
    }
    assert!(adoptions > 0);
}
