//! Amendments in words: before one is made, and in reports afterwards.

use std::collections::BTreeMap;

use super::format::{self, count};
use super::lines::Lines;
use crate::record::{AmendedTrial, Change, Fate, JobPlan, Spend};

const TRIALS_SHOWN: usize = 12;

/// What `amend` is about to do to the job that has `plan`.
pub fn preview(plan: &JobPlan, changes: &[Change]) -> String {
    let mut lines = Lines::default();
    for change in changes {
        lines.line(format!("- {}", sentence(&change.what, &Vec::from_iter(&change.trials))));
        let touched =
            Vec::from_iter(change.trials.iter().filter(|trial| !matches!(trial.fate, Fate::Added | Fate::Kept)));
        for trial in touched.iter().take(TRIALS_SHOWN) {
            let planned = plan.trials.iter().find(|planned| planned.name == trial.name);
            let reward =
                trial.reward.map(|reward| format!(", which has the valid reward {reward:.4}")).unwrap_or_default();
            lines.line(format!(
                "    {}: {}{reward}",
                format::words(trial.fate),
                planned.map_or(trial.name.clone(), |it| plan.label(it))
            ));
        }
        if touched.len() > TRIALS_SHOWN {
            lines.line(format!("    and {} more", touched.len() - TRIALS_SHOWN));
        }
    }
    lines.finish()
}

/// Such as `replace the task ledger (changed: tests): 2 trials regraded`.
pub(super) fn sentence(what: &str, trials: &[&AmendedTrial]) -> String {
    let mut by_fate = BTreeMap::<Fate, Vec<&AmendedTrial>>::new();
    trials.iter().for_each(|trial| by_fate.entry(trial.fate).or_default().push(trial));
    let describe = |(fate, trials): (Fate, Vec<&AmendedTrial>)| {
        let spend: Spend = trials.iter().map(|trial| trial.spend).sum();
        let mut words = format!("{} {}", count(trials.len(), "trial"), format::words(fate));
        if fate == Fate::Dropped && spend.usage.total() > 0 {
            words += &format!(" after {}", format::spend(spend));
        }
        words
    };
    format!("{what}: {}", Vec::from_iter(by_fate.into_iter().map(describe)).join(", "))
}
