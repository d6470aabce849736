//! Joins the equal arms of several jobs into one arm with all their trials.

use crate::config::counterparts;
use crate::record::differing_variables;
use crate::report::format;
use crate::report::job::{Arm, Job};

/// These may differ between jobs whose arms are joined.
const FREE: [&str; 8] = ["tasks", "datasets", "edition", "arms", "n_attempts", "prices", "metrics", "expected_shape"];

/// With a warning for each way in which the jobs of a joined arm differ.
pub fn pool_equal_arms(jobs: Vec<Job>) -> (Vec<Job>, Vec<String>) {
    let mut warnings = Vec::new();
    let pooled = join(jobs, |pool_job, pool, job, arm| {
        if pool.agent != arm.agent {
            return false;
        }
        let differences = differences(pool_job, pool, job, arm);
        if !differences.is_empty() {
            let differences = format::some(&differences);
            warnings.push(format!(
                "{} is pooled from {} and {}, which differ in {differences}",
                pool.name, pool_job.name, job.name
            ));
        }
        true
    });
    (pooled, warnings.iter().map(|warning| format::printable(warning)).collect())
}

fn differences(pool_job: &Job, pool: &Arm, job: &Job, arm: &Arm) -> Vec<String> {
    let mut differences = pool_job.experiment.differences(&job.experiment);
    differences.retain(|name| !FREE.iter().any(|free| name.starts_with(free)));
    let digest = |arm: &Arm, task: &str| arm.trials.iter().find(|it| it.task_label() == task)?.task_digest.clone();
    let is_edited = |task: &&str| digest(pool, task).zip(digest(arm, task)).is_some_and(|(one, other)| one != other);
    differences.extend(arm.by_task().into_keys().filter(is_edited).map(|task| format!("the files of {task}")));
    differences.extend(differing_variables(&pool_job.variables, &job.variables));
    differences
}

/// Moves each arm's trials into the same arm of an earlier job, if that `can_take` them. It is given the pool and then
/// the arm, each after its job. Jobs without arms are left out.
pub(super) fn join(jobs: Vec<Job>, mut can_take: impl FnMut(&Job, &Arm, &Job, &Arm) -> bool) -> Vec<Job> {
    let mut joined = Vec::<Job>::new();
    for mut job in jobs {
        let places = Vec::from_iter(
            joined.iter().enumerate().flat_map(|(at, it)| (0..it.arms.len()).map(move |index| (at, index))),
        );
        let pools = Vec::from_iter(joined.iter().flat_map(|it| &it.arms).map(Arm::identity));
        let found = counterparts(&Vec::from_iter(job.arms.iter().map(Arm::identity)), &pools);
        for (arm, pool) in std::mem::take(&mut job.arms).into_iter().zip(found) {
            match pool.map(|pool| places[pool]) {
                Some((at, index)) if can_take(&joined[at], &joined[at].arms[index], &job, &arm) => {
                    absorb(&mut joined[at], index, &job, arm);
                }
                Some(_) | None => job.arms.push(arm),
            }
        }
        if !job.arms.is_empty() {
            joined.push(job);
        }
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
    for (task, metadata) in &job.metadata {
        pool_job.metadata.entry(task.clone()).or_insert_with(|| metadata.clone());
    }
}
