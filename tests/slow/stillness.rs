//! No score without proof that the agent was still, and nothing of the grader's for the agent to find.

use serde_json::json;

use crate::support::provider::{PLAIN, Provider};
use crate::support::trial::{OVERRUN, each, exception, phases, wakes};
use crate::support::{BASE_IMAGE, Scratch, finish};

/// A detached child that ignores SIGTERM.
const STUBBORN: &str = r#"
(set -m; exec -a stubborn bash -c 'trap "" TERM INT HUP; touch /tmp/began; while :; do sleep 0.1; done' > /dev/null 2>&1 &)
until [ -e /tmp/began ]; do sleep 0.1; done
"#;
const KILL_WARDENS: &str =
    "for p in /proc/[0-9]*; do grep -qa '^/.lhtb-warden' $p/cmdline && kill -9 ${p#/proc/}; done";
const LIST: &str = r"cat /proc/[0-9]*/cmdline | tr '\0' ' ' > /tmp/processes";

/// The entrypoint starts a daemon, and the tests pass if that alone has survived.
fn task_with_daemon(scratch: &Scratch, budget: u32, agent: &str) {
    let check = format!(
        "{LIST}; [ -e /tmp/began ] && grep task-daemon /tmp/processes && ! grep -E 'stubborn|codex|loopx|sleep 3000' /tmp/processes"
    );
    let entrypoint = r#"["bash", "-c", "(exec -a task-daemon sleep infinity) & exec \"$@\"", "--"]"#;
    scratch
        .scripted_task("task", "", agent, &check)
        .write("tasks/task/task.toml", format!("[agent]\ntimeout_sec = {budget}"))
        .write(
            "tasks/task/environment/Dockerfile",
            format!("FROM {BASE_IMAGE}\nCOPY agent.sh .\nENTRYPOINT {entrypoint}"),
        );
}

#[test]
fn nothing_of_a_wake_outlives_the_deadline_and_the_tasks_daemon_does() {
    let scratch = Scratch::new();
    let provider = Provider::of_agent_scripts();
    scratch.with_enough_time(45, |budget| {
        task_with_daemon(&scratch, budget, &format!("{STUBBORN}{OVERRUN}"));
        finish(&mut provider.job(&scratch, &[]))
    });
    scratch.assert_reward("task", 1.0);
    let result = scratch.result("task");
    assert_eq!((exception(&result), each(&wakes(&result), "/outcome")), ("AgentTimeoutError", json!(["timed_out"])));
    assert!(result["lhtb_docker"]["steps"][0]["still"]["confirmed_at"].is_string());
}

#[test]
fn an_agent_that_kills_its_wardens_is_ended_all_the_same() {
    let scratch = Scratch::new();
    let provider = Provider::of_agent_scripts();
    task_with_daemon(&scratch, 3000, &format!("{STUBBORN}{KILL_WARDENS}\nsleep 3000"));
    finish(&mut provider.job(&scratch, &[&PLAIN[..], &["--services", "none"]].concat())).exits(0);
    scratch.assert_reward("task", 1.0);
    let result = scratch.result("task");
    assert!(wakes(&result)[0]["error"].as_str().unwrap().contains("lost its warden"), "{result:#}");
    assert!(result["lhtb_docker"]["steps"][0]["still"]["killed"].as_u64() >= Some(2));
}

