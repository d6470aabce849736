//! The page of a comparison.

use askama::Template;

use super::curves::Curves;
use crate::error::Result;
use crate::report::chart::Scale;
use crate::report::compare::{Comparison, Paired};
use crate::report::flawed::Flawed;
use crate::report::table::Table;
use crate::report::{Breakdown, format, standings};

#[derive(Template)]
#[template(path = "comparison.html", config = "src/report/html/askama.toml")]
struct Page<'a> {
    comparison: &'a Comparison<'a>,
    differences: Scale,
    rewards: Scale,
    curves: Option<Curves>,
    standings: Option<Table>,
    breakdown: Option<Table>,
    flawed: Option<Flawed>,
    /// In a site, each task has a page.
    is_site: bool,
}

pub fn comparison(comparison: &Comparison, breakdown: Option<&Breakdown>) -> Result<String> {
    page(comparison, breakdown, false)
}

pub(super) fn page(comparison: &Comparison, breakdown: Option<&Breakdown>, is_site: bool) -> Result<String> {
    let ends = comparison.paired.iter().flat_map(|it| it.interval.unwrap_or([it.mean_difference; 2]));
    let rewards = comparison.entries.iter().flat_map(|entry| entry.rewards.values().copied());
    super::render(&Page {
        comparison,
        differences: Scale::over(ends).rounded(),
        rewards: Scale::of_rewards(rewards),
        curves: Curves::new(&comparison.named_arms()),
        standings: standings::table(&comparison.named_arms()),
        breakdown: breakdown.map(Breakdown::table),
        flawed: Flawed::of(&comparison.named_arms(), Some(comparison)),
        is_site,
    })
}

impl Page<'_> {
    fn jobs(&self) -> String {
        let mut names = Vec::from_iter(self.comparison.entries.iter().map(|entry| entry.job.name.as_str()));
        names.dedup();
        names.join(", ")
    }

    /// Among forks a pair is of a checkpoint, which has no page.
    fn link(&self, task: &str) -> Option<String> {
        let is_a_task = self.comparison.baseline().arm.trials.iter().any(|trial| trial.task_label() == task);
        (self.is_site && is_a_task).then(|| super::links::of_task(task))
    }

    fn colour(&self, difference: &f64) -> &'static str {
        match difference {
            0.0 => "quiet",
            0.0.. => "good",
            _ => "bad",
        }
    }

    /// Only an interval that leaves out zero earns a colour.
    fn interval_colour(&self, paired: &Paired) -> &'static str {
        let is_clear = paired.interval.is_some_and(|[low, high]| low > 0.0 || high < 0.0);
        if is_clear { self.colour(&paired.mean_difference) } else { "plain" }
    }
}
