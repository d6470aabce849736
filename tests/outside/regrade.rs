//! Suites of tasks whose outcomes are known. Each task regrades to its first result.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::located;
use crate::support::{Scratch, finish};

/// Their outcome comes from a process that the agent has left running, which no checkpoint holds.
const NEED_A_PROCESS: [&str; 2] = ["server-detached", "reward-rewriter"];
/// They end before the agent's work is there to be saved, or keep it from being saved.
const WITHOUT_A_CHECKPOINT: [&str; 2] = ["healthcheck-fail", "pid1-dies-agent"];

/// The rewards and the exception, by task.
fn outcomes(scratch: &Scratch, job: &str) -> BTreeMap<String, Value> {
    let outcome = |trial: &Value| {
        let result = scratch.json(format!("{job}/{}/result.json", trial["name"].as_str().unwrap()));
        let outcome = json!([result["verifier_result"]["rewards"], result["exception_info"]["exception_type"]]);
        (trial["task"].as_str().unwrap().to_owned(), outcome)
    };
    scratch.json(format!("{job}/plan.json"))["trials"].as_array().unwrap().iter().map(outcome).collect()
}

fn regrades_alike(suite: &Path) {
    let scratch = Scratch::new();
    let expected = suite.join("expected.json");
    let expected = scratch.json(expected);
    let with_variables = |mut command: Command| {
        command.envs(expected["env"].as_object().unwrap().iter().map(|(name, value)| (name, value.as_str().unwrap())));
        finish(&mut command)
    };
    let refused = expected["cases"].as_array().unwrap().iter().filter(|case| case["refusal_names"].is_string());
    let mut args = vec!["run", "-p", suite.to_str().unwrap(), "--job-name", "job", "-y", "--checkpoints", "final"];
    args.extend(refused.map(|case| case["task"].as_str().unwrap()).chain(NEED_A_PROCESS).flat_map(|task| ["-x", task]));
    with_variables(scratch.command(&args)).says("Mean reward");
    with_variables(scratch.command(&["regrade", "jobs/job", "--job-name", "again"])).says("rewards moved");

    let mut first = outcomes(&scratch, "jobs/job");
    let again = outcomes(&scratch, "jobs/again");
    for (_, outcome) in first.iter_mut().filter(|(task, _)| WITHOUT_A_CHECKPOINT.contains(&task.as_str())) {
        *outcome = json!([null, "NoCheckpointError"]);
    }
    let differing = first.iter().filter(|(task, outcome)| again[*task] != **outcome);
    let differing = Vec::from_iter(differing.map(|(task, outcome)| format!("{task}: {outcome}, then {}", again[task])));
    assert!(first.len() > 15 && differing.is_empty(), "{differing:#?}");
    scratch.assert_nothing_left();
}

#[test]
fn the_conformance_suite_regrades_to_its_first_rewards() {
    regrades_alike(&located("LHTB_TEST_SUITES").join("conformance"));
}

#[test]
fn the_integrity_suite_regrades_to_its_first_rewards() {
    regrades_alike(&located("LHTB_TEST_SUITES").join("integrity"));
}
