//! What commit 24310aa wrote still opens. The fixtures are its own output, without Codex's and LoopX's files.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::Scratch;
use crate::support::trial::outcomes;

/// The working folder in which the fixtures were made.
const ORIGIN: &str = "/tmp/study";

/// Each job is a copy of one that was at this stage, with the tokens that it had spent.
const STAGES: [(&str, u64); 8] = [
    ("starting", 0),
    ("setup", 0),
    ("agent", 100),
    ("waiting", 100),
    ("interim_grading", 200),
    ("grading", 400),
    ("concluded", 400),
    ("parked", 100),
];

fn study() -> Scratch {
    let scratch = Scratch::new();
    let fixtures = Path::new("tests/fixtures/format-1");
    let here = scratch.path("").components().as_path().display().to_string();
    // Tests run side by side, and a job's ID is what tells its containers from another's.
    let id = uuid::Uuid::new_v4().to_string();
    for file in walkdir::WalkDir::new(fixtures).into_iter().flatten().filter(|it| it.file_type().is_file()) {
        let mut text = std::fs::read_to_string(file.path()).unwrap().replace(ORIGIN, &here);
        if file.file_name() == "plan.json" {
            let plan: Value = serde_json::from_str(&text).unwrap();
            text = text.replace(&plan["id"].as_str().unwrap()[..8], &id[..8]);
        }
        scratch.write(file.path().strip_prefix(fixtures).unwrap(), text);
    }
    scratch
}

fn only_trial(scratch: &Scratch, job: &str) -> Value {
    scratch.run(&["status", &format!("jobs/{job}"), "--json"]).exits(0).json()["trials"][0].clone()
}

#[test]
fn a_finished_job_is_reported_whole_and_left_alone() {
    let scratch = study();
    let trial = only_trial(&scratch, "finished");
    assert_eq!(json!([trial["reward"], trial["phase"], trial["wakes"]]), json!([1.0, 2, 2]));
    assert_eq!(json!([trial["spend"]["usage"]["input_tokens"], trial["spend"]["cost_usd"]]), json!([400, 0.001056]));
    scratch.run(&["report", "jobs/finished"]).exits(0).says("1.0000").says("example/gpt");
    scratch.run(&["report", "jobs/finished", "--html"]).exits(0).says("0002");
    scratch.run(&["logs", "jobs/finished", "loop"]).exits(0).says("0002");

    let result = format!("jobs/finished/{}/result.json", trial["name"].as_str().unwrap());
    let before = scratch.read(&result);
    scratch.run(&["resume", "jobs/finished"]).exits(0);
    assert_eq!(scratch.read(&result), before);
}

#[test]
fn a_reward_that_is_voided_and_accepted_again_leaves_its_result_whole() {
    let scratch = study();
    let name = only_trial(&scratch, "finished")["name"].take();
    let path = format!("jobs/finished/{}/result.json", name.as_str().unwrap());
    let before = scratch.json(&path);
    for (flag, reward) in [("--void", Value::Null), ("--accept", json!(1.0))] {
        scratch.run(&["amend", "jobs/finished", flag, "loop", "--why", "to see", "-y"]).exits(0);
        assert_eq!(only_trial(&scratch, "finished")["reward"], reward);
    }
    let changes = json_patch::diff(&before, &scratch.json(&path));
    assert!(changes.iter().all(|change| matches!(change, json_patch::PatchOperation::Add(_))), "{changes:#}");
}

#[test]
fn shards_merge() {
    let scratch = study();
    scratch.run(&["merge", "jobs/shard-1", "jobs/shard-2", "--into", "jobs/whole"]).exits(0);
    assert_eq!(outcomes(&scratch, "jobs/whole"), [1, 2].map(|attempt| json!(["loop", "oracle", attempt, 1.0])));
}

#[test]
fn a_lock_file_keeps_its_pins() {
    let scratch = study();
    let before = scratch.read("lhtb-docker.lock");
    scratch.run(&["images", "pin", "-p", "tasks"]).exits(0);
    assert_eq!(scratch.read("lhtb-docker.lock"), before);
}

#[test]
fn the_state_of_each_stage_opens_with_what_it_had_spent() {
    let scratch = study();
    for (job, tokens) in STAGES {
        let trial = only_trial(&scratch, job);
        assert_eq!(trial["spend"]["usage"]["input_tokens"], tokens, "{job}: {trial:#}");
        scratch.run(&["report", &format!("jobs/{job}")]).says("with no result yet");
    }
}

#[test]
fn a_concluded_trial_gets_its_result_without_running_again() {
    let scratch = study();
    scratch.run(&["resume", "jobs/concluded"]).exits(0);
    let trial = only_trial(&scratch, "concluded");
    assert_eq!(json!([trial["reward"], trial["spend"]["usage"]["input_tokens"]]), json!([1.0, 400]));
}
