//! Terminus-2 under us and under Harbor itself, with the same scripted model.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use crate::located;
use crate::support::harbor::offline_harbor;
use crate::support::provider::Provider;
use crate::support::{Scratch, docker, finish};

const TASKS: [&str; 10] = [
    "agent-user",
    "build",
    "compose",
    "env-template",
    "healthcheck",
    "limits",
    "prebuilt",
    "reward-fraction",
    "reward-json",
    "separate-verifier",
];
const RUN: &str = "run -p tasks -a terminus-2 -m openai/test-model --ak record_terminal_session=false -o jobs -n 4 -y \
                   --agent-timeout-multiplier 5";

/// Each instruction gets its task's solution, for the scripted model to type.
fn copy_tasks(scratch: &Scratch) {
    std::fs::create_dir(scratch.path("tasks")).unwrap();
    for task in TASKS {
        let source = located("LHTB_TEST_SUITES").join("conformance").join(task);
        finish(Command::new("cp").arg("-R").arg(source).arg(scratch.path("tasks"))).exits(0);
        let read = |file: &str| scratch.read(format!("tasks/{task}/{file}"));
        let instruction =
            format!("{}\nThis is {task}.\n\n```sh submit\n{}```\n", read("instruction.md"), read("solution/solve.sh"));
        scratch.write(format!("tasks/{task}/instruction.md"), instruction);
    }
}

/// By task.
fn rewards(scratch: &Scratch, job: &str) -> BTreeMap<String, Value> {
    let entries = std::fs::read_dir(scratch.path("jobs").join(job)).unwrap().flatten();
    let trials = entries.filter(|it| it.path().join("config.json").exists());
    let outcome = |trial: std::fs::DirEntry| {
        let result = scratch.json(trial.path().join("result.json"));
        let rewards = result["verifier_result"]["rewards"].as_object().unwrap_or_else(|| panic!("{result:#}"));
        let task = trial.file_name().to_string_lossy().split("__").next().unwrap().to_owned();
        (task, Value::from_iter(rewards.iter().map(|(key, value)| (key.clone(), value.as_f64()))))
    };
    trials.map(outcome).collect()
}

/// The path and the body of a task's first request, without the container's name in its shell's prompt.
fn first_request(provider: &Provider, task: &str) -> String {
    let requests = provider.requests().into_iter().map(|request| json!([request["path"], request["body"]]).to_string());
    let first = requests.into_iter().find(|request| request.contains(&format!("This is {task}."))).unwrap();
    let is_a_name =
        |word: &str| word.len() == 13 && word.ends_with(':') && word[..12].chars().all(|c| c.is_ascii_hexdigit());
    first.split_inclusive(['@', ':']).filter(|word| !is_a_name(word)).collect()
}

#[test]
fn terminus_sends_harbors_first_request_and_earns_harbors_rewards() {
    let scratch = Scratch::new();
    let [ours, harbors] = [(); 2].map(|()| Provider::start(""));
    copy_tasks(&scratch);
    let variables = [("SUITE_SET", "from-host"), ("SUITE_EMPTY", "")];
    let run = scratch.command(&Vec::from_iter(RUN.split(' ').chain(["--job-name", "job"])));
    finish(ours.serve(run).envs(variables)).exits(0);
    let of_harbor =
        finish(harbors.serve(offline_harbor(&scratch, &format!("{RUN} --job-name harbor"))).envs(variables));
    remove_harbors_images(&scratch);
    of_harbor.exits(0);

    let earned = rewards(&scratch, "job");
    assert_eq!(earned, rewards(&scratch, "harbor"));
    // Two tasks also look for what only the oracle gets: its files and its variables.
    assert!(
        earned.len() == 10 && earned.values().filter(|it| it["reward"].as_f64() > Some(0.5)).count() == 8,
        "{earned:#?}"
    );
    for task in TASKS {
        assert_eq!(first_request(&ours, task), first_request(&harbors, task), "{task}");
    }
}

/// With `--no-delete` it keeps the base image, and also those that it has built and named after its trials.
fn remove_harbors_images(scratch: &Scratch) {
    let trials = std::fs::read_dir(scratch.path("jobs/harbor")).into_iter().flatten().flatten();
    let images = docker(&["images", "--format", "{{.Repository}}:{{.Tag}}"]);
    for trial in trials.filter(|it| it.path().is_dir()).map(|it| it.file_name().to_string_lossy().to_lowercase()) {
        images.lines().filter(|image| image.starts_with(&trial)).for_each(|image| drop(docker(&["rmi", image])));
        let volumes = docker(&["volume", "ls", "--quiet", "--filter", &format!("name={trial}")]);
        volumes.lines().for_each(|volume| drop(docker(&["volume", "rm", volume])));
    }
}
