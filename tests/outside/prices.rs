//! The built-in prices, against the LiteLLM that Harbor is pinned with.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::located;
use crate::support::job_folder::{JobFolder, digest, trial};
use crate::support::{Scratch, finish};

const TABLE: &str = "src/config/price_table.txt";

fn python(script: &str) -> String {
    let mut command = Command::new(located("LHTB_TEST_HARBOR_BIN").join("python"));
    command.arg("-B").arg(format!("tests/outside/{script}")).env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
    finish(&mut command).exits(0).stdout
}

#[test]
fn the_table_is_what_litellm_gives() {
    let derived = python("price_table.py");
    if std::env::var_os("LHTB_TEST_WRITE").is_some() {
        std::fs::write(TABLE, &derived).unwrap();
    }
    assert!(std::fs::read_to_string(TABLE).unwrap() == derived, "LHTB_TEST_WRITE=1 rewrites {TABLE}");
}

#[test]
fn our_dollars_equal_litellms_for_every_chat_model_on_seeded_usage() {
    let models: Vec<Value> = serde_json::from_str(&python("litellm_costs.py")).unwrap();
    let names = Vec::from_iter(models.iter().map(|model| model["name"].as_str().unwrap()));
    let providers = BTreeSet::from_iter(names.iter().filter_map(|name| name.split('/').next()));
    assert!(providers.len() == 15 && names.len() > 2000, "{} models of {providers:?}", names.len());

    let scratch = Scratch::new();
    let mut result = trial(&[1.0]);
    result["lhtb_docker"]["spend"] = json!({});
    let mut arms = Vec::new();
    let mut trials = Vec::new();
    let mut job = JobFolder::new(scratch.path("job"), &[]);
    for (index, model) in models.iter().enumerate() {
        let name = format!("m{index}");
        let lines = String::from_iter(model["requests"].as_array().unwrap().iter().map(|line| format!("{line}\n")));
        scratch.write(format!("job/{name}/requests.jsonl"), lines);
        scratch.write(format!("job/{name}/result.json"), result.to_string());
        arms.push(json!({"name": name, "agent": {"name": "codex"}, "model_name": model["name"]}));
        trials.push(json!({"name": name, "task": "t", "task_digest": digest('3'), "arm": name, "attempt": 1}));
    }
    job.edit_plan(|plan| {
        plan["experiment"]["arms"] = json!(arms);
        plan["trials"] = json!(trials);
    });

    let report = scratch.run(&["report", "job", "--json"]).exits(0).json();
    let mut differences = Vec::new();
    for (index, model) in models.iter().enumerate() {
        let ours = report["arms"][index]["score"]["cost_usd"].as_f64();
        let theirs = model["usd"].as_f64().unwrap();
        if !ours.is_some_and(|ours| (ours - theirs).abs() <= theirs * 1e-9) {
            differences.push(format!("{}: {ours:?}, and LiteLLM has {theirs}", model["name"]));
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}
