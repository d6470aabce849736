//! `status` of a large job beside one of a tenth of its size.

use crate::support::Scratch;
use crate::support::job_folder::{JobFolder, trial};
use crate::{Goal, median, row, timed};

pub fn measure() {
    let [small, large] = [10, 100].map(seconds);
    row("status of 460 trials", small, "s", None);
    row("status of 4,600 trials", large, "s", None);
    row("  the larger over the smaller", large / small, "times", Some(Goal::Under(11.0)));
}

fn seconds(attempts: usize) -> f64 {
    let scratch = Scratch::new();
    let result = trial(&[0.2, 0.4, 0.6]);
    JobFolder::new(scratch.path("job"), &["arm"]).repeat("arm", 46, attempts, &result);
    median((0..9).map(|_| timed(|| scratch.run(&["status", "job"]).exits(0)).0))
}
