//! A job's results for a terminal.

use super::NamedArm;
use super::evidence::Evidence;
use super::format;
use super::job::{Arm, Job};
use super::lines::Lines;
use super::score::Score;
use super::trial::Trial;
use super::{Breakdown, rules};
use crate::record::Derivation;

pub const SCRIPTED: &str = "The model was scripted: these rewards test the set-up and say nothing about a real model.";

/// The trials and the means.
pub fn summary(job: &Job) -> String {
    let mut lines = Lines::default();
    for arm in &job.arms {
        trials(&mut lines, job, arm);
    }
    moved_rewards(&mut lines, job);
    lines.gap();
    for arm in &job.arms {
        let score = Score::of(&arm.trials);
        let of_arm = if job.arms.len() > 1 { format!(" of {}", arm.name) } else { String::new() };
        lines.line(format!("Mean reward{of_arm}: {:.4} ({})", score.mean, score.basis()));
        if let Some(standings) = score.standings() {
            lines.line(format!("Rewards{of_arm}: {standings}"));
        }
    }
    if let Some(notice) = scripted_notice(job) {
        lines.line(notice);
    }
    lines.finish()
}

/// The trials, all totals and the submission rules.
pub fn report(job: &Job, breakdown: Option<&Breakdown>) -> String {
    let mut lines = Lines::default();
    lines.line(format!("Job {}: {}", job.name, byline(job)));
    for arm in &job.arms {
        trials(&mut lines, job, arm);
        totals(&mut lines, job, arm);
        let departures = rules::worth_telling(job, arm);
        lines.gap();
        if rules::is_lhtb(job) {
            lines.line(verdict(departures.len()));
        } else if !departures.is_empty() {
            lines.line("Departures from a plain run:");
        }
        departures.iter().for_each(|departure| lines.line(format!("  - {}", departure.sentence())));
    }
    moved_rewards(&mut lines, job);
    if let Some(breakdown) = &breakdown {
        lines.titled(&breakdown.table());
    }
    if rules::is_lhtb(job) {
        lines.gap();
        lines.line("A job's folder cannot show that:");
        rules::unchecked(job).iter().for_each(|rule| lines.line(format!("  - {rule}")));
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
    Vec::from_iter([job.derivation(), Some(job.writer()), started, took, unfinished].into_iter().flatten()).join(", ")
}

pub fn verdict(departures: usize) -> String {
    match departures {
        0 => "LHTB's submission rules: met".to_owned(),
        count => format!("LHTB's submission rules: not met, {}", format::count(count, "departure")),
    }
}

fn trials(lines: &mut Lines, job: &Job, arm: &Arm) {
    if job.arms.len() > 1 {
        lines.gap();
        lines.line(format!("Arm {}", arm.name));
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
    let finding = Evidence::of(trial).finding().filter(|_| trial.is_doubted())?;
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
    let lacks_processes = |trial: &&Trial| trial.record.as_ref().is_some_and(|it| it.restored_without_processes);
    let lacking = Vec::from_iter(job.trials().filter(lacks_processes).map(Trial::label));
    if !lacking.is_empty() {
        lines.line(format!("Processes of the original were not there in {}.", format::some(&lacking)));
    }
}

/// What the parents of a fork's trials had paid for by the checkpoint. It was paid once, however many forks there are.
fn inherited_spend(job: &Job, arm: &Arm) -> Option<String> {
    let parent = arm.trials.iter().find_map(Trial::parent).filter(|_| job.is(Derivation::Fork))?;
    Some(format!("{}, paid by {} until {}", format::spend(parent.spend), parent.trial, parent.point))
}

fn totals(lines: &mut Lines, job: &Job, arm: &Arm) {
    let score = Score::of(&arm.trials);
    let usage = score.spend.usage;
    let solved = &score.solved;
    let [input, cached, output] = [usage.input_tokens, usage.cached_tokens, usage.output_tokens]
        .map(|count| if count == 0 { "0".to_owned() } else { format::tokens(count) });
    let rows = [
        ("Agent", Some(arm.description())),
        ("Provider", arm.describe_providers()),
        ("Mean reward", Some(format!("{:.4} ({})", score.mean, score.basis()))),
        ("Rewards", score.standings()),
        ("95% interval", score.interval.map(|_| score.interval_words())),
        ("Over attempts", score.passes_words()),
        ("Mean of graded", score.graded_mean.map(|it| format!("{it:.4} ({})", score.graded_basis()))),
        ("Solved", Some(format!("{} at 0.90, {} at 0.95, {} at 1.0", solved.nearly, solved.official, solved.fully))),
        ("Errors", (score.errors > 0).then(|| score.causes())),
        ("Tokens", (usage.total() > 0).then(|| format!("{input} in ({cached} cached), {output} out"))),
        ("Cost", score.spend.cost_usd.map(|_| score.cost())),
        ("Unmetered", score.unmetered()),
        ("Inherited", inherited_spend(job, arm)),
        ("Agent time", Some(format!("{} (budget: {})", format::duration(Some(score.agent_sec)), job.budget(arm)))),
    ];
    lines.gap();
    for (label, value) in rows {
        if let Some(value) = value {
            lines.line(format!("{label:<16}{value}"));
        }
    }
}
