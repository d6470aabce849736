//! A comparison as text, JSON and CSV.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Comparison, Entry, Pair, Paired};
use crate::error::Result;
use crate::report::text::Lines;
use crate::report::{export, format};

pub fn text(comparison: &Comparison) -> String {
    let mut lines = Lines::default();
    let arm = |Entry { name, score, .. }: &Entry| {
        [
            name.clone(),
            format::reward(Some(score.mean)),
            score.planned.to_string(),
            score.errors.to_string(),
            score.solved.official.to_string(),
            format::tokens(score.spend.usage.total()),
            score.cost(),
        ]
    };
    let header = ["Arm", "Mean", "Trials", "Errors", "Solved", "Tokens", "Cost"];
    lines.table(header, &[0], &Vec::from_iter(comparison.entries.iter().map(arm)));

    let baseline = &comparison.baseline().name;
    let contrast = |(entry, paired): (&Entry, &Paired)| {
        [
            entry.name.clone(),
            format::signed(paired.mean_difference),
            paired.interval_words(),
            paired.p_words(),
            paired.wins.to_string(),
            paired.ties.to_string(),
            paired.losses.to_string(),
            paired.reading().to_owned(),
        ]
    };
    let against = format!("Against {baseline}");
    let header = [&against, "Difference", "95% interval", "p", "Wins", "Ties", "Losses", "Reading"];
    lines.table(header, &[0, 7], &Vec::from_iter(comparison.contrasts().map(contrast)));

    for (entry, paired) in comparison.contrasts().filter(|(_, paired)| paired.wins + paired.losses > 0) {
        let mover = |pair: &Pair| {
            let [before, after] = [pair.baseline, pair.reward].map(|reward| format::reward(Some(reward)));
            [pair.task.clone(), before, after, format::signed(pair.difference)]
        };
        let header = ["Largest movers", baseline, &entry.name, "Difference"];
        lines.table(header, &[0], &Vec::from_iter(paired.movers().into_iter().map(mover)));
    }
    lines.line(comparison.method());
    lines.finish()
}

pub fn json(comparison: &Comparison) -> String {
    let arm = |entry: &Entry| json!({ "name": entry.name, "job": entry.job.name, "score": entry.score });
    let contrast = |(entry, paired): (&Entry, &Paired)| {
        let mut fields = json!(paired);
        fields["arm"] = json!(entry.name);
        fields
    };
    export::pretty(&json!({
        "format": export::FORMAT,
        "baseline": comparison.baseline().name,
        "arms": Vec::from_iter(comparison.entries.iter().map(arm)),
        "comparisons": Vec::from_iter(comparison.contrasts().map(contrast)),
        "warnings": comparison.warnings,
    }))
}

/// A row for each task and a column for each arm.
pub fn csv(comparison: &Comparison) -> Result<String> {
    let entries = &comparison.entries;
    let tasks: BTreeSet<_> = entries.iter().flat_map(|entry| entry.rewards.keys()).collect();
    let row = |first: &str, cell: &dyn Fn(&Entry) -> Value| {
        Vec::from_iter([json!(first)].into_iter().chain(entries.iter().map(cell)))
    };
    let rows = tasks.into_iter().map(|task| row(task, &|entry| json!(entry.rewards.get(task))));
    export::sheet([row("task", &|entry| json!(entry.name))].into_iter().chain(rows))
}
