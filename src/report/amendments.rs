//! Amendments in words: before one is made, and in reports afterwards.

use std::collections::BTreeMap;

use super::format::{self, count};
use super::lines::Lines;
use crate::record::{AmendedTrial, Change, Fate, JobPlan, Spend};

const TRIALS_SHOWN: usize = 12;
const REASON_CHARS: usize = 400;

/// What `amend` is about to do to the job that has `plan`.
pub fn preview(plan: &JobPlan, changes: &[Change]) -> String {
    let mut lines = Lines::default();
    for change in changes {
        lines.line(format!("- {}", sentence(change, &Vec::from_iter(&change.trials))));
        let touched =
            Vec::from_iter(change.trials.iter().filter(|trial| !matches!(trial.fate, Fate::Added | Fate::Kept)));
        for trial in touched.iter().take(TRIALS_SHOWN) {
            let planned = plan.trials.iter().find(|planned| planned.name == trial.name);
            let reward = match trial.reward {
                Some(reward) => format!(", which has the valid reward {reward:.4}"),
                None if trial.was_void => ", whose reward is void".to_owned(),
                None => String::new(),
            };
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

/// Such as `replace the task ledger (changed: tests): 2 trials regraded`. A ruling gives its reason instead.
pub(super) fn sentence(Change { what, why, .. }: &Change, trials: &[&AmendedTrial]) -> String {
    if let Some(why) = why {
        return format!("{what}, with the reason \"{}\"", format::printable(&format::shortened(why, REASON_CHARS)));
    }
    if trials.is_empty() {
        return what.clone();
    }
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
