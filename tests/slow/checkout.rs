//! `preflight` and `smoke` on a checkout of LHTB's shape.

use serde_json::Value;

use crate::support::checkout::{Checkout, LANGCHAIN, NBODY};

/// Runs `smoke`, which must pass, and returns its one result.
#[track_caller]
fn smoke(checkout: &Checkout, task: &str, args: &[&str]) -> Value {
    let scratch = &checkout.scratch;
    let _ = std::fs::remove_dir_all(scratch.path("jobs/job"));
    scratch.run(&[&["smoke", "--job-name", "job"], args].concat()).exits(0);
    scratch.assert_reward(task, 1.0);
    scratch.assert_nothing_left();
    scratch.result(task)
}

#[test]
fn preflight_and_smoke_pass_and_a_verifier_is_built_only_when_it_is_missing_or_changed() {
    let checkout = Checkout::generate();
    let scratch = &checkout.scratch;
    smoke(&checkout, "tabular-data-feature-covshift", &["--scripted-model"]);
    scratch.run(&["preflight", "--scripted-model"]).exits(0);

    let graded_in = |task| {
        let result = smoke(&checkout, task, &[task, "-a", "oracle"]);
        let image = result["lhtb_docker"]["steps"][0]["verifier_services"][0]["image_id"].clone();
        assert!(image.is_string() && image == checkout.verifier_image(task)["id"], "{result:#}");
        image
    };
    for task in [LANGCHAIN, NBODY] {
        assert_eq!(checkout.verifier_image(task)["status"], "will_build");
    }
    graded_in(LANGCHAIN);
    let first = graded_in(NBODY);
    assert_eq!(graded_in(NBODY), first);
    scratch.write(format!("tasks/{NBODY}/tests/submission_runner.py"), "changed");
    assert_ne!(graded_in(NBODY), first);

    let manifest = "tasks/sokoban/task.toml";
    scratch.write(manifest, scratch.read(manifest).replace("allow_internet = false", "allow_internet = true"));
    scratch.run(&["preflight", "--scripted-model"]).exits(1).says("expected 22 offline tasks, found 21");
}
