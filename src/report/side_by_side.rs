//! The trials of one task, in a column each.

use serde_json::json;

use super::evidence::Evidence;
use super::lines::Lines;
use super::progress::interim_rewards;
use super::show::{Explanation, LINE_CHARS};
use super::table::Table;
use super::{export, format};
use crate::record::{PlannedTrial, TrialRecord, Wake};

pub struct SideBySide<'a> {
    pub trials: Vec<Explanation<'a>>,
    /// The command that shows the first of them alone.
    pub next: String,
}

impl SideBySide<'_> {
    pub fn json(&self) -> String {
        let trials = Vec::from_iter(self.trials.iter().map(Explanation::document));
        export::pretty(&json!({"format": export::FORMAT, "task": self.trials[0].planned.task, "trials": trials}))
    }

    pub fn text(&self) -> String {
        let has_attempts = self.trials.iter().any(|it| it.planned.attempt > 1);
        let name = |it: &Explanation| match it.planned {
            PlannedTrial { arm, attempt, .. } if has_attempts => format!("{arm}/{attempt}"),
            PlannedTrial { arm, .. } => arm.clone(),
        };
        let names = Vec::from_iter(self.trials.iter().map(name));
        let columns = Vec::from_iter(self.trials.iter().map(Explanation::figures));
        let row = |index: usize| {
            let cells = columns.iter().map(|column| column[index].1.clone());
            Vec::from_iter([columns[0][index].0.to_owned()].into_iter().chain(cells))
        };
        let rows = (0..columns[0].len()).map(row).filter(|row| row[1..].iter().any(|cell| cell != format::NONE));
        let header = [String::new()].into_iter().chain(names.clone());
        let mut lines = Lines::default();
        lines.titled(&Table::new(format!("Task {}", self.trials[0].planned.task), header, 1, rows.collect()));
        for (name, explanation) in names.iter().zip(&self.trials) {
            let remarks = explanation.remarks();
            if !remarks.is_empty() {
                lines.gap();
                lines.line(name);
            }
            for (label, text) in remarks {
                lines.line(format!("  {label:<15}{}", format::shortened(&text, LINE_CHARS)));
            }
        }
        lines.gap();
        lines.line(format!("For one of them: {}", self.next));
        lines.finish()
    }
}

impl Explanation<'_> {
    fn figures(&self) -> Vec<(&'static str, String)> {
        let trial = &self.trial;
        let of_wakes = |count: fn(&Wake) -> u64| {
            let sum = trial.record.iter().flat_map(TrialRecord::wakes).map(count).sum::<u64>();
            format::or_none(Some(sum).filter(|sum| *sum > 0))
        };
        let interim = interim_rewards(trial).into_iter().map(|(_, reward)| reward);
        let changes = self.changes.as_ref().map(|it| format!("+{} ~{} -{}", it.added, it.changed, it.deleted));
        vec![
            ("Reward", format::reward(trial.reward)),
            ("Standing", format::or_none(trial.standing.map(format::words))),
            ("Outcome", trial.outcome()),
            ("Best interim", format::reward(interim.reduce(f64::max))),
            ("Agent time", format::duration(trial.agent_sec())),
            ("Phases", format::or_none(trial.phases())),
            ("Wakes", of_wakes(|_| 1)),
            ("Calls", of_wakes(|wake| wake.requests)),
            ("Tool calls", of_wakes(|wake| wake.tool_calls)),
            ("Tokens", format::tokens(trial.spend.usage.total())),
            ("Cost", format::cost(trial.spend.cost_usd)),
            ("Files", format::or_none(changes)),
            ("Failed tests", format::or_none(Some(self.grader.failed_tests.len()).filter(|count| *count > 0))),
        ]
    }

    fn remarks(&self) -> Vec<(&'static str, String)> {
        let remarks = [
            ("Finding", Evidence::of(&self.trial).reason().map(str::to_owned)),
            ("Exception", self.trial.error().map(|failure| failure.message.clone())),
            ("Failed tests", self.failed_test_words()),
            ("Last command", self.last_commands.last().cloned()),
            ("Last message", self.last_message.clone()),
        ];
        remarks.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
    }
}
