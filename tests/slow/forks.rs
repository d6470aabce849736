//! Going on from a checkpoint with the real Codex and LoopX: after the loss of a container, and in forks.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::provider::{LOOPX, Provider, stop_goal};
use crate::support::trial::{GATE, each, open_gate, wakes};
use crate::support::{Background, Scratch, docker, finish};

const BUDGET: &str = "[agent]\ntimeout_sec = 3000";

fn results(scratch: &Scratch, job: &str) -> Vec<Value> {
    let plan = scratch.json(format!("{job}/plan.json"));
    let result = |trial: &Value| scratch.json(format!("{job}/{}/result.json", trial["name"].as_str().unwrap()));
    plan["trials"].as_array().unwrap().iter().map(result).collect()
}

/// Shell code with which the agent completes a Todo of its own. Under `replan_after_todos=1` a replan is then due.
fn complete_a_todo() -> String {
    let ids = "--goal-id benchmark-goal";
    format!(
        "todo=$({LOOPX} todo add {ids} --role agent --claimed-by benchmark-agent --task-class advancement_task \
         --action-kind benchmark_task --execute --text '[P1] Look around.' | grep -o 'todo_[0-9a-f]\\{{8,\\}}' | head -1)\n\
         {LOOPX} task-lease acquire {ids} --todo-id $todo --owner benchmark-agent --idempotency-key own > /dev/null\n\
         {LOOPX} todo complete {ids} --agent-id benchmark-agent --todo-id $todo --evidence checked \
         --task-lease-idempotency-key own --task-lease-expected-version 1 > /dev/null"
    )
}

#[test]
fn a_container_that_is_removed_mid_run_costs_no_finished_wake() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    scratch.task("task", BUDGET, "", "[ \"$(echo $(cat log))\" = 'first second' ]");
    scratch.instruct("task", &[("step", "echo first >> log"), ("submit", &format!("echo second >> log; {GATE}"))]);
    let mut runner =
        Background::start(&mut provider.job(&scratch, &["--checkpoints", "wake", "--ak", "iteration_context=resume"]));
    docker(&["rm", "--force", &scratch.at_gate("task", &mut runner)]);
    open_gate(&scratch.at_gate("task", &mut runner));
    runner.wait().exits(0).says("went back to its checkpoint wake-1");

    scratch.assert_reward("task", 1.0);
    let result = scratch.result("task");
    assert_eq!(each(&wakes(&result), "/outcome"), json!(["completed", "completed"]));
    assert_eq!(wakes(&result)[0]["thread_id"], wakes(&result)[1]["thread_id"]);
    assert_eq!(result["lhtb_docker"]["earlier_attempts"][0]["restored_from"], "wake-1");
    // Two requests of each finished wake, and one of the wake that was lost. All are paid for.
    let requests = provider.requests().len();
    assert_eq!(requests, 5 + provider.polls());
    assert_eq!(result["agent_result"]["n_input_tokens"], 100 * requests);
    scratch.run(&["report", "jobs/job"]).exits(0).says("1 trial restored from a checkpoint");
    scratch.assert_nothing_left();
}

