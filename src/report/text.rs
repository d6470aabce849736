//! A job's results for a terminal.

use std::collections::BTreeMap;

use super::evidence::Evidence;
use super::flawed::Flawed;
use super::format;
use super::job::{Arm, Job, NamedArm};
use super::lines::Lines;
use super::score::Score;
use super::trial::Trial;
use super::{Breakdown, edition, rules};
use crate::record::{Change, Derivation};

pub const SCRIPTED: &str = "The model was scripted: these rewards test the set-up and say nothing about a real model.";

/// The trials and the means.
pub fn summary(job: &Job) -> String {
    let mut lines = Lines::default();
    for arm in &job.arms {
        trials(&mut lines, job, arm);
    }
    moved_rewards(&mut lines, job);
    lines.gap();
    add_means(&mut lines, job);
    lines.finish()
}

pub fn means(job: &Job) -> String {
    let mut lines = Lines::default();
    add_means(&mut lines, job);
    lines.finish()
}

fn add_means(lines: &mut Lines, job: &Job) {
    for arm in &job.arms {
        let score = Score::of(&arm.trials);
        let of_arm = if job.arms.len() > 1 { format!(" of {}", arm.shown_name()) } else { String::new() };
        lines.line(format!("Mean reward{of_arm}: {:.4} ({})", score.mean, score.basis()));
        if job.is_scored_by_accuracy() {
            lines.line(format!("Accuracy{of_arm}: {}", score.accuracy.words()));
        }
        if let Some(standings) = score.standings() {
            lines.line(format!("Rewards{of_arm}: {standings}"));
        }
        if let Some(note) = score.cost_note() {
            lines.line(format!("Cost{of_arm}: {note}"));
        }
    }
    if let Some(notice) = scripted_notice(job) {
        lines.line(notice);
    }
}

/// The trials, all totals and the submission rules.
pub fn report(job: &Job, breakdown: Option<&Breakdown>) -> String {
    let mut lines = Lines::default();
    lines.line(format!("Job {}: {}", job.name, byline(job)));
    if let Some(moment) = job.moment {
        lines.line(moment.sentence() + ".");
    }
    for arm in &job.arms {
        trials(&mut lines, job, arm);
        totals(&mut lines, job, arm);
        let departures = rules::departures(job, arm);
        lines.gap();
        if let Some(verdict) = rules::verdict(job, &departures) {
            lines.line(verdict);
        }
        departures.iter().for_each(|departure| lines.line(format!("  - {}", departure.sentence())));
    }
    moved_rewards(&mut lines, job);
    if let Some(flawed) = Flawed::of(&job.named_arms(), None) {
        flawed.add_to(&mut lines);
    }
    if let Some(breakdown) = &breakdown {
        lines.titled(&breakdown.table());
    }
    lines.gap();
    if let Some(notice) = edition::official_notice(job) {
        lines.line(notice);
    }
    let unchecked = rules::unchecked(job);
    if !unchecked.is_empty() {
        lines.line("A job's folder cannot show that:");
        unchecked.iter().for_each(|rule| lines.line(format!("  - {rule}")));
    }
    if let Some(notice) = scripted_notice(job) {
        lines.gap();
        lines.line(notice);
    }
    lines.finish()
}

pub fn scripted_notice(job: &Job) -> Option<String> {
    scripted_notice_of(&job.named_arms())
}

/// It names the scripted arms if others had a real model.
pub fn scripted_notice_of(arms: &[NamedArm]) -> Option<String> {
    let scripted = Vec::from_iter(arms.iter().filter(|it| it.job.is_scripted(it.arm)).map(|it| it.name));
    let has_real_model = arms.iter().any(|it| it.arm.settings.agent.calls_model() && !it.job.is_scripted(it.arm));
    if scripted.is_empty() {
        None
    } else if has_real_model {
        let names = format::printable(&scripted.join(", "));
        Some(format!("The model of {names} was scripted: those rewards say nothing about a real model."))
    } else {
        Some(SCRIPTED.to_owned())
    }
}

pub fn byline(job: &Job) -> String {
    let started = job.started_at().map(|time| time.format("started %Y-%m-%d %H:%M UTC").to_string());
    let took = job.wall_sec().filter(|_| job.is_finished()).map(|it| format!("took {}", format::duration(Some(it))));
    let unfinished = (!job.is_finished()).then(|| "not finished".to_owned());
    format::joined([job.derivation(), Some(job.writer()), started, took, unfinished], ", ")
}

fn trials(lines: &mut Lines, job: &Job, arm: &Arm) {
    if job.arms.len() > 1 {
        lines.gap();
        lines.line(format!("Arm {}", arm.shown_name()));
    }
    let row = |trial: &Trial| {
        [
            trial.label().to_owned(),
            format::reward(trial.reward),
            trial.outcome(),
            format::or_none(trial.phases()),
            format::or_none(trial.wakes().filter(|wakes| *wakes > 0)),
            format::duration(trial.agent_sec()),
            format::tokens(trial.spend.usage.total()),
            format::cost(trial.spend.cost_usd),
        ]
    };
    let header = ["Trial", "Reward", "Outcome", "Phases", "Wakes", "Agent time", "Tokens", "Cost"];
    lines.table(header, &[0, 2], &Vec::from_iter(arm.trials.iter().map(row)));
    for trial in &arm.trials {
        let error = trial.error().map(|failure| format!("{}: {}", failure.class, failure.message));
        for remark in error.iter().chain(&doubt(trial)).chain(trial.notes()) {
            lines.message(&format!("{}: ", trial.label()), remark);
        }
    }
}

