//! Which of the processes that the agent has left run while the tests do.

use serde_json::{Value, json};

use crate::support::provider::{PLAIN, Provider};
use crate::support::services::{ANSWERS, COUNTS, SERVER, WORKER};
use crate::support::trial::{OVERRUN, agent_end, each, phases};
use crate::support::{Scratch, finish};

/// Finishes its work at the first moment that it gets after a freeze.
const LATE_WRITER: &str = r#"nohup bash -c 'trap "touch /tmp/late" CONT; touch /tmp/armed; while :; do sleep 0.05; done' > /dev/null 2>&1 &
until [ -e /tmp/armed ]; do sleep 0.1; done"#;

const ORDINARY: &str = "[agent]\ntimeout_sec = 3000";
const CONTINUES: &str = "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true";
const SHORT_SEC: u32 = 8;

fn short(budget: u32) -> String {
    format!("[agent]\ntimeout_sec = {budget}")
}

/// What the tests met, and what the result names.
#[derive(Debug, PartialEq)]
struct Met {
    signs: Vec<&'static str>,
    named: Vec<&'static str>,
}

impl Met {
    fn everything() -> Self {
        Self { signs: vec!["answered", "counted", "wrote late"], named: vec!["s_server", "worker"] }
    }

    fn only_the_server() -> Self {
        Self { signs: vec!["answered"], named: vec!["s_server"] }
    }

    fn nothing() -> Self {
        Self { signs: Vec::new(), named: Vec::new() }
    }

    #[track_caller]
    fn in_task(scratch: &Scratch, task: &str) -> Self {
        scratch.assert_reward(task, 1.0);
        let log = scratch.read(scratch.trial(task).join("verifier/test-stdout.txt"));
        let mut signs = Self::everything().signs;
        signs.retain(|sign| log.lines().any(|line| line == *sign));
        Self { signs, named: named(&scratch.result(task)["lhtb_docker"]["steps"][0]["watch"]) }
    }
}

fn named(watch: &Value) -> Vec<&'static str> {
    let services = watch["services"].to_string();
    Met::everything().named.into_iter().filter(|word| services.contains(word)).collect()
}

/// The solution leaves a late writer and a worker, and goes on with `rest`. The reward says that it came so far.
fn task(scratch: &Scratch, name: &str, toml: &str, rest: &[&str]) {
    let solution = [&[LATE_WRITER, WORKER], rest].concat().join("\n");
    let check = format!(
        "{ANSWERS} && echo answered; {COUNTS} && echo counted; [ -e /tmp/late ] && echo wrote late; [ -s /tmp/count ]"
    );
    scratch.task(name, toml, &solution, &check);
}

fn keeps_services_against_the_rules(scratch: &Scratch) -> bool {
    let report = scratch.run(&["report", "jobs/job", "--json"]).exits(0).json();
    let departures = report["arms"][0]["rules"]["departures"].as_array().unwrap();
    departures.iter().any(|departure| departure["rule"] == "kept_services")
}

#[test]
fn by_default_all_runs_on_only_after_an_agent_that_ended_an_ordinary_task_by_itself() {
    let scratch = Scratch::new();
    task(&scratch, "ended", ORDINARY, &[SERVER]);
    task(&scratch, "ended-loop", CONTINUES, &[SERVER]);
    scratch.task("never-called", CONTINUES, SERVER, "grep -q 'State:.T' /proc/$(cat /tmp/server)/status");
    scratch.with_enough_time(SHORT_SEC, |budget| {
        task(&scratch, "late", &short(budget), &[SERVER, OVERRUN]);
        task(&scratch, "late-loop", &(short(budget) + "\ncontinue_until_timeout = true"), &[SERVER, OVERRUN]);
        task(&scratch, "late-without-server", &short(budget), &[OVERRUN]);
        finish(&mut scratch.job(&["-n", "6"]))
    });

    assert_eq!(Met::in_task(&scratch, "ended"), Met::everything());
    for task in ["ended-loop", "late", "late-loop"] {
        assert_eq!(Met::in_task(&scratch, task), Met::only_the_server(), "{task}");
    }
    for task in ["late-without-server", "never-called"] {
        assert_eq!(Met::in_task(&scratch, task), Met::nothing(), "{task}");
    }
    let still = |task| scratch.result(task)["lhtb_docker"]["steps"][0]["still"].take();
    assert!(still("late")["frozen"].as_u64() >= Some(3), "{}", still("late"));
    assert!(still("late-without-server")["killed"].as_u64() >= Some(2), "{}", still("late-without-server"));
    assert!(!keeps_services_against_the_rules(&scratch));
    scratch.assert_nothing_left();
}

#[test]
fn after_a_cap_the_services_are_on_call() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    task(&scratch, "ordinary", ORDINARY, &[SERVER]);
    task(&scratch, "loop", CONTINUES, &[SERVER]);
    finish(&mut provider.job(&scratch, &[&PLAIN[..], &["--max-trial-tokens", "100", "-n", "2"]].concat())).exits(0);
    for task in ["ordinary", "loop"] {
        assert_eq!(agent_end(&scratch.result(task))["cause"], "cap_reached", "{task}");
        assert_eq!(Met::in_task(&scratch, task), Met::only_the_server(), "{task}");
    }
}

