//! One arm of one job, in a comparison.

use std::collections::BTreeMap;

use crate::report::job::{Arm, Job};
use crate::report::score::Score;
use crate::report::trial::Trial;

pub struct Entry<'a> {
    /// Unique in the comparison.
    pub name: String,
    pub job: &'a Job,
    pub arm: &'a Arm,
    pub score: Score,
    /// The attempts by task, or among forks by checkpoint. None is empty.
    pub groups: BTreeMap<String, Vec<&'a Trial>>,
    /// Of each group: the mean of the finished attempts, with errors as 0 and without the spoiled.
    pub rewards: BTreeMap<String, f64>,
}

impl Entry<'_> {
    pub fn task_of(&self, group: &str) -> &str {
        self.groups[group][0].task_label()
    }
}
