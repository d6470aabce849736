//! A job's results for a terminal.

use comfy_table::{CellAlignment, presets};

use super::format::{self, printable};
use super::job::{Arm, Job};
use super::score::Score;
use super::table::Table;
use super::trial::Trial;
use super::{Breakdown, rules};
use crate::record::Derivation;

pub const SCRIPTED: &str = "The model was scripted: these rewards test the set-up and say nothing about a real model.";

/// A message may hold a whole log, which the trial's folder keeps.
const MESSAGE_CHARS: usize = 400;
const MESSAGE_LINES: usize = 8;

/// Text that is safe for a terminal, whatever goes into it.
#[derive(Default)]
pub struct Lines(String);

impl Lines {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.0 += printable(text.as_ref()).trim_end();
        self.0.push('\n');
    }

    /// Starts a paragraph.
    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    /// Columns whose index is not in `left` hold numbers. Those with nothing to show are left out.
    pub fn table<const N: usize>(&mut self, header: [&str; N], left: &[usize], rows: &[[String; N]]) {
        let shown: Vec<_> = (0..N).filter(|i| *i < 2 || rows.iter().any(|row| row[*i] != format::NONE)).collect();
        let pick = |cells: &[String; N]| Vec::from_iter(shown.iter().map(|index| cells[*index].clone()));
        let rows = Vec::from_iter(rows.iter().map(pick));
        self.columns(&pick(&header.map(str::to_owned)), &rows, |column| left.contains(&shown[column]));
    }

    pub(super) fn titled(&mut self, table: &Table) {
        self.gap();
        self.line(&table.title);
        self.columns(&table.header, &table.rows, |column| column < table.names);
    }

    fn columns(&mut self, header: &[String], rows: &[Vec<String>], is_left: impl Fn(usize) -> bool) {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(header.iter().map(|heading| printable(heading)));
        table.add_rows(rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            column.set_cell_alignment(if is_left(index) { CellAlignment::Left } else { CellAlignment::Right });
        }
        self.gap();
        table.lines().for_each(|line| self.line(line));
        self.gap();
    }

    /// A message of several lines, such as the end of a build's log, keeps its last ones.
    pub fn message(&mut self, start: &str, message: &str) {
        let mut lines = message.lines().filter(|line| !line.trim().is_empty());
        self.line(format!("{start}{}", format::shortened(lines.next().unwrap_or_default(), MESSAGE_CHARS)));
        let rest = Vec::from_iter(lines);
        for line in &rest[rest.len().saturating_sub(MESSAGE_LINES)..] {
            self.line(format!("    {}", format::shortened(line.trim(), MESSAGE_CHARS)));
        }
    }

    pub fn finish(mut self) -> String {
        self.0.truncate(self.0.trim_end().len());
        self.0 + "\n"
    }
}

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
    }
    if job.is_scripted() {
        lines.line(SCRIPTED);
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
    breakdown.iter().for_each(|breakdown| lines.titled(&breakdown.table()));
    if rules::is_lhtb(job) {
        lines.gap();
        lines.line("A job's folder cannot show that:");
        rules::unchecked(job).iter().for_each(|rule| lines.line(format!("  - {rule}")));
    }
    if job.is_scripted() {
        lines.gap();
        lines.line(SCRIPTED);
    }
    lines.finish()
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
        for remark in error.iter().chain(trial.notes()) {
            lines.message(&format!("{}: ", trial.label()), remark);
        }
    }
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
    let (usage, solved) = (score.spend.usage, &score.solved);
    let [input, cached, output] = [usage.input_tokens, usage.cached_tokens, usage.output_tokens]
        .map(|count| if count == 0 { "0".to_owned() } else { format::tokens(count) });
    let rows = [
        ("Agent", Some(arm.description())),
        ("Provider", arm.describe_providers()),
        ("Mean reward", Some(format!("{:.4} ({})", score.mean, score.basis()))),
        ("95% interval", score.interval.map(|_| score.interval_words())),
        ("Over attempts", score.passes_words()),
        ("Mean of graded", score.graded_mean.map(|it| format!("{it:.4} ({})", format::count(score.graded, "trial")))),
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
