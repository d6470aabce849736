//! `full` on a generated checkout, with Codex, LoopX and the scripted model: `cargo test --test full -- --nocapture`.

#[path = "../support/mod.rs"]
mod support;

use support::checkout::Checkout;

#[test]
fn all_46_tasks_are_graded_and_nothing_is_left() {
    let checkout = Checkout::generate();
    let scratch = &checkout.scratch;
    let status = scratch.command(&["full", "--scripted-model", "--job-name", "job"]).status().unwrap();
    assert_eq!(checkout.tasks.len(), 46);
    for task in &checkout.tasks {
        // A trial's name holds only the start of its task's.
        scratch.assert_reward(task[..task.len().min(32)].trim_end_matches(['-', '_']), 1.0);
    }
    assert!(status.success());
    scratch.assert_nothing_left();
}
