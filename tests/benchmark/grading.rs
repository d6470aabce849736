//! What the watch adds to real tests, and what it takes to undo a grading.

use serde_json::json;

use crate::checkpoints::FILL_IMAGE;
use crate::support::images::{Images, ensure_base};
use crate::support::provider::{PLAIN, Provider};
use crate::support::{BASE_IMAGE, Scratch, finish, unique};
use crate::{Goal, median, row};

const PAIRS: usize = 9;
/// Prints the seconds of one run, after a run that warms the caches. Left alone, pytest would spend the time of a
/// later run on removing an earlier one's temporary files.
const TIMED_PYTEST: &str = "run() { pytest -q -p no:cacheprovider --basetemp /tmp/run --rootdir /app /app/suite > /dev/null; }\n\
                            export PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=/app TIMEFORMAT=%R\n\
                            run && rm -r /tmp/run && time run && rm -r /tmp/run";

pub fn measure() {
    match std::env::var("LHTB_TEST_GRADERS_IMAGE") {
        Ok(image) => measure_watch(&image),
        Err(_) => println!("LHTB_TEST_GRADERS_IMAGE is not set, so the watch is not measured"),
    }
    measure_undo();
}

/// The solution runs the same tests in the same container, with no watch.
fn measure_watch(image: &str) {
    let scratch = Scratch::new();
    let work = "mkdir suite; for m in {1..50}; do echo \"def add(a): return a + $m\" > calc$m.py\n\
                for t in {1..10}; do echo \"def test_$t(tmp_path):\n  import calc$m\n  (tmp_path / 'n').write_text(str($t))\n  \
                assert calc$m.add(int((tmp_path / 'n').read_text())) == $m + $t\"; done > suite/test_$m.py; done";
    scratch.task("task", "", &format!("{work}\n{TIMED_PYTEST}"), "true");
    scratch.write("tasks/task/task.toml", format!("environment.docker_image = '{image}'"));
    scratch.write(
        "tasks/task/tests/test.sh",
        format!("#!/bin/bash\n{TIMED_PYTEST} && echo 1 > /logs/verifier/reward.txt"),
    );
    finish(&mut scratch.job(&["-n", "1", "-k", &PAIRS.to_string()])).exits(0);
    let seconds = |file: &str| {
        let of_trial = |trial: std::path::PathBuf| scratch.read(trial.join(file)).trim().parse::<f64>().unwrap();
        median(scratch.trials("task").into_iter().map(of_trial))
    };
    let bare = seconds("agent/oracle.txt");
    let watched = seconds("verifier/test-stdout.txt");
    row("500 pytest tests with no watch", bare, "s", None);
    row("  what the watch adds", (watched / bare - 1.0) * 100.0, "%", Some(Goal::Under(10.0)));
}

fn measure_undo() {
    const PHASES: usize = 6;
    ensure_base();
    let images = Images::default();
    let image = unique("lhtb-test");
    images.derive(&image, BASE_IMAGE, &[], FILL_IMAGE);
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let litter =
        "mkdir /tmp/run; for n in {1..100}; do echo $n > /tmp/run/$n; done; echo >> phases; cp -r /tests /bulk/7";
    scratch.task("task", "", "", &format!("{{ {litter}; [ -e last ]; }}"));
    let agent = json!({"timeout_sec": 3000, "continue_until_timeout": true});
    let manifest = json!({"agent": agent, "environment": {"docker_image": image}});
    scratch.write("tasks/task/task.toml", toml::to_string(&manifest).unwrap());
    let rejected = [("submit", "echo >> phases"); PHASES - 1];
    scratch.instruct("task", &[&rejected[..], &[("submit", "touch last")]].concat());
    let log = finish(provider.job(&scratch, &[&PLAIN[..], &["--debug"]].concat()).env("NO_COLOR", "1")).exits(0).stderr;
    let seconds = |key: &str| median(log.lines().filter_map(|line| line.split_once(key)?.1.trim().parse().ok()));
    row("an image of 20,000 files: saving the work for a grading", seconds("saved_sec="), "s", None);
    row("  undoing the grading", seconds("undone_sec="), "s", Some(Goal::Under(1.0)));
}
