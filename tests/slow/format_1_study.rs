//! The jobs with checkpoints that commit 77883e3 wrote open, resume, regrade and fork.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::Scratch;
use crate::support::trial::outcomes;

const FIXTURES: &str = "tests/fixtures/format-1-study";
/// The working folder in which they were made.
const ORIGIN: &str = "/tmp/study";
const FINISHED: [&str; 4] = ["finished", "amended", "regrade", "fork"];

fn study() -> Scratch {
    let scratch = Scratch::new();
    let here = scratch.path("").components().as_path().display().to_string();
    let mut replacements = vec![(ORIGIN.to_owned(), here)];
    // Tests run side by side, and a job's ID is what tells its containers from another's.
    for job in FINISHED.into_iter().chain(["parked"]) {
        let plan = std::fs::read(Path::new(FIXTURES).join("jobs").join(job).join("plan.json")).unwrap();
        let plan: Value = serde_json::from_slice(&plan).unwrap();
        replacements.push((plan["id"].as_str().unwrap().to_owned(), uuid::Uuid::new_v4().to_string()));
    }
    for file in walkdir::WalkDir::new(FIXTURES).into_iter().flatten().filter(|it| it.file_type().is_file()) {
        let mut bytes = std::fs::read(file.path()).unwrap();
        if file.path().extension().is_some_and(|it| it == "json") {
            let text = String::from_utf8(bytes).unwrap();
            bytes = replacements.iter().fold(text, |text, (old, new)| text.replace(old, new)).into();
        }
        scratch.write(file.path().strip_prefix(FIXTURES).unwrap(), bytes);
    }
    scratch
}

fn score(scratch: &Scratch, job: &str) -> Value {
    let score = scratch.run(&["report", job, "--json"]).exits(0).json()["arms"][0]["score"].take();
    json!([score["mean"], score["graded"], score["usage"]["input_tokens"]])
}

#[test]
fn each_finished_job_opens_whole_and_regrades_to_its_reward() {
    let scratch = study();
    for (name, trials, tokens) in [("finished", 1, 200), ("amended", 2, 400), ("regrade", 1, 200), ("fork", 1, 100)] {
        let job = format!("jobs/{name}");
        assert_eq!(score(&scratch, &job), json!([1.0, trials, tokens]), "{name}");
        scratch.run(&["report", &job, "--csv"]).exits(0).says(",graded,1.0,passed,");
        scratch.run(&["report", &job, "--html"]).exits(0).says("ledger");
        scratch.run(&["checkpoints", &job]).exits(0).says("phase-2");
        scratch.run(&["resume", &job]).exits(0);
        assert_eq!(score(&scratch, &job), json!([1.0, trials, tokens]), "{name}");

        // The tests look for the task's own password, which that release masked.
        let again = format!("{name}-again");
        scratch.run(&["regrade", &job, "--job-name", &again]).exits(0).says(&format!("0 of {trials} reward"));
        assert_eq!(score(&scratch, &format!("jobs/{again}")), json!([1.0, trials, tokens]), "{name}");
    }
    scratch.assert_nothing_left();
}

#[test]
fn the_parked_job_goes_on_from_its_checkpoint_and_the_finished_one_grows_and_forks() {
    let scratch = study();
    scratch.run(&["resume", "jobs/parked"]).exits(0).says("went back to its checkpoint phase-1");
    assert_eq!(score(&scratch, "jobs/parked"), json!([1.0, 1, 300]));

    scratch.run(&["fork", "jobs/finished", "ledger", "--at", "phase-1", "--job-name", "again"]).exits(0);
    assert_eq!(score(&scratch, "jobs/again"), json!([1.0, 1, 100]));

    scratch.run(&["amend", "jobs/finished", "-k", "2", "-y"]).exits(0);
    scratch.run(&["resume", "jobs/finished"]).exits(0);
    assert_eq!(outcomes(&scratch, "jobs/finished"), [1, 2].map(|attempt| json!(["ledger", "command", attempt, 1.0])));
    scratch.assert_nothing_left();
}