fn doubt(trial: &Trial) -> Option<String> {
    if !trial.is_doubted() {
        return None;
    }
    let finding = Evidence::of(trial).finding()?;
    let files = if finding.files.is_empty() { String::new() } else { format!(" ({})", format::some(&finding.files)) };
    Some(format::printable(&format!("doubted{files}: {}", finding.reason)))
}

/// What a regrade has changed.
fn moved_rewards(lines: &mut Lines, job: &Job) {
    let Some(derivation) = job.derivation().filter(|_| job.is(Derivation::Regrade)) else { return };
    let regraded = Vec::from_iter(job.trials().filter(|trial| trial.is_finished()));
    let row = |trial: &&Trial| {
        let before = trial.parent()?.reward;
        (before != trial.reward)
            .then(|| [trial.label().to_owned(), format::reward(before), format::reward(trial.reward)])
    };
    let moved = Vec::from_iter(regraded.iter().filter_map(row));
    lines.gap();
    lines.line(format!("This is {derivation}: {} of {} moved.", moved.len(), format::count(regraded.len(), "reward")));
    if !moved.is_empty() {
        lines.table(["Moved", "Before", "Now"], &[0], &moved);
    }
    repeated_gradings(lines, &regraded);
    let lacks_processes = |trial: &&Trial| trial.record.as_ref().is_some_and(|it| it.restored_without_processes);
    let lacking = Vec::from_iter(job.trials().filter(lacks_processes).map(Trial::label));
    if !lacking.is_empty() {
        lines.line(format!("Processes of the original were not there in {}.", format::some(&lacking)));
    }
}

/// In a regrade with `-k`.
fn repeated_gradings(lines: &mut Lines, regraded: &[&Trial]) {
    let mut by_work = BTreeMap::<_, Vec<_>>::new();
    for (parent, trial) in regraded.iter().filter_map(|trial| Some((trial.parent()?, trial))) {
        by_work.entry(&parent.trial).or_default().push(format::reward(trial.reward));
    }
    by_work.retain(|_, rewards| rewards.len() > 1);
    if by_work.is_empty() {
        return;
    }
    let varying = by_work.values().filter(|rewards| rewards.iter().any(|reward| *reward != rewards[0])).count();
    let rows = Vec::from_iter(by_work.iter().map(|(work, rewards)| [(*work).clone(), rewards.join(", ")]));
    lines.table(["The same work", "Rewards"], &[0, 1], &rows);
    lines.line(format!("The rewards differ for {varying} of {}.", format::count(rows.len(), "trial")));
}

/// What the parents of a fork's trials had paid for by the checkpoint. It was paid once, however many forks there are.
fn inherited_spend(job: &Job, arm: &Arm) -> Option<String> {
    if !job.is(Derivation::Fork) {
        return None;
    }
    let parent = arm.trials.iter().find_map(Trial::parent)?;
    Some(format!("{}, paid by {} until {}", format::spend(parent.spend), parent.trial, parent.point))
}

/// When an amendment last set the price of the arm's model.
fn repriced(job: &Job, arm: &Arm) -> Option<String> {
    let wanted = Change::of_price(arm.settings.model_name.as_ref()?).what;
    let amendment = job.amendments.iter().rfind(|it| it.changes.iter().any(|change| change.what == wanted))?;
    Some(amendment.at.format("by an amendment on %Y-%m-%d %H:%M UTC").to_string())
}

fn totals(lines: &mut Lines, job: &Job, arm: &Arm) {
    let score = Score::of(&arm.trials);
    let usage = score.spend.usage;
    let solved = &score.solved;
    let [input, cached, output] =
        [usage.input_tokens, usage.cached_tokens, usage.output_tokens].map(format::tokens_or_zero);
    let rows = [
        ("Agent", Some(arm.description())),
        ("Provider", arm.describe_providers()),
        ("Mean reward", Some(format!("{:.4} ({})", score.mean, score.basis()))),
        ("Accuracy", job.is_scored_by_accuracy().then(|| score.accuracy.words())),
        ("Rewards", score.standings()),
        ("95% interval", score.interval.map(|_| score.interval_words())),
        ("Over attempts", score.passes_words()),
        ("Mean of graded", score.graded_mean.map(|it| format!("{it:.4} ({})", score.graded_basis()))),
        ("Solved", Some(format!("{} at 0.90, {} at 0.95, {} at 1.0", solved.nearly, solved.official, solved.fully))),
        ("Errors", (score.errors > 0).then(|| score.causes())),
        ("Tokens", (usage.total() > 0).then(|| format!("{input} in ({cached} cached), {output} out"))),
        ("Cost", score.spend.cost_usd.map(|_| score.cost())),
        ("Prices", score.cost_basis()),
        ("Repriced", repriced(job, arm)),
        ("Unmetered", score.unmetered()),
        ("Inherited", inherited_spend(job, arm)),
        ("Agent time", Some(format!("{} (budget: {})", format::duration(Some(score.agent_sec)), job.budget(arm)))),
        ("CPU pressure", score.cpu_pressure.map(format::percent)),
    ];
    lines.gap();
    for (label, value) in rows {
        if let Some(value) = value {
            lines.line(format!("{label:<16}{value}"));
        }
    }
}
