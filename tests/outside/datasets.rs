//! Harbor's own client and we resolve a name to the same tasks and digests.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harbor::harbor;
use crate::support::hub::{GIT_URL, Hub};
use crate::support::{Scratch, finish};

#[test]
fn harbor_resolves_the_same_tasks_from_the_hub_a_registry_and_a_repository() {
    let scratch = Scratch::new();
    scratch.task("peak__01", "", "true", "true").task("other", "", "echo", "true");
    scratch.run(&["images", "build", "-p", "tasks"]).exits(0);
    let hub = Hub::start();
    hub.publish("org/set", &scratch.path("tasks"));
    let first = scratch.commit("");
    let task = |path: &str| json!({"name": path, "path": path, "git_url": GIT_URL, "git_commit_id": first});
    let version = |version: &str, tasks| json!({"name": "set", "version": version, "description": "", "tasks": tasks});
    let registry =
        json!([version("1.10", json!([task("tasks/other")])), version("1.9", json!([task("tasks/peak__01")]))]);
    scratch.write("registry.json", registry.to_string()).write("tasks/other/instruction.md", "Changed.").commit("");
    hub.publish("org/set", &scratch.path("tasks"));

    let datasets = [
        json!({"name": "org/set"}),
        json!({"name": "org/set", "ref": "1", "task_names": ["org/oth*"]}),
        json!({"name": "set", "registry_path": "registry.json"}),
        json!({"name": "set", "version": "1.9", "repo": GIT_URL}),
        json!({"repo": format!("{GIT_URL}@main"), "exclude_task_names": ["peak*"]}),
    ];
    let served = |command| hub.serve(&scratch, scratch.with_repository("", command));
    let mut python = served(harbor(&scratch, "python"));
    python
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/harbor_resolve.py"))
        .arg(json!(datasets).to_string());
    let of_harbor = finish(&mut python).exits(0).json();
    for (number, dataset) in datasets.iter().enumerate() {
        scratch.write("job.json", json!({"job_name": number.to_string(), "datasets": [dataset]}).to_string());
        finish(&mut served(scratch.command(&["run", "-c", "job.json", "-a", "nop", "-y"]))).exits(0);
        let trials = scratch.json(format!("jobs/{number}/plan.json"))["trials"].take();
        let digest = |trial: &Value| (trial["task"].as_str().unwrap().to_owned(), trial["task_digest"].clone());
        let ours = BTreeMap::from_iter(trials.as_array().unwrap().iter().map(digest));
        assert_eq!(json!(ours), of_harbor[number], "{dataset}");
    }
}
