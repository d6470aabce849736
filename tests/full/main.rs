//! `full` on a generated checkout, with Codex, LoopX and the scripted model: `cargo test --test full -- --nocapture`.
#![allow(clippy::print_stdout, reason = "the counts are this target's report")]

#[path = "../support/mod.rs"]
mod support;

use support::checkout::Checkout;
use support::proxy::Proxy;
use support::shapes::repeat_until_done;

#[test]
fn all_46_tasks_pass_through_faults_of_the_engine_and_the_provider_and_nothing_is_left() {
    let checkout = Checkout::generate();
    let proxy = Proxy::spoiling_one_in(200, 46);
    let scratch = checkout.scratch.write("model.yaml", "fail_one_in: 20");
    let runs = repeat_until_done(10, || {
        let mut full = scratch.command(&["full", "--scripted-model=model.yaml", "--job-name", "job"]);
        full.env("DOCKER_HOST", proxy.host());
        full
    });
    assert_eq!(checkout.tasks.len(), 46);
    let mut requests = 0;
    let mut answered = 0;
    for task in &checkout.tasks {
        // A trial's name holds only the start of its task's.
        let name = task[..task.len().min(32)].trim_end_matches(['-', '_']);
        scratch.assert_whole(name);
        for wake in support::trial::wakes(&scratch.result(name)) {
            requests += wake["requests"].as_u64().unwrap();
            answered += wake["answered"].as_u64().unwrap();
        }
    }
    println!(
        "{runs} runs, {} engine calls spoiled, {} of {requests} requests failed",
        proxy.spoiled(),
        requests - answered
    );
    assert!(proxy.spoiled() > 0 && answered < requests);
    scratch.assert_nothing_left();
}
