//! What, besides the agent, could explain a difference between two arms.

use std::collections::{BTreeMap, BTreeSet};

use super::{Entry, forks};
use crate::record::{Derivation, ImageRecord, differing_variables};
use crate::report::format::{self, printable};
use crate::report::job::Origin;
use crate::report::rules;

/// These have warnings of their own, or are what a comparison is about.
const NOT_CONDITIONS: [&str; 9] = [
    "agent",
    "scripted_model",
    "tasks",
    "changed_tasks",
    "attempts",
    "budget",
    "timed_gradings",
    "unfinished",
    "artifacts",
];
/// Between two arms' means.
const MAX_PRESSURE_GAP: f64 = 0.1;

pub fn warnings(baseline: &Entry, others: &[Entry]) -> Vec<String> {
    let between = others.iter().flat_map(|other| between(baseline, other));
    let within = [baseline].into_iter().chain(others).flat_map(within);
    between.chain(within).map(|warning| printable(&warning)).collect()
}

fn between(a: &Entry, b: &Entry) -> Vec<String> {
    let differ = format!("{} and {} differ in", a.name, b.name);
    let of_a = digests(a);
    let of_b = digests(b);
    let tasks: BTreeSet<_> = of_a.keys().chain(of_b.keys()).copied().collect();
    let (shared, unshared): (Vec<_>, Vec<_>) =
        tasks.into_iter().partition(|task| of_a.contains_key(task) && of_b.contains_key(task));
    let among = |test: &dyn Fn(&str) -> bool| Vec::from_iter(shared.iter().copied().filter(|task| test(task)));
    let edited = among(&|task| of_a[task].zip(of_b[task]).is_some_and(|(a, b)| a != b));
    let rebuilt =
        among(&|task| a.job.images.get(task).zip(b.job.images.get(task)).is_some_and(|(a, b)| !same_images(a, b)));

    let lists = [("tasks, and these are left out", unshared), ("the files of tasks", edited), ("images", rebuilt)];
    let lists = lists.into_iter().filter(|(_, tasks)| !tasks.is_empty());
    let mut warnings: Vec<_> =
        lists.map(|(what, tasks)| format!("{differ} {what}: {}", format::some(&tasks))).collect();
    if [a, b].iter().all(|entry| entry.job.is(Derivation::Fork)) {
        let [of_a, of_b] = [a, b].map(|entry| forks::points(entry.arm));
        let unshared = Vec::from_iter(of_a.symmetric_difference(&of_b));
        if !unshared.is_empty() {
            warnings.push(format!("{differ} the checkpoints that they began at: {}", format::some(&unshared)));
        }
    }
    let variables = differing_variables(&a.job.variables, &b.job.variables);
    warnings.extend(variables.iter().map(|variable| format!("{differ} {variable}")));
    let [budget_a, budget_b] = [a, b].map(|entry| entry.job.budget(entry.arm));
    if budget_a != budget_b {
        warnings.push(format!("{differ} budget: {budget_a} against {budget_b}"));
    }
    if let [Some(of_a), Some(of_b)] = [a, b].map(|entry| entry.job.edition())
        && of_a.name != of_b.name
    {
        warnings.push(format!("{differ} edition: the scores of {} and of {} do not compare", of_a.title, of_b.title));
    }
    let are_ours = [a, b].iter().all(|entry| matches!(entry.job.origin, Origin::Ours(_)));
    let [of_a, of_b] = [a, b].map(|entry| entry.job.experiment.timed_gradings.map(|timed| timed.interval));
    if are_ours && of_a != of_b {
        warnings.push(format!("{differ} timed gradings"));
    }
    if let [Some(of_a), Some(of_b)] = [a, b].map(|entry| entry.score.cpu_pressure)
        && (of_a - of_b).abs() > MAX_PRESSURE_GAP
    {
        let [of_a, of_b] = [of_a, of_b].map(format::percent);
        warnings.push(format!("{differ} CPU pressure: work waited for a CPU for {of_a} of the time against {of_b}"));
    }
    if let [Some(of_a), Some(of_b)] = [a, b].map(|entry| entry.arm.describe_providers()) {
        // Arms that ask for different models are meant to get them.
        let asks_alike = a.arm.settings.model_name == b.arm.settings.model_name;
        if !a.arm.providers().keys().eq(b.arm.providers().keys()) || (asks_alike && of_a != of_b) {
            warnings.push(format!("{differ} provider: {of_a} against {of_b}"));
        }
    }
    let [of_a, of_b] = [a, b].map(|entry| rules::departures(entry.job, entry.arm));
    for (entry, own, other) in [(a, &of_a, &of_b), (b, &of_b, &of_a)] {
        let conditions = own.iter().filter(|departure| !NOT_CONDITIONS.contains(&departure.rule));
        for departure in conditions.filter(|departure| other.iter().all(|it| it.rule != departure.rule)) {
            warnings.push(format!("{differ} conditions. Only in {}: {}", entry.name, departure.sentence()));
        }
    }
    warnings
}

fn within(entry: &Entry) -> Vec<String> {
    let name = &entry.name;
    let score = &entry.score;
    let remarks = [
        (entry.job.is_scripted(entry.arm), format!("{name} ran with a scripted model")),
        (score.errors > 0, format!("{name} has errors, which count as 0: {}", score.causes())),
        (
            score.spoiled > 0,
            format!(
                "the machine or the provider spoiled {} of {name}, left out of the pairs but not of its mean",
                format::count(score.spoiled, "trial")
            ),
        ),
        (
            score.unfinished > 0,
            format!("{name} has {}, left out of the pairs", format::count(score.unfinished, "unfinished trial")),
        ),
        (
            matches!(entry.job.origin, Origin::Harbor { .. }),
            format!("{name} was run by Harbor, which does not record images, so they may differ"),
        ),
    ];
    remarks.into_iter().filter(|(applies, _)| *applies).map(|(_, remark)| remark).collect()
}

/// The arm's planned tasks, each with the hash of its files where that is known.
fn digests<'a>(entry: &Entry<'a>) -> BTreeMap<&'a str, Option<&'a str>> {
    let tasks = entry.arm.by_task().into_iter();
    tasks.map(|(task, trials)| (task, trials.iter().find_map(|trial| trial.task_digest.as_deref()))).collect()
}

fn same_images(a: &BTreeMap<String, ImageRecord>, b: &BTreeMap<String, ImageRecord>) -> bool {
    a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| a.has_same_content(b))
}
