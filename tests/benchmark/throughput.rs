//! Trivial trials, four at once: ours, the bare engine's and Harbor's.

use chrono::DateTime;
use serde_json::Value;

use crate::support::harbor::offline_harbor;
use crate::support::provider::Provider;
use crate::support::{Background, Scratch, finish};
use crate::{Goal, REPEATS, Usage, floor, median, row, timed};

pub const TRIALS: usize = 46;
const RUN: &str = "run -p tasks -n 4 -o jobs -y";
const ORACLE: &str = "-a oracle";
const TERMINUS: &str = "-a terminus-2 -m openai/test-model --ak record_terminal_session=false";

pub fn measure() {
    let scratch = tasks();
    ours(&scratch, &format!("{ORACLE} -l 1"));
    let pairs = [(); REPEATS].map(|()| (ours(&scratch, ORACLE).0, floor::seconds(&scratch.path("tasks/task00"))));
    let seconds = median(pairs.map(|pair| pair.0));
    let floor = median(pairs.map(|pair| pair.1));
    row("46 trials: lhtb-docker", seconds, "s", None);
    row("46 trials: the bare engine", floor, "s", None);
    row("  ours over the bare engine's", seconds / floor, "times", Some(Goal::Under(0.8)));
    if let Some(harbors) = harbors(&scratch, ORACLE) {
        row("46 trials: Harbor", harbors, "s", None);
        row("  Harbor's over ours", harbors / seconds, "times", None);
    }

    let (tenfold, memory) = ours(&scratch, &format!("{ORACLE} -k 10"));
    row("460 trials: lhtb-docker", tenfold, "s", None);
    row("  time for each, over that of 46", tenfold / 10.0 / seconds, "times", Some(Goal::Under(1.1)));
    row("  the runner's peak memory", memory, "MiB", Some(Goal::Under(60.0)));
}

pub fn measure_terminus() {
    let scratch = tasks();
    ours(&scratch, &format!("{TERMINUS} -l 1"));
    let seconds = ours(&scratch, TERMINUS).0;
    row("46 Terminus-2 trials: lhtb-docker", seconds, "s", None);
    let share = median((0..TRIALS).map(|number| share_of_set_up(&scratch, &format!("task{number:02}"))));
    row("  the share of a trial that starts its bridge", share * 100.0, "%", None);
    if let Some(harbors) = harbors(&scratch, TERMINUS) {
        row("46 Terminus-2 trials: Harbor", harbors, "s", None);
        row("  Harbor's over ours", harbors / seconds, "times", Some(Goal::AtLeast(2.0)));
    }
}

fn share_of_set_up(scratch: &Scratch, task: &str) -> f64 {
    let result = scratch.json(scratch.trial(task).join("result.json"));
    let time = |value: &Value| DateTime::parse_from_rfc3339(value.as_str().unwrap()).unwrap();
    let seconds = |span: &Value| (time(&span["finished_at"]) - time(&span["started_at"])).as_seconds_f64();
    seconds(&result["agent_setup"]) / seconds(&result)
}

fn tasks() -> Scratch {
    let scratch = Scratch::new();
    for number in 0..TRIALS {
        scratch.task(&format!("task{number:02}"), "", "touch /tmp/done", "[ -e /tmp/done ]");
        // Harbor wants the folder.
        std::fs::create_dir(scratch.path(format!("tasks/task{number:02}/environment"))).unwrap();
    }
    scratch
}

/// The seconds, and the runner's peak memory.
fn ours(scratch: &Scratch, flags: &str) -> (f64, f64) {
    let words = format!("{RUN} --job-name job {flags}");
    let provider = Provider::start("");
    let mut run = provider.serve(scratch.command(&Vec::from_iter(words.split(' '))));
    let _ = std::fs::remove_dir_all(scratch.path("jobs"));
    let figures = timed(|| Usage::of(Background::start(&mut run)).peak_mib);
    assert_mean_is_1(scratch, "job");
    figures
}

fn harbors(scratch: &Scratch, flags: &str) -> Option<f64> {
    if std::env::var_os("LHTB_TEST_HARBOR_BIN").is_none() {
        println!("Harbor was not measured, because LHTB_TEST_HARBOR_BIN is not set");
        return None;
    }
    let provider = Provider::start("");
    let mut run = provider.serve(offline_harbor(scratch, &format!("{RUN} --job-name harbor -q {flags}")));
    let seconds = timed(|| finish(&mut run).exits(0)).0;
    assert_mean_is_1(scratch, "harbor");
    Some(seconds)
}

fn assert_mean_is_1(scratch: &Scratch, job: &str) {
    let result = scratch.json(format!("jobs/{job}/result.json"));
    let evals = result["stats"]["evals"].as_object().unwrap().values().next().unwrap();
    assert!(evals["metrics"][0]["mean"] == 1.0 && evals["n_errors"] == 0, "{result:#}");
}