#[test]
fn forks_of_a_replan_start_alike_and_each_decides_for_itself() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    scratch.task("task", BUDGET, "", "[ $(cat first) = $(cat second) ]");
    let first = format!("echo $RANDOM$RANDOM > first\n{}", complete_a_todo());
    scratch.instruct("task", &[("step", &first), ("submit", &format!("cp first second; {}", stop_goal()))]);
    finish(&mut provider.job(&scratch, &["--checkpoints", "replan", "--ak", "replan_after_todos=1"])).exits(0);
    let parent = scratch.result("task");
    let point = parent["lhtb_docker"]["checkpoints"].as_array().unwrap().iter().find(|it| it["name"] == "replan-1");
    let point = point.unwrap_or_else(|| panic!("no replan in {parent:#}"));

    let fork = |flags: &[&str]| {
        let args = [&["fork", "jobs/job", "task", "--at", "replan-1"], flags].concat();
        finish(provider.serve(scratch.command(&args)).env("MODEL_NAME", "openai/unasked"))
    };
    fork(&["--ak", "execution_mode=plain"]).exits(2).says("cannot change `execution_mode`");
    fork(&["--ak", "no_such_option=1"]).exits(2).says("no_such_option");
    fork(&["--job-name", "same"]).exits(0);
    fork(&["--job-name", "other", "-m", "openai/other-model", "--ak", "planning_horizon_goal=false"]).exits(0);

    // On a busy machine Codex asks once more while a command still runs.
    let paid_by_parent = 100 * provider.requests_of(&wakes(&parent)[0]).len();
    let mut firsts = BTreeSet::new();
    let mut decisions = BTreeSet::new();
    for (job, model) in [("jobs/same", "test-model"), ("jobs/other", "other-model")] {
        let result = results(&scratch, job).remove(0);
        let record = &result["lhtb_docker"];
        let all = wakes(&result);
        assert_eq!(result["verifier_result"]["rewards"]["reward"], 1.0, "{result:#}");
        assert_eq!((&record["parent"]["trial"], &record["parent"]["point"]), (&parent["trial_name"], &point["name"]));
        let (inherited, own) = all.split_at(1);
        assert!(inherited[0]["inherited"] == true && own.iter().all(|wake| wake["inherited"] == false));
        let asked = Vec::from_iter(own.iter().flat_map(|wake| provider.requests_of(wake)));
        assert!(asked.iter().all(|request| request["body"]["model"] == model));
        assert_eq!(result["agent_result"]["n_input_tokens"], 100 * asked.len());
        assert_eq!(record["parent"]["spend"]["usage"]["input_tokens"], paid_by_parent);

        let began_at = record["checkpoints"].as_array().unwrap().iter().rfind(|it| it["inherited"] == true).unwrap();
        assert_eq!((&began_at["agent_sec"], &record["steps"][0]["budget_sec"]), (&point["agent_sec"], &json!(3000.0)));
        assert!(own[0]["limit_sec"].as_f64().unwrap() < 3000.0 - point["agent_sec"].as_f64().unwrap());
        let out = job.replace("jobs", "files");
        scratch.run(&["files", job, "task", "--all", "-o", &out]).exits(0);
        firsts.insert(scratch.read(format!("{out}/app/first")));
        decisions.insert(scratch.read(format!("{out}/lhtb/control/scripted-vision.json")));
    }
    assert_eq!((firsts.len(), decisions.len()), (1, 2));
    let registry = scratch.json("files/other/lhtb/control/registry.json");
    assert_eq!(registry["goals"][0]["execution_profile"]["planning_horizon_goal"], false);

    let comparison = scratch.run(&["compare", "jobs/same", "jobs/other", "--json"]).exits(0).json();
    assert_eq!(
        comparison["comparisons"][0]["tasks"][0]["task"],
        format!("{}@replan-1", parent["trial_name"].as_str().unwrap())
    );
    scratch.run(&["report", "jobs/same"]).exits(0).says("a fork of job at replan-1").says("Inherited");
    scratch.assert_nothing_left();
}

#[test]
fn a_replan_that_the_model_meets_within_a_wake_is_captured_before_it_sees_it() {
    let scratch = Scratch::new();
    let provider = Provider::of_agent_scripts();
    let agent = format!(
        "prompt=$(cat)\n{}\n\
         flags=$(grep -o -- '--decision-[a-z-]* /[^ ]*' <<< \"$prompt\" | sort -u)\n\
         turn=$(grep -o '^LOOPX_TURN=[^ ]*' <<< \"$prompt\" | cut -d= -f2)\ntouch before\n\
         {LOOPX} quota should-run --goal-id benchmark-goal --agent-id benchmark-agent --runtime-profile generic_cli \
         --turn-instance-id $turn $flags > decision\ntouch seen\n{}",
        complete_a_todo(),
        stop_goal(),
    );
    scratch.scripted_task("task", BUDGET, &agent, "grep -q replan_required decision");
    finish(&mut provider.job(&scratch, &["--checkpoints", "replan", "--ak", "replan_after_todos=1"])).exits(0);
    scratch.assert_reward("task", 1.0);
    scratch.run(&["files", "jobs/job", "task", "--at", "replan-1", "-o", "then"]).exits(0);
    assert!(scratch.path("then/app/before").exists() && !scratch.path("then/app/seen").exists());
    assert_eq!(scratch.read("then/app/decision"), "");
}
