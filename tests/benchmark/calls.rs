//! Where the engine's time goes in one trivial trial: each kind of call, timed at the socket.

use std::collections::BTreeMap;

use crate::row;
use crate::support::proxy::Proxy;
use crate::support::{Scratch, finish};

const TRIALS: usize = 20;

pub fn measure() {
    let scratch = Scratch::new();
    let proxy = Proxy::start();
    scratch.task("task", "", "touch /tmp/done", "[ -e /tmp/done ]");
    scratch.run(&["run", "-p", "tasks", "--job-name", "warm", "-y"]).exits(0);
    finish(scratch.job(&["-n", "1", "-k", &TRIALS.to_string()]).env("DOCKER_HOST", proxy.host())).exits(0);
    let mut kinds = BTreeMap::<String, (usize, f64)>::new();
    for (call, took) in proxy.take_calls() {
        let (count, seconds) = kinds.entry(kind_of(&call)).or_default();
        *count += 1;
        *seconds += took.as_secs_f64();
    }
    // The others are the job's own.
    for (kind, (count, seconds)) in kinds.into_iter().filter(|(_, (count, _))| *count >= TRIALS) {
        row(&format!("{} x {kind}", count / TRIALS), seconds * 1000.0 / count as f64, "ms", None);
    }
}

/// Without the version, the IDs and the query.
fn kind_of(call: &str) -> String {
    let (method, path) = call.split('?').next().unwrap().split_once(' ').unwrap();
    let words = path.split('/').filter(|word| word.chars().all(|c| c.is_ascii_lowercase()));
    format!("{method} {}", Vec::from_iter(words).join("/"))
}
