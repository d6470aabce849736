//! What a checkpoint costs, beside `docker commit` of the same container.

use serde_json::Value;

use crate::support::images::{Images, ensure_base};
use crate::support::provider::{PLAIN, Provider};
use crate::support::trial::{GATE, open_gate};
use crate::support::{BASE_IMAGE, Background, Scratch, docker, unique};
use crate::{Goal, REPEATS, Usage, median, row, timed};

/// 1 GB in 20,000 files and 200 folders.
pub const FILL_IMAGE: &str =
    "for n in {1..200}; do mkdir -p /bulk/$n; head -c 5M /dev/urandom | split -b 52429 - /bulk/$n/; done";

/// Shell code that writes so many megabytes that do not compress, in files of 1 MB.
fn write(megabytes: u32, folder: &str) -> String {
    format!("mkdir {folder}; head -c {megabytes}MB /dev/urandom | split -a 4 -b 1MB - {folder}/")
}

pub fn measure() {
    ensure_base();
    let images = Images::default();
    let name = unique("lhtb-test");
    images.derive(&name, BASE_IMAGE, &[], FILL_IMAGE);
    let runs = Vec::from_iter((0..REPEATS).map(|_| two_checkpoints(&images, &name)));
    let of =
        |index: usize, key: &str| median(runs.iter().map(|(_, checkpoints)| checkpoints[index][key].as_f64().unwrap()));
    let commit = median(runs.iter().map(|(commit, _)| *commit));
    let first = of(1, "took_sec");
    row("100 MB changed on an image of 1 GB: `docker commit`", commit, "s", None);
    row("  the start checkpoint, before the agent starts", of(0, "took_sec"), "s", None);
    row("  the first checkpoint", first, "s", Some(Goal::Under(commit)));
    row("  a second, after 1 MB more", of(2, "took_sec"), "s", Some(Goal::Under(first / 3.0)));
    row("  what that adds", of(2, "stored_bytes") / 1e6, "MB", Some(Goal::Under(2.0)));

    let scratch = Scratch::new();
    scratch.task("task", "", &write(3000, "much"), "true");
    let usage = Usage::of(Background::start(&mut scratch.job(&["--checkpoints", "final"])));
    assert!(checkpoints(&scratch)[1]["stored_bytes"].as_f64() > Some(3e9));
    row("3 GB changed: the runner's CPU", usage.cpu_sec, "s", Some(Goal::Under(7.5)));
    row("  its peak memory", usage.peak_mib, "MiB", Some(Goal::Under(150.0)));
}

/// The seconds of `docker commit`, and the checkpoints, beginning with `start`.
fn two_checkpoints(images: &Images, image: &str) -> (f64, Vec<Value>) {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let toml =
        format!("[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true\n[environment]\ndocker_image = '{image}'");
    scratch.task("task", "", "", "[ -e more ]").write("tasks/task/task.toml", toml);
    scratch.instruct("task", &[("submit", &format!("{}; {GATE}", write(100, "first"))), ("submit", &write(1, "more"))]);
    let mut runner =
        Background::start(&mut provider.job(&scratch, &[&PLAIN[..], &["--checkpoints", "phase"]].concat()));
    let container = scratch.at_gate("task", &mut runner);
    let (commit, committed) = timed(|| docker(&["commit", &container]));
    images.adopt(&committed);
    open_gate(&container);
    runner.wait().exits(0);
    (commit, checkpoints(&scratch))
}

fn checkpoints(scratch: &Scratch) -> Vec<Value> {
    scratch.result("task")["lhtb_docker"]["checkpoints"].as_array().unwrap().clone()
}
