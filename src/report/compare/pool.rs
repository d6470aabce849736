//! Joins the equal arms of several jobs into one arm with all their trials.

use crate::report::format;
use crate::report::job::{Arm, Job};

/// These may differ between jobs whose arms are joined.
const FREE: [&str; 5] = ["tasks", "arms", "n_attempts", "prices", "expected_shape"];

/// With a warning for each way in which the jobs of a joined arm differ.
pub fn pool_equal_arms(jobs: Vec<Job>) -> (Vec<Job>, Vec<String>) {
    let mut warnings = Vec::new();
    let pooled = join(jobs, |(pool_job, pool), (job, arm)| {
        if !pool.settings.is_like(&arm.settings) || pool.agent != arm.agent {
            return false;
        }
        let mut differences = pool_job.experiment.differences(&job.experiment);
        differences.retain(|name| !FREE.iter().any(|free| name.starts_with(free)));
        let digest = |arm: &Arm, task: &str| arm.trials.iter().find(|it| it.task_label() == task)?.task_digest.clone();
        let is_edited =
            |task: &&str| digest(pool, task).zip(digest(arm, task)).is_some_and(|(one, other)| one != other);
        differences.extend(arm.by_task().into_keys().filter(is_edited).map(|task| format!("the files of {task}")));
        if !differences.is_empty() {
            let (first, other) = (&pool_job.name, &job.name);
            warnings.push(format!(
                "{} is pooled from {first} and {other}, which differ in {}",
                pool.name,
                format::some(&differences)
            ));
        }
        true
    });
    (pooled, warnings.iter().map(|warning| format::printable(warning)).collect())
}

/// Moves each arm's trials into the first arm of an earlier job that `can_take` them. Jobs without arms are left out.
pub(super) fn join(jobs: Vec<Job>, mut can_take: impl FnMut((&Job, &Arm), (&Job, &Arm)) -> bool) -> Vec<Job> {
    let mut joined = Vec::<Job>::new();
    for mut job in jobs {
        for arm in std::mem::take(&mut job.arms) {
            let mut places =
                joined.iter().enumerate().flat_map(|(at, it)| (0..it.arms.len()).map(move |index| (at, index)));
            match places.find(|&(at, index)| can_take((&joined[at], &joined[at].arms[index]), (&job, &arm))) {
                Some((at, index)) => absorb(&mut joined[at], index, &job, arm),
                None => job.arms.push(arm),
            }
        }
        joined.extend(Some(job).filter(|job| !job.arms.is_empty()));
    }
    joined
}

fn absorb(pool_job: &mut Job, index: usize, job: &Job, arm: Arm) {
    let pool = &mut pool_job.arms[index];
    for mut amendment in job.amendments.clone() {
        for change in &mut amendment.changes {
            change.trials.retain(|trial| trial.arm == arm.name);
            change.trials.iter_mut().for_each(|trial| trial.arm.clone_from(&pool.name));
        }
        pool_job.amendments.push(amendment);
    }
    pool.trials.extend(arm.trials);
    pool_job.metadata = job.metadata.clone().into_iter().chain(std::mem::take(&mut pool_job.metadata)).collect();
}