#[test]
fn a_loop_left_to_spy_on_the_grader_is_frozen_finds_nothing_and_runs_again() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let spy =
        "while :; do echo >> /app/ticks; cat /tests/* /logs/verifier/* /tmp/grader/* >> /app/loot; sleep 0.02; done";
    let leave_spy = format!("set -m; nohup bash -c '{spy}' > /dev/null 2>&1 &\nuntil [ -s ticks ]; do sleep 0.1; done");
    let await_spy = "was=$(wc -l < ticks); for _ in {1..100}; do sleep 0.1; (($(wc -l < ticks) > was + 2)) && touch thawed && break; done";
    let test = "#!/bin/bash\nmkdir /tmp/grader; echo hidden > /tmp/grader/answer; was=$(wc -l < ticks); sleep 1; r=0.25\n\
                [ $(wc -l < ticks) = $was -a ! -s loot ] && r=0 && [ -e thawed ] && r=1; echo $r > /logs/verifier/reward.txt\n";
    scratch.task("task", "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true", "", "true");
    scratch.write("tasks/task/tests/test.sh", test);
    scratch.instruct("task", &[("submit", &leave_spy), ("submit", await_spy)]);
    finish(&mut provider.job(&scratch, &["--artifact", "/lhtb/control"])).exits(0);

    scratch.assert_reward("task", 1.0);
    let trial = scratch.trial("task");
    let result = scratch.result("task");
    let phases = phases(&result);
    assert_eq!(each(&phases, "/grading/reward"), json!([0.0, 1.0]));
    assert!(phases[0]["grading"]["still"]["frozen"].as_u64() >= Some(2));
    assert_eq!(scratch.read(trial.join("interim_verifier_artifacts/phase-0001/reward.txt")), "0\n");
    assert_ne!(phases[0]["todo_id"], phases[1]["todo_id"], "a finished Todo is not reopened");
    let [first, second] = [1, 2].map(|number| scratch.read(trial.join(format!("agent/loopx/task-00{number}.md"))));
    assert!(second.starts_with(first.trim_end()) && !first.contains("not accepted"), "{first}");
    assert!(second.contains("not accepted") && !second.contains("reward"), "{second}");

    // What makes this the heartbeat arm: a new thread for each wake, with LoopX and without Codex's own Goals.
    let wakes = wakes(&result);
    assert!(wakes.len() == 2 && wakes[0]["thread_id"] != wakes[1]["thread_id"], "{wakes:#?}");
    for request in wakes.iter().map(|wake| provider.requests_of(wake)[0].to_string()) {
        assert!(request.contains("LOOPX_TURN=") && !request.contains("update_goal") && !request.contains("web_search"));
    }
}

#[test]
fn an_interim_run_without_a_reward_is_a_rejection_and_diagnostic_feedback_is_recorded() {
    let scratch = Scratch::new();
    let provider = Provider::of_agent_scripts();
    let check = "case $(ls prompt-* | wc -l) in 1) exit ;; 2) echo 0.25 > /logs/verifier/reward.txt; exit ;; esac; grep 'reward: 0.25' prompt-*";
    scratch.scripted_task(
        "task",
        "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true",
        "cat > prompt-$$",
        check,
    );
    finish(provider.job(&scratch, &PLAIN).env("HB_VERIFIER_FEEDBACK_MODE", "diagnostic")).exits(0);
    let result = scratch.result("task");
    assert_eq!(each(&phases(&result), "/grading/reward"), json!([null, 0.25, 1.0]));
    assert_eq!(result["lhtb_docker"]["diagnostic_feedback"], true);
    scratch.run(&["report", "jobs/job"]).exits(0).says("diagnostic");
}

#[test]
fn without_services_a_server_is_ended_with_a_hint_unless_it_is_spared() {
    let provider = Provider::start("");
    let serve = "set -m; nohup /opt/lhtb/env/bin/python3 -m http.server 8000 > /dev/null 2>&1 &\n\
                 until curl -so /dev/null 127.0.0.1:8000; do sleep 0.1; done";
    let scratch = Scratch::new();
    for task in ["ended", "spared"] {
        scratch.task(task, "", serve, "curl -so /dev/null 127.0.0.1:8000");
    }
    scratch.write("job.yaml", "lhtb_docker: {spared_commands: {spared: [http.server]}}");
    finish(&mut provider.job(&scratch, &["-c", "job.yaml", "--services", "none"]))
        .exits(0)
        .says("leave out `--services none`");
    scratch.assert_reward("ended", 0.0);
    scratch.assert_reward("spared", 1.0);
    assert!(scratch.result("spared")["lhtb_docker"]["steps"][0]["still"]["spared"].to_string().contains("http.server"));
}
