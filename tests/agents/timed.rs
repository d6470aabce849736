//! Timed gradings: on the agent's clock, at no cost to it, and unseen.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::six::{Six, assert_full_reward};
use crate::support::provider::Provider;
use crate::support::trial::{IN_TIME, each, exception, wakes};
use crate::support::{Background, Scratch, finish, wait_for};

/// Adds a line to `ticks` for each half second in which it runs.
const TICKING: &str = "while :; do sleep 0.5; echo >> ticks; done";
/// In every reward, and nowhere else.
const MARK: &str = "73519";

fn boundaries(result: &Value) -> Vec<Value> {
    result["lhtb_docker"]["steps"][0]["timed_gradings"].as_array().cloned().unwrap_or_default()
}

fn log_of(scratch: &Scratch, result: &Value, job: &str) -> Vec<Value> {
    let log = scratch.read(format!("jobs/{job}/{}/process_reward.jsonl", result["trial_name"].as_str().unwrap()));
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Its reward counts the ticks, and it takes `seconds`. It gives none if the agent moves meanwhile.
fn counting_test(seconds: u32) -> String {
    format!(
        "#!/bin/bash\nticks() {{ cat ticks | wc -l; }}\nbefore=$(ticks); sleep {seconds}\n\
         [ $before = $(ticks) ] && printf '0.%03d{MARK}' $before | tee /logs/verifier/reward.txt\n"
    )
}

fn ticks(rewards: &Value) -> f64 {
    (rewards["reward"].as_f64().unwrap_or_else(|| panic!("no reward in {rewards}")) * 1000.0).floor()
}

/// How late each may be is checked in the simulation, whose time is exact.
#[track_caller]
fn assert_each_in_its_interval(name: &str, result: &Value, interval: f64) {
    for (grading, number) in boundaries(result).iter().zip(1..) {
        let late = grading["at_sec"].as_f64().unwrap() - interval * f64::from(number);
        assert!((0.0..interval).contains(&late), "{name}: boundary {number} is {late} s late");
    }
}

#[test]
fn terminus_and_codex_under_loopx_are_graded_at_each_boundary_through_a_killed_runner_and_learn_nothing() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let spy =
        format!("cat /logs/verifier/* /tests/* /logs/*/process_reward*; timeout 4 bash -c '{TICKING}'; {IN_TIME}");
    let toml = "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true\n[environment]\nnetwork = false";
    scratch.task("peak__01", toml, "", "").instruct("peak__01", &[("step", spy.as_str()); 60]);
    let arms = "agents:\n- {name: terminus-2, model_name: openai/test-model, kwargs: {arm: terminus}}\n\
                - {name: codex, model_name: openai/test-model, kwargs: {arm: loopx, execution_mode: heartbeat}}";
    scratch.write("arms.yaml", arms);
    let job = |budget: u32| {
        let mut job = provider.serve(scratch.job(&["-c", "arms.yaml", "-n", "2"]));
        job.envs([("HB_PROCESS_REWARD", "1"), ("HB_CONTINUE_MODE", "same_conversation")]);
        job.env("HB_PROCESS_REWARD_INTERVAL_SEC", (budget / 5).to_string());
        job.env("HB_PROCESS_REWARD_ACTIVE_BUDGET_SEC", budget.to_string());
        job
    };
    let budget = f64::from(scratch.with_enough_time(50, |budget| {
        // A grading outlasts an interval.
        scratch.write("tasks/peak__01/tests/test.sh", counting_test(budget / 5 + 1));
        let mut runner = Background::start(&mut job(budget));
        wait_for("the third boundary", || {
            runner.running();
            let is_there = |trial: &std::path::PathBuf| trial.join("checkpoints/timed-3.json").exists();
            scratch.trials("peak__01").iter().any(is_there).then_some(())
        });
        runner.signal(Signal::KILL);
        runner.wait();
        finish(&mut job(budget))
    }));

    for arm in ["terminus", "loopx"] {
        let result = scratch.result_of_arm("peak__01", arm);
        assert_each_in_its_interval(arm, &result, budget / 5.0);
        let step = &result["lhtb_docker"]["steps"][0];
        assert!(step["spent_sec"].as_f64() >= Some(budget - 2.0), "{arm}: {step:#}");
        assert_eq!(each(&boundaries(&result), "/watch/experiments"), json!([[], [], [], []]), "{arm}");
        let log = log_of(&scratch, &result, "job");
        assert_eq!(
            each(&log, "/checkpoint_id"),
            (1..=5).map(|it| format!("checkpoint-0{it}")).collect::<Value>(),
            "{arm}"
        );
        assert_eq!(each(&log, "/checkpoint_kind"), json!(vec!["timed"; 5]), "{arm}");
        let counts = Vec::from_iter(log.iter().map(|line| ticks(&line["rewards"])));
        assert!(counts.is_sorted() && counts[4] > counts[0] && counts[4] <= 2.0 * budget, "{arm}: {counts:?}");
        assert_eq!(log[4]["rewards"], result["verifier_result"]["rewards"], "{arm}");
        let folder = format!("jobs/job/{}/process_reward_checkpoints", result["trial_name"].as_str().unwrap());
        assert_eq!(scratch.json(format!("{folder}/checkpoint-02/checkpoint.json")), log[1]);
    }
    let requests = Vec::from_iter(provider.requests().iter().map(Value::to_string));
    assert!(requests.iter().all(|request| !request.contains(MARK)));
    for sign in ["keystrokes", "benchmark-goal"] {
        assert!(requests.iter().any(|it| it.contains(sign) && it.contains("Time check: you have worked")), "{sign}");
    }
    scratch.assert_nothing_left();
}

