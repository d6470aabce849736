//! `--like` starts the longest tasks first, and `status` says when the job will end.

use serde_json::{Value, json};

use crate::support::job_folder::{JobFolder, trial};
use crate::support::trial::{GATE, each, open_gate};
use crate::support::{Background, Scratch, wait_for};

#[test]
fn what_took_longest_starts_first_in_the_same_shard_and_gives_the_time_left() {
    let scratch = Scratch::new();
    let mut pilot = JobFolder::new(scratch.path("pilot"), &["codex"]);
    for (task, seconds) in [("a-short", 600), ("b-long", 7200), ("c-middle", 3600)] {
        let mut result = trial(&[1.0]);
        result["lhtb_docker"]["steps"][0]["spent_sec"] = json!(seconds);
        pilot.finished("codex", task, &result);
    }
    let budget = "[agent]\ntimeout_sec = 10800";
    for task in ["a-short", "b-long", "c-middle", "d-untried"] {
        scratch.task(task, budget, if task == "d-untried" { GATE } else { "true" }, "true");
    }
    let order = |job: &str| each(scratch.json(format!("jobs/{job}/plan.json"))["trials"].as_array().unwrap(), "/task");

    let mut runner = Background::start(&mut scratch.job(&["-n", "1", "--like", "pilot"]));
    let container = scratch.at_gate("d-untried", &mut runner);
    assert_eq!(order("job"), json!(["d-untried", "b-long", "c-middle", "a-short"]));
    let time_left = || scratch.run(&["status", "jobs/job", "--json"]).exits(0).json()["likely_left_sec"].take();
    // Each of the pilot's trials has 90 s of set-up and tests too.
    let most = f64::from(10_800 + 7200 + 3600 + 600 + 3 * 90);
    let left = wait_for("the time left", || time_left().as_f64());
    assert!((most - 600.0..=most).contains(&left), "{left}");
    scratch.run(&["status", "jobs/job"]).says("about 6h1");
    open_gate(&container);
    runner.wait().exits(0);
    assert_eq!(time_left(), Value::Null);

    scratch.run(&["run", "-p", "tasks", "--shard", "1/2", "--like", "pilot", "--job-name", "half"]).exits(0);
    assert_eq!(order("half"), json!(["c-middle", "a-short"]));
}
