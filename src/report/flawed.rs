//! What an audit means for a study: its flawed tasks, the results without them, and the graders' noise.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::compare::{Comparison, Entry, Paired};
use super::format;
use super::job::NamedArm;
use super::lines::Lines;
use super::score::Score;
use super::table::Table;
use crate::audit::{Audit, Status, TaskAudit};

/// Of a normal distribution, 95% lie within so many standard deviations.
const DEVIATIONS: f64 = 1.96;

#[derive(Serialize)]
pub struct Flawed {
    job: String,
    /// The kinds of their findings, by task.
    flawed_tasks: BTreeMap<String, Vec<String>>,
    unaudited_tasks: BTreeSet<String>,
    /// Their files are not those that were audited.
    changed_tasks: BTreeSet<String>,
    arms: Vec<ArmWithout>,
    comparisons: Vec<Contrast>,
}

#[derive(Serialize)]
struct ArmWithout {
    arm: String,
    mean: f64,
    /// Absent if every task is flawed.
    without_flawed: Option<Score>,
}

#[derive(Serialize)]
struct Contrast {
    arm: String,
    mean_difference: f64,
    /// The difference that the graders alone stay within, 19 times in 20.
    noise: f64,
    is_within_noise: bool,
    without_flawed: Option<Paired>,
}

impl Flawed {
    /// `None` if the arms were read without an audit.
    pub fn of(arms: &[NamedArm], comparison: Option<&Comparison>) -> Option<Self> {
        let audit = arms.first()?.job.audit.as_deref()?;
        let mut flawed = Self {
            job: audit.name.clone(),
            flawed_tasks: BTreeMap::new(),
            unaudited_tasks: BTreeSet::new(),
            changed_tasks: BTreeSet::new(),
            arms: arms.iter().map(|arm| arm_without(arm, audit)).collect(),
            comparisons: comparison.iter().flat_map(|it| contrasts(it, audit)).collect(),
        };
        for trial in arms.iter().flat_map(|it| &it.arm.trials) {
            let name = trial.task_label().to_owned();
            let Some(task) = audit.task(&name).filter(|task| task.status == Status::Audited) else {
                flawed.unaudited_tasks.insert(name);
                continue;
            };
            if task.is_flawed() {
                flawed.flawed_tasks.insert(name.clone(), task.kinds());
            }
            if trial.task_digest.as_ref().is_some_and(|digest| *digest != task.task_digest) {
                flawed.changed_tasks.insert(name);
            }
        }
        Some(flawed)
    }

    pub(super) fn tables(&self) -> Vec<Table> {
        if self.flawed_tasks.is_empty() {
            return Vec::new();
        }
        let tasks = self.flawed_tasks.iter().map(|(task, kinds)| vec![task.clone(), kinds.join(", ")]).collect();
        let arm = |ArmWithout { arm, mean, without_flawed }: &ArmWithout| {
            let [all, without] = [Some(*mean), without_flawed.as_ref().map(|score| score.mean)].map(format::reward);
            vec![arm.clone(), all, without, format::or_none(without_flawed.as_ref().map(Score::interval_words))]
        };
        let contrast = |Contrast { arm, mean_difference, without_flawed, .. }: &Contrast| {
            let cell = |words: fn(&Paired) -> String| format::or_none(without_flawed.as_ref().map(words));
            let without = cell(|it| format::signed(it.mean_difference));
            let interval = cell(Paired::interval_words);
            vec![arm.clone(), format::signed(*mean_difference), without, interval, cell(Paired::p_words)]
        };
        let header = ["Arm", "All tasks", "Without them", "95% interval"];
        let differences = self.comparisons.iter().map(contrast).collect();
        let tables = [
            Table::new("Flawed tasks", ["Task", "Findings"], 2, tasks),
            Table::new("Means without the flawed tasks", header, 1, self.arms.iter().map(arm).collect()),
            Table::new("Differences without the flawed tasks", header.into_iter().chain(["p"]), 1, differences),
        ];
        tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let flawed = format::count(self.flawed_tasks.len(), "flawed task");
        let mut notes = vec![format!("The audit {} finds {flawed} among these.", self.job)];
        for (tasks, words) in
            [(&self.unaudited_tasks, "Not audited"), (&self.changed_tasks, "Audited with other files")]
        {
            if !tasks.is_empty() {
                notes.push(format!("{words}: {}.", format::some(&Vec::from_iter(tasks))));
            }
        }
        for Contrast { arm, mean_difference, noise, .. } in self.comparisons.iter().filter(|it| it.is_within_noise) {
            let difference = format::signed(*mean_difference);
            notes.push(format!("The difference of {arm}, {difference}, is within the graders' noise of {noise:.4}."));
        }
        notes
    }

    pub(super) fn add_to(&self, lines: &mut Lines) {
        self.tables().iter().for_each(|table| lines.titled(table));
        lines.gap();
        self.notes().iter().for_each(|note| lines.line(note));
        lines.gap();
    }
}

fn is_flawed(audit: &Audit, task: &str) -> bool {
    audit.task(task).is_some_and(TaskAudit::is_flawed)
}

fn arm_without(NamedArm { name, arm, .. }: &NamedArm, audit: &Audit) -> ArmWithout {
    let sound = Vec::from_iter(arm.trials.iter().filter(|trial| !is_flawed(audit, trial.task_label())));
    let without_flawed = (!sound.is_empty()).then(|| Score::of(sound));
    ArmWithout { arm: (*name).to_owned(), mean: Score::of(&arm.trials).mean, without_flawed }
}

fn contrasts(comparison: &Comparison, audit: &Audit) -> Vec<Contrast> {
    let baseline = comparison.baseline();
    let sound = |entry: &Entry| {
        BTreeMap::from_iter(
            entry.rewards.clone().into_iter().filter(|(group, _)| !is_flawed(audit, entry.task_of(group))),
        )
    };
    let contrast = |(entry, paired): (&Entry, &Paired)| {
        let variance = |group: &str| {
            let deviation = audit.task(entry.task_of(group)).and_then(|task| task.noise).unwrap_or_default();
            let attempts = |entry: &Entry| entry.groups[group].len();
            [baseline, entry].into_iter().map(|entry| deviation.powi(2) / attempts(entry) as f64).sum::<f64>()
        };
        let deviation_of_sum = paired.tasks.iter().map(|pair| variance(&pair.task)).sum::<f64>().sqrt();
        let noise = DEVIATIONS * deviation_of_sum / paired.tasks.len() as f64;
        Contrast {
            arm: entry.name.clone(),
            mean_difference: paired.mean_difference,
            noise,
            is_within_noise: paired.mean_difference.abs() < noise,
            without_flawed: Paired::new(&sound(baseline), &sound(entry)),
        }
    };
    comparison.contrasts().map(contrast).collect()
}
