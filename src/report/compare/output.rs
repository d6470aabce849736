//! A comparison as text, JSON and CSV.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Comparison, Entry, Pair, Paired};
use crate::error::Result;
use crate::report::flawed::Flawed;
use crate::report::lines::Lines;
use crate::report::sheet::sheet;
use crate::report::{Breakdown, export, format, standings};

pub fn text(comparison: &Comparison, breakdown: Option<&Breakdown>) -> String {
    let mut lines = Lines::default();
    let arm = |Entry { name, score, .. }: &Entry| {
        [
            name.clone(),
            format::reward(Some(score.mean)),
            score.interval_words(),
            score.planned.to_string(),
            score.errors.to_string(),
            score.solved.official.to_string(),
            format::tokens(score.spend.usage.total()),
            score.cost(),
            format::or_none(score.passes_words()),
        ]
    };
    let header = ["Arm", "Mean", "95% interval", "Trials", "Errors", "Solved", "Tokens", "Cost", "Over attempts"];
    lines.table(header, &[0], &Vec::from_iter(comparison.entries.iter().map(arm)));
    comparison.cost_notes().iter().for_each(|note| lines.line(note));
    if let Some(table) = standings::table(&comparison.named_arms()) {
        lines.titled(&table);
    }

    let baseline = &comparison.baseline().name;
    let contrasts = comparison.contrasts().map(|(entry, paired)| comparison.contrast_cells(entry, paired));
    lines.table(Comparison::contrast_header(&format!("Against {baseline}")), &[0, 9], &Vec::from_iter(contrasts));

    for (entry, paired) in comparison.contrasts().filter(|(_, paired)| paired.wins + paired.losses > 0) {
        let mover = |pair: &Pair| {
            let [before, after] = [pair.baseline, pair.reward].map(|reward| format::reward(Some(reward)));
            [pair.task.clone(), before, after, format::signed(pair.difference)]
        };
        let header = ["Largest movers", baseline, &entry.name, "Difference"];
        lines.table(header, &[0], &Vec::from_iter(paired.movers().into_iter().map(mover)));
    }
    if let Some(flawed) = Flawed::of(&comparison.named_arms(), Some(comparison)) {
        flawed.add_to(&mut lines);
    }
    if let Some(breakdown) = &breakdown {
        lines.titled(&breakdown.table());
    }
    lines.line(comparison.method());
    lines.finish()
}

pub fn json(comparison: &Comparison, breakdown: Option<&Breakdown>) -> String {
    let arm = |entry: &Entry| json!({ "name": entry.name, "job": entry.job.name, "score": entry.score });
    let contrast = |(entry, paired): (&Entry, &Paired)| {
        let mut fields = json!(paired);
        fields["arm"] = json!(entry.name);
        fields["spoiled"] = json!(entry.score.spoiled);
        fields["baseline_spoiled"] = json!(comparison.baseline().score.spoiled);
        fields
    };
    export::pretty(&json!({
        "format": export::FORMAT,
        "baseline": comparison.baseline().name,
        "at": comparison.baseline().job.moment,
        "arms": Vec::from_iter(comparison.entries.iter().map(arm)),
        "comparisons": Vec::from_iter(comparison.contrasts().map(contrast)),
        "warnings": comparison.warnings,
        "by": breakdown,
        "audit": Flawed::of(&comparison.named_arms(), Some(comparison)),
    }))
}

/// A row for each task, with a column for each arm and then for each key of the metadata.
pub fn csv(comparison: &Comparison) -> Result<String> {
    let entries = &comparison.entries;
    let keys = export::metadata_keys(entries.iter().map(|entry| entry.job));
    let job = comparison.baseline().job;
    let mut header = vec![json!("task")];
    header.extend(entries.iter().map(|entry| json!(entry.name)));
    header.extend(keys.iter().map(|key| json!(format!("metadata.{key}"))));
    header.extend(export::last_headings(job));
    let row = |task: &String| {
        let metadata = json!(entries.iter().find_map(|entry| entry.job.metadata.get(task)));
        let rewards = entries.iter().map(|entry| json!(entry.rewards.get(task)));
        let cells = [json!(task)].into_iter().chain(rewards).chain(keys.iter().map(|key| metadata[key].clone()));
        cells.chain(export::last_cells(job, task)).collect()
    };
    let tasks: BTreeSet<_> = entries.iter().flat_map(|entry| entry.rewards.keys()).collect();
    sheet([header].into_iter().chain(tasks.into_iter().map(row)))
}