#[test]
fn run_lets_all_run_on_even_after_a_deadline_and_is_a_departure() {
    let scratch = Scratch::new();
    task(&scratch, "loop", CONTINUES, &[SERVER]);
    scratch.with_enough_time(SHORT_SEC, |budget| {
        task(&scratch, "late", &short(budget), &[SERVER, OVERRUN]);
        finish(&mut scratch.job(&["--services", "run", "-n", "2"]))
    });
    for task in ["late", "loop"] {
        assert_eq!(Met::in_task(&scratch, task), Met::everything(), "{task}");
    }
    assert!(keeps_services_against_the_rules(&scratch));
}

#[test]
fn keep_services_means_run() {
    let scratch = Scratch::new();
    task(&scratch, "loop", CONTINUES, &[SERVER]);
    finish(&mut scratch.job(&["--keep-services"])).exits(0);
    assert_eq!(Met::in_task(&scratch, "loop"), Met::everything());
    assert!(keeps_services_against_the_rules(&scratch));
}

#[test]
fn on_call_holds_for_an_agent_that_ended_by_itself_by_flag_and_by_job_file() {
    for args in [["--services", "on-call"], ["-c", "job.yaml"]] {
        let scratch = Scratch::new();
        scratch.write("job.yaml", "lhtb_docker: {services: on-call}");
        task(&scratch, "ended", ORDINARY, &[SERVER]);
        finish(&mut scratch.job(&args)).exits(0);
        assert_eq!(Met::in_task(&scratch, "ended"), Met::only_the_server(), "{args:?}");
        assert!(!keeps_services_against_the_rules(&scratch));
    }
}

#[test]
fn none_kills_a_server_and_says_so() {
    let scratch = Scratch::new();
    task(&scratch, "ended", ORDINARY, &[SERVER]);
    finish(&mut scratch.job(&["--services", "none"])).exits(0).says("leave out `--services none`");
    assert_eq!(Met::in_task(&scratch, "ended"), Met::nothing());
    assert!(!keeps_services_against_the_rules(&scratch));
}

#[test]
fn an_interim_grading_wakes_only_the_server_and_the_agent_gets_both_back() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let leave = format!("{WORKER}\n{SERVER}");
    let look = format!("until {COUNTS}; do :; done; {ANSWERS} && touch found");
    let test = format!(
        "#!/bin/bash\nr=0\n{ANSWERS} && ! {COUNTS} && r=0.5 && [ -e found ] && r=1\necho $r > /logs/verifier/reward.txt\n"
    );
    scratch.task("task", CONTINUES, "", "true").write("tasks/task/tests/test.sh", test);
    scratch.instruct("task", &[("submit", &leave), ("submit", &look)]);
    finish(&mut provider.job(&scratch, &[&PLAIN[..], &["--max-trial-tokens", "2000"]].concat())).exits(0);

    scratch.assert_reward("task", 1.0);
    let phases = phases(&scratch.result("task"));
    assert_eq!(each(&phases, "/grading/reward"), json!([0.5, 1.0]));
    for phase in phases {
        assert_eq!(named(&phase["grading"]["watch"]), ["s_server"], "{phase:#}");
    }
}

/// Runs `solution` in one arm for each of `modes`, and returns the results.
fn in_codex_modes(modes: &[&str], first_sec: u32, toml: &str, solution: &str) -> Vec<Value> {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let check = format!("{ANSWERS} && [ $(type -P nohup) = /usr/bin/nohup ]");
    scratch.task("task", toml, solution, &check);
    scratch.with_enough_time(first_sec, |budget| {
        let arm = |mode: &&str| {
            // Only the heartbeat uses the last 160 s.
            let seconds = if *mode == "heartbeat" { budget } else { budget + 160 };
            let kwargs = format!("{{execution_mode: {mode}}}");
            format!(
                "- {{name: codex, model_name: openai/test-model, override_timeout_sec: {seconds}, kwargs: {kwargs}}}\n"
            )
        };
        scratch.write("arms.yaml", format!("agents:\n{}", String::from_iter(modes.iter().map(arm))));
        finish(&mut provider.serve(scratch.job(&["-c", "arms.yaml", "-n", "4"])))
    });

    let trials = scratch.trials("task");
    assert_eq!(trials.len(), modes.len());
    let results = Vec::from_iter(trials.iter().map(|trial| scratch.json(trial.join("result.json"))));
    for result in &results {
        assert_eq!(result["verifier_result"]["rewards"]["reward"], 1.0, "{result:#}");
        assert_eq!(named(&result["lhtb_docker"]["steps"][0]["watch"]), ["s_server"], "{result:#}");
    }
    results
}

#[test]
fn what_codex_starts_with_nohup_outlives_its_command_in_every_mode() {
    let modes = ["plain", "native-goal", "heartbeat", "turn, validation_command: ['true']"];
    let results = in_codex_modes(&modes, 3000, "[agent]\nuser = 'agent'", SERVER);
    assert_eq!(each(&results, "/exception_info"), json!([null, null, null, null]));
}

#[test]
fn what_codex_starts_with_nohup_outlives_the_deadline() {
    let results = in_codex_modes(&["plain", "native-goal", "heartbeat"], 40, "", &format!("{SERVER}\n{OVERRUN}"));
    assert_eq!(each(&results, "/exception_info/exception_type"), Value::from_iter(["AgentTimeoutError"; 3]));
}
