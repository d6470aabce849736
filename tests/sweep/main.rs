//! Spoils each call that a trial makes to the engine, in each way: `cargo test --test sweep -- --nocapture`.
#![allow(clippy::print_stdout, reason = "the counts are this target's report")]

#[path = "../support/mod.rs"]
mod support;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::{Arc, Mutex};

use support::provider::{PLAIN, Provider};
use support::proxy::{BUSY, EVERY_WAY, Proxy, Spoil};
use support::{Scratch, finish};

/// Writes a task, and gives the command that runs or resumes its job.
type Shape<'a> = &'a (dyn Fn(&Scratch) -> Command + Sync);

/// Runs the job with one call spoiled, and resumes it once if it parks. Returns the calls of the first run.
fn try_once(shape: Shape, fault: Option<(usize, Spoil)>) -> Vec<String> {
    let scratch = Scratch::new();
    let calls = Arc::<Mutex<Vec<String>>>::default();
    let seen = calls.clone();
    let proxy = Proxy::spoiling(move |call| {
        let mut seen = seen.lock().unwrap();
        // What comes before the trial's first object is the job's, and memory is sampled by the clock.
        let has_begun = !seen.is_empty() || call.contains("/create?name=") || call.contains("/networks/create");
        if !has_begun || call.contains("/stats") {
            return None;
        }
        seen.push(call.to_owned());
        fault.filter(|(index, _)| *index + 1 == seen.len()).map(|(_, spoil)| spoil)
    });
    let mut first = shape(&scratch);
    let mut second = shape(&scratch);
    if finish(first.env("DOCKER_HOST", proxy.host())).status != Some(0) {
        finish(&mut second).exits(0);
    }
    scratch.assert_whole("task");
    if let Ok(hooks) = std::fs::read_to_string(scratch.trial("task").join("steps/two/artifacts/tmp/side")) {
        assert_eq!(hooks, "hook\n");
    }
    calls.lock().unwrap().clone()
}

fn sweep(shape: Shape) {
    // The first run also makes what jobs share.
    try_once(shape, None);
    let calls = try_once(shape, None);
    let ways = |call: &str| {
        let has_stream = (call.contains("/exec/") && call.contains("/start")) || call.contains("/archive");
        if has_stream { &EVERY_WAY[..] } else { &[BUSY, Spoil::LoseAnswer] }
    };
    let mut faults = Vec::new();
    for (index, call) in calls.iter().enumerate() {
        faults.extend(ways(call).iter().map(|&spoil| (index, spoil)));
    }
    let queue = Mutex::new(faults.iter());
    let failed = Mutex::new(Vec::new());
    let next = || queue.lock().unwrap().next();
    let work = || {
        while let Some(&(index, spoil)) = next() {
            if catch_unwind(AssertUnwindSafe(|| try_once(shape, Some((index, spoil))))).is_err() {
                failed.lock().unwrap().push(format!("{spoil:?} on call {index}, {}", calls[index]));
            }
        }
    };
    std::thread::scope(|scope| (0..2).for_each(|_| drop(scope.spawn(work))));
    println!("{} calls, {} faults", calls.len(), faults.len());
    assert_eq!(failed.into_inner().unwrap(), Vec::<String>::new());
}

#[test]
fn no_spoiled_call_costs_a_task_with_a_sidecar_and_steps_its_reward() {
    sweep(&|scratch| scratch.task_with_sidecar_and_steps().job(&[]));
}

#[test]
fn no_spoiled_call_costs_codex_its_reward() {
    let provider = Provider::start("");
    sweep(&|scratch| provider.job(scratch.task_of_two_phases(), &PLAIN));
}
