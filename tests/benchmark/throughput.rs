//! Trivial oracle trials, four at once: ours, the bare engine's and Harbor's.

use std::process::Command;

use crate::support::{Background, Scratch, finish};
use crate::{Goal, REPEATS, finish_for_peak_memory, floor, median, row, timed};

pub const TRIALS: usize = 46;

pub fn measure() {
    let scratch = Scratch::new();
    for number in 0..TRIALS {
        scratch.task(&format!("task{number:02}"), "", "touch /tmp/done", "[ -e /tmp/done ]");
        // Harbor wants the folder.
        std::fs::create_dir(scratch.path(format!("tasks/task{number:02}/environment"))).unwrap();
    }
    let run = |flags: &[&str]| {
        let _ = std::fs::remove_dir_all(scratch.path("jobs"));
        let figures = timed(|| finish_for_peak_memory(Background::start(&mut scratch.job(flags))));
        assert_mean_is_1(&scratch, "job");
        figures
    };
    run(&["-l", "1"]);
    let pairs = [(); REPEATS].map(|()| (run(&["-n", "4"]).0, floor::seconds(&scratch.path("tasks/task00"))));
    let (ours, floor) = (median(pairs.map(|pair| pair.0)), median(pairs.map(|pair| pair.1)));
    row("46 trials: lhtb-docker", ours, "s", None);
    row("46 trials: the bare engine", floor, "s", None);
    row("  ours over the bare engine's", ours / floor, "times", Some(Goal::Under(1.5)));
    measure_harbor(&scratch, ours);

    let (seconds, memory) = run(&["-n", "4", "-k", "10"]);
    row("460 trials: lhtb-docker", seconds, "s", None);
    row("  time for each, over that of 46", seconds / 10.0 / ours, "times", Some(Goal::Under(1.1)));
    row("  the runner's peak memory", memory, "MiB", Some(Goal::Under(60.0)));
}

fn measure_harbor(scratch: &Scratch, ours: f64) {
    if Command::new("harbor").arg("--version").output().is_err() {
        return println!("46 trials: Harbor was not measured, because `harbor` is not on PATH");
    }
    let mut harbor = Command::new("harbor");
    harbor.current_dir(scratch.path("")).env("HARBOR_TELEMETRY", "off").env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
    // Without --no-delete, Harbor removes the image that its other trials need.
    harbor.args("run -p tasks -a oracle -n 4 -o jobs --job-name harbor -q -y --no-delete".split(' '));
    let seconds = timed(|| finish(&mut harbor).exits(0)).0;
    assert_mean_is_1(scratch, "harbor");
    row("46 trials: Harbor", seconds, "s", None);
    row("  Harbor's over ours", seconds / ours, "times", Some(Goal::AtLeast(6.0)));
}

fn assert_mean_is_1(scratch: &Scratch, job: &str) {
    let result = scratch.json(format!("jobs/{job}/result.json"));
    let evals = &result["stats"]["evals"]["oracle__tasks"];
    assert!(evals["metrics"][0]["mean"] == 1.0 && evals["n_errors"] == 0, "{result:#}");
}
