//! Holds a job to its edition's tasks, attempts and times.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use super::format;
use super::job::{Arm, Job, Origin};
use crate::config::{Edition, TaskOrigin};

/// A rule's name, whether the arm departs from it, and how.
pub type Check = (&'static str, bool, String);

pub fn checks(job: &Job, arm: &Arm, edition: &Edition) -> Vec<Check> {
    let title = &edition.title;
    let tasks = arm.by_task();
    let all_known = arm.trials.iter().all(|trial| trial.task.is_some());
    let expected = edition.shape.tasks.unwrap_or(tasks.len());
    let count = format!("It has {}, and {title} has {expected}", format::count(tasks.len(), "task"));
    let missing = Vec::from_iter(edition.task_names.iter().filter(|name| !tasks.contains_key(name.as_str())));
    let lack = format!("It lacks these tasks of {title}: {}", format::some(&missing));
    let asked = edition.attempts as usize;
    let is_wrong = |attempts: &usize| *attempts < asked || (*attempts > asked && !edition.allows_more_attempts);
    let attempts = tasks.values().map(Vec::len).find(is_wrong).filter(|_| all_known);
    let trials = format::count(attempts.unwrap_or_default(), "trial");
    let at_least = if edition.allows_more_attempts { "at least " } else { "" };
    let budget_sec = edition.budget.map(|budget| budget.as_secs_f64());
    let budget = budget_sec.map_or("each task's own".to_owned(), |seconds| format!("{seconds} s"));
    let has_other_budget =
        job.budget_sec(arm) != budget_sec || (budget_sec.is_none() && arm.settings.max_timeout.is_some());
    let changed = changed_tasks(job, arm);
    vec![
        ("tasks", all_known && tasks.len() != expected, count),
        ("tasks", all_known && tasks.len() == expected && !missing.is_empty(), lack),
        ("changed_tasks", !changed.is_empty(), format!("These differ from the dataset's: {}", format::some(&changed))),
        ("attempts", attempts.is_some(), format!("A task has {trials}, and {title} takes {at_least}{asked}")),
        ("budget", has_other_budget, format!("The agent's time is {}, and in {title} it is {budget}", job.budget(arm))),
        of_timed_gradings(job, arm, edition),
    ]
}

fn of_timed_gradings(job: &Job, arm: &Arm, edition: &Edition) -> Check {
    let own = match job.origin {
        Origin::Ours(_) => job.experiment.timed_gradings.map(|timed| timed.interval),
        // Its files do not hold the interval.
        Origin::Harbor { .. } => {
            edition.grading_interval.filter(|_| arm.trials.iter().any(|it| !it.process_rewards.is_empty()))
        }
    };
    let [of_job, of_edition] = [own, edition.grading_interval].map(|interval| {
        interval.map_or("no timed gradings".to_owned(), |it| format!("a timed grading every {} s", it.as_secs_f64()))
    });
    ("timed_gradings", of_job != of_edition, format!("It has {of_job}, and {} has {of_edition}", edition.title))
}

/// Present if all the job's tasks have the digests that the edition's dataset has.
pub fn official_notice(job: &Job) -> Option<String> {
    let edition = job.edition()?;
    let official = edition.dataset.as_ref()?;
    let digests: BTreeSet<_> = job.trials().map(|trial| trial.task_digest.as_deref()).collect::<Option<_>>()?;
    let hexes = Vec::from_iter(digests.iter().map(|digest| digest.trim_start_matches("sha256:")));
    let adds_up = hex::encode(Sha256::digest(hexes.join(","))) == official.hex();
    // The Hub's digest may cover other files too.
    let pinned = job.experiment.datasets.iter().filter(|dataset| dataset.version.as_ref() == Some(&official.digest));
    let listed = BTreeSet::from_iter(pinned.flat_map(|dataset| &dataset.tasks).filter_map(digest_of));
    let is_listed = !digests.is_empty() && digests.is_subset(&listed);
    (adds_up || is_listed).then(|| format!("The tasks' digests are the official ones of {}.", edition.title))
}

/// Those that came from the Hub, and were replaced since.
fn changed_tasks<'a>(job: &Job, arm: &'a Arm) -> Vec<&'a str> {
    let listed = BTreeSet::from_iter(job.experiment.datasets.iter().flat_map(|it| &it.tasks).filter_map(digest_of));
    let is_changed = |digest: &String| !listed.is_empty() && !listed.contains(digest.as_str());
    let changed = arm.trials.iter().filter(|trial| trial.task_digest.as_ref().is_some_and(is_changed));
    BTreeSet::from_iter(changed.map(|trial| trial.task_label())).into_iter().collect()
}

fn digest_of(origin: &TaskOrigin) -> Option<&str> {
    match origin {
        TaskOrigin::Package(package) => Some(&package.digest),
        _ => None,
    }
}
