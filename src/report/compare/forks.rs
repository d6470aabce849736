//! Forks are paired by the checkpoint that they began at, not by their task.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::counterparts;
use crate::record::Derivation;
use crate::report::job::{Arm, Job};
use crate::report::trial::Trial;

/// By names such as `task__a1B2c3D@replan-1`.
pub fn by_point(arm: &Arm) -> BTreeMap<String, Vec<&Trial>> {
    let mut points = BTreeMap::<_, Vec<_>>::new();
    for (trial, parent) in arm.trials.iter().filter_map(|trial| Some((trial, trial.parent()?))) {
        points.entry(format!("{}@{}", parent.trial, parent.point)).or_default().push(trial);
    }
    points
}

pub fn points(arm: &Arm) -> BTreeSet<String> {
    by_point(arm).into_keys().collect()
}

/// Whether all are forks, and every two arms have a checkpoint in common.
pub fn share_points(jobs: &[Job]) -> bool {
    let of_arms = Vec::from_iter(jobs.iter().flat_map(|job| &job.arms).map(points));
    let are_forks = jobs.iter().all(|job| job.is(Derivation::Fork));
    are_forks && of_arms.iter().all(|one| of_arms.iter().all(|other| !one.is_disjoint(other)))
}

/// A fork's job has one checkpoint. This joins the arms that give one treatment to different checkpoints, under the
/// name of the first. Jobs that are not all forks, or have only one treatment, stay as they are.
pub fn pool_forks(jobs: Vec<Job>) -> Vec<Job> {
    let arms = Vec::from_iter(jobs.iter().flat_map(|job| &job.arms));
    let has_one_treatment = arms.iter().all(|arm| is_same_treatment(arm, arms[0]));
    if has_one_treatment || !jobs.iter().all(|job| job.is(Derivation::Fork)) {
        return jobs;
    }
    super::pool::join(jobs, |_, pool, _, arm| points(pool).is_disjoint(&points(arm)))
}

fn is_same_treatment(one: &Arm, other: &Arm) -> bool {
    counterparts(&[one.identity()], &[other.identity()])[0].is_some()
}
