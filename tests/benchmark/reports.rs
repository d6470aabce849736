//! `status` and `report` of large jobs.

use crate::support::Scratch;
use crate::support::job_folder::{JobFolder, trial};
use crate::{Goal, median, row, timed};

pub fn measure_page() {
    let scratch = Scratch::new();
    JobFolder::large(scratch.path("job"));
    row("46 trials of 200 phases: the report", seconds_of(&scratch, &["report", "job"]), "s", None);
    row("  its page", seconds_of(&scratch, &["report", "job", "--html"]), "s", Some(Goal::Under(0.6)));
}

pub fn measure_status() {
    let [small, large] = [10, 100].map(seconds_of_status);
    row("status of 460 trials", small, "s", None);
    row("status of 4,600 trials", large, "s", None);
    row("  the larger over the smaller", large / small, "times", Some(Goal::Under(11.0)));
}

fn seconds_of_status(attempts: usize) -> f64 {
    let scratch = Scratch::new();
    let result = trial(&[0.2, 0.4, 0.6]);
    JobFolder::new(scratch.path("job"), &["arm"]).repeat("arm", 46, attempts, &result);
    seconds_of(&scratch, &["status", "job"])
}

fn seconds_of(scratch: &Scratch, arguments: &[&str]) -> f64 {
    median((0..9).map(|_| timed(|| scratch.run(arguments).exits(0)).0))
}
