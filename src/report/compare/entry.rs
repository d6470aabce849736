//! One arm of one job, in a comparison.

use std::collections::BTreeMap;

use crate::report::job::{Arm, Job};
use crate::report::score::Score;

pub struct Entry<'a> {
    /// Unique in the comparison.
    pub name: String,
    pub job: &'a Job,
    pub arm: &'a Arm,
    pub score: Score,
    /// By task, or among forks by checkpoint: the mean of the finished attempts, with errors as 0 and without the spoiled.
    pub rewards: BTreeMap<String, f64>,
}
