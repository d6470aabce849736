//! A comparison as text, JSON and CSV.

use std::collections::BTreeSet;

use serde_json::{Value, json};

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
    let contrast = |(entry, paired): (&Entry, &Paired)| {
        [
            entry.name.clone(),
            format::signed(paired.mean_difference),
            paired.interval_words(),
            paired.p_words(),
            comparison.holm_cell(paired),
            paired.wins.to_string(),
            paired.ties.to_string(),
            paired.losses.to_string(),
            comparison.spoiled_cell(entry),
            paired.reading().to_owned(),
        ]
    };
    let against = format!("Against {baseline}");
    let header =
        [&against, "Difference", "95% interval", "p", "Holm p", "Wins", "Ties", "Losses", "Spoiled", "Reading"];
    lines.table(header, &[0, 9], &Vec::from_iter(comparison.contrasts().map(contrast)));

    for (entry, paired) in comparison.contrasts().filter(|(_, paired)| paired.wins + paired.losses > 0) {
        let mover = |pair: &Pair| {
            let [before, after] = [pair.baseline, pair.reward].map(|reward| format::reward(Some(reward)));
            [pair.task.clone(), before, after, format::signed(pair.difference)]
        };
        let header = ["Largest movers", baseline, &entry.name, "Difference"];
        lines.table(header, &[0], &Vec::from_iter(paired.movers().into_iter().map(mover)));
    }
    Flawed::of(&comparison.named_arms(), Some(comparison)).iter().for_each(|flawed| flawed.add_to(&mut lines));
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
    let names = entries.iter().map(|entry| entry.name.clone()).chain(keys.iter().map(|key| format!("metadata.{key}")));
    let moment = comparison.baseline().job.moment;
    let job = comparison.baseline().job;
    let names =
        names.chain(moment.map(|_| "at".to_owned())).chain(job.audit.as_ref().map(|_| "audit_findings".to_owned()));
    let header = ["task".to_owned()].into_iter().chain(names).map(Value::from).collect();
    let row = |task: &String| {
        let metadata = json!(entries.iter().find_map(|entry| entry.job.metadata.get(task)));
        let rewards = entries.iter().map(|entry| json!(entry.rewards.get(task)));
        let cells = [json!(task)].into_iter().chain(rewards).chain(keys.iter().map(|key| metadata[key].clone()));
        cells.chain(moment.map(|moment| json!(moment.argument()))).chain(export::findings_cell(job, task)).collect()
    };
    let tasks: BTreeSet<_> = entries.iter().flat_map(|entry| entry.rewards.keys()).collect();
    sheet([header].into_iter().chain(tasks.into_iter().map(row)))
}
