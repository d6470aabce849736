//! Who may use the last of the time, and what ends a wake early.

use serde_json::json;

use crate::support::provider::{LOOPX, Provider, stop_goal};
use crate::support::trial::{agent_end, each, phases, wakes};
use crate::support::{Scratch, finish};

const OTHER_MODES: [&str; 4] = [
    "execution_mode: plain",
    "execution_mode: native-goal",
    "execution_mode: turn, validation_command: ['true']",
    "execution_mode: loopx-goal",
];

#[test]
fn with_140_seconds_a_heartbeat_works_and_admission_refuses_a_request_after_the_goal_is_stopped() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    scratch.task("task", "[agent]\ntimeout_sec = 140", &format!("touch done; {}", stop_goal()), "[ -e done ]");
    let arms = [("seeded-todo", false), ("seeded-todo", true), ("loopx-planned", false), ("loopx-planned", true)];
    let kwargs =
        arms.map(|(entry, on)| format!("arm: {entry}-{on}, task_entry: {entry}, provider_request_admission: {on}"));
    finish(&mut provider.job_of_arms(&scratch, &kwargs.each_ref().map(String::as_str), &["-n", "2"])).exits(0);
    for (entry, admits) in arms {
        let result = scratch.result_of_arm("task", &format!("{entry}-{admits}"));
        assert_eq!(result["verifier_result"]["rewards"]["reward"], 1.0);
        assert_eq!(
            agent_end(&result),
            &json!({"cause": "scheduler_stop", "counts_as": "exited", "detail": "goal_stopped"})
        );
        let wake = wakes(&result).pop().unwrap();
        assert!((1.0..140.0).contains(&wake["limit_sec"].as_f64().unwrap()));
        let wanted = if admits { json!(["failed", "goal_stopped"]) } else { json!(["completed", null]) };
        assert_eq!(json!([wake["outcome"], wake["refusal"]]), wanted, "{wake:#}");
        assert_eq!(wake["answered"], provider.requests_of(&wake).len());
        assert_eq!(phases(&result)[0]["waits"], json!([]), "the stop directive needs no sleep");
    }
}

#[test]
fn a_budget_too_short_for_the_mode_is_refused_or_is_an_error_and_never_a_reward() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    scratch.task("task", "[agent]\ntimeout_sec = 160", "true", "true");
    for arm in OTHER_MODES {
        finish(&mut provider.job_of_arms(&scratch, &[arm], &[])).exits(2).says("reserve of 160 s");
    }
    finish(&mut provider.job(&scratch, &["--agent-timeout-sec", "0.001"])).exits(1).says("BudgetTooShortError");
    assert_eq!((&scratch.result("task")["reward_valid"], provider.requests().len()), (&json!(false), 0));
}

#[test]
fn a_cap_ends_a_wake_and_its_children_and_the_next_wake_goes_on() {
    let scratch = Scratch::new();
    let provider = Provider::of_agent_scripts();
    let agent = format!(
        "if [ ! -e child ]; then trap '' INT TERM; sleep 3000 & echo $! > child; wait; fi\n\
         grep -qs sleep /proc/$(cat child)/cmdline || touch gone\n{}",
        stop_goal()
    );
    scratch.scripted_task("task", "", &agent, "[ -e gone ]");
    finish(&mut provider.job_of_arms(&scratch, &["turn_timeout_sec: 15"], &[])).exits(0);
    scratch.assert_reward("task", 1.0);
    let wakes = wakes(&scratch.result("task"));
    assert_eq!((each(&wakes[..2], "/limit_sec"), &wakes[0]["outcome"]), (json!([15.0, 15.0]), &json!("timed_out")));
}

#[test]
fn a_phase_that_its_limit_ends_passes_its_live_todo_and_its_gate_on() {
    let scratch = Scratch::new();
    let provider = Provider::of_agent_scripts();
    let gate = "todo add --goal-id benchmark-goal --role user --task-class user_gate --blocks-agent benchmark-agent";
    let agent = format!("{LOOPX} {gate} --execute --text Decide; echo >> wakes");
    let check = "[ -e /lhtb/control/task-002.md ] && [ $(wc -l < wakes) = 1 ]";
    scratch.scripted_task("task", "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true", &agent, check);
    finish(provider.job(&scratch, &[]).env("LOOPX_SCHEDULER_TIMEOUT_SEC", "75")).exits(0);
    scratch.assert_reward("task", 1.0);
    let phases = phases(&scratch.result("task"));
    assert_eq!(each(&phases, "/waits/0/reason"), json!(["scheduler", "scheduler"]));
    assert!(phases[0]["todo_id"].is_string() && phases[0]["todo_id"] == phases[1]["todo_id"]);
    assert!(scratch.read(scratch.trial("task").join("agent/loopx/goal-state.md")).contains("task-002.md"));
}