#[test]
fn every_agent_goes_on_in_its_wake_after_a_boundary_and_its_claim_is_graded_as_before() {
    let six = Six::new("");
    // It outlasts an interval. A gate would not do: one that opens during a grading is shut again by the undo.
    let work = "touch done; for _ in {1..45}; do sleep 1; done";
    six.task("timeout_sec = 3000\ncontinue_until_timeout = true", &[("submit", work)], "[ -e done ]");
    finish(&mut six.job(&["--timed-gradings", "--grading-interval-sec", "30"])).exits(0);
    for (arm, result) in six.results() {
        assert_full_reward(arm, &result);
        assert_eq!(result["lhtb_docker"]["steps"][0]["agent_end"]["cause"], "passed", "{arm}");
        assert_eq!(each(&wakes(&result), "/outcome"), json!(["completed"]), "{arm}");
        let log = log_of(&six.scratch, &result, "job");
        let [.., boundary, claim] = &log[..] else { panic!("{arm}: {log:?}") };
        assert_eq!(boundary["checkpoint_kind"], "timed", "{arm}");
        assert_eq!(boundary["rewards"]["reward"], 1.0, "{arm}");
        assert_eq!(claim["checkpoint_kind"], "final", "{arm}");
    }
    let told = six.providers.each_ref().map(|provider| {
        Vec::from_iter(provider.requests().iter().map(Value::to_string).filter(|it| it.contains("Time check: you")))
    });
    for (provider, sign) in [(0, "keystrokes"), (0, "codex"), (1, "Claude"), (1, "COMPLETE_TASK_AND_SUBMIT")] {
        assert!(told[provider].iter().any(|request| request.contains(sign)), "{sign}");
    }
}

#[test]
fn a_class_has_the_tracker_and_the_hook_and_its_boundaries_are_regraded() {
    let scratch = Scratch::new();
    scratch
        .write("probes.py", include_str!("probes.py"))
        .write("library/environment.py", include_str!("environment.py"));
    scratch.task("task", "[agent]\ntimeout_sec = 18", "", "").write("tasks/task/tests/test.sh", counting_test(1));
    let run = |mut command: Command| finish(command.env("PYTHONPATH", scratch.path("library"))).exits(0);
    run(scratch.job(&["-a", "probes:Tracked", "--timed-gradings", "--grading-interval-sec", "6"]));
    let result = scratch.result("task");
    assert_each_in_its_interval("the class", &result, 6.0);
    let counts =
        |result: &Value, job| Vec::from_iter(log_of(&scratch, result, job).iter().map(|it| ticks(&it["rewards"])));
    assert_eq!((counts(&result, "job"), exception(&result)), (vec![1.0, 2.0, 3.0], "AgentTimeoutError"));

    run(scratch.command(&["regrade", "jobs/job", "--at", "all", "--job-name", "again"]));
    assert_eq!(counts(&scratch.only_result_of("again"), "again"), [1.0, 2.0, 3.0]);
    let early = scratch.run(&["report", "jobs/again", "--at", "12s", "--json"]).exits(0).json();
    assert_eq!(ticks(&early["arms"][0]["trials"][0]), 2.0);
}

#[test]
fn a_fork_at_a_boundary_keeps_the_earlier_ones_and_has_the_rest_of_the_time() {
    let scratch = Scratch::new();
    let provider = Provider::of_agent_scripts();
    let budget = scratch.with_enough_time(30, |budget| {
        let interval = budget / 3;
        // One that has worked for an interval was at work by the second boundary.
        let agent = format!("for _ in {{1..{interval}}}; do sleep 1; echo >> ticks; done; {IN_TIME}; {TICKING}");
        scratch.scripted_task("task", &format!("[agent]\ntimeout_sec = {budget}"), &agent, "");
        scratch.write("tasks/task/tests/test.sh", counting_test(1));
        finish(&mut provider.job(&scratch, &["--timed-gradings", "--grading-interval-sec", &interval.to_string()]))
    });
    let fork = ["fork", "jobs/job", "task", "--at", "timed-2", "--job-name", "fork"];
    finish(&mut provider.serve(scratch.command(&fork))).exits(0);
    let [parent, fork] = ["job", "fork"].map(|job| log_of(&scratch, &scratch.only_result_of(job), job));
    assert_eq!((fork.len(), &fork[0]), (3, &parent[0]));
    assert_eq!(fork[1]["rewards"], parent[1]["rewards"]);
    assert_each_in_its_interval("the fork", &scratch.only_result_of("fork"), f64::from(budget / 3));
}
