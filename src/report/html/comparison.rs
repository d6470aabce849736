//! The page of a comparison.

use askama::Template;

use crate::error::Result;
use crate::report::chart::Scale;
use crate::report::compare::{Comparison, Paired};
use crate::report::table::Table;
use crate::report::{Breakdown, format, standings};

#[derive(Template)]
#[template(path = "comparison.html", config = "src/report/html/askama.toml")]
struct Page<'a> {
    comparison: &'a Comparison<'a>,
    differences: Scale,
    rewards: Scale,
    standings: Option<Table>,
    breakdown: Option<Table>,
}

pub fn comparison(comparison: &Comparison, breakdown: Option<&Breakdown>) -> Result<String> {
    let ends = comparison.paired.iter().flat_map(|it| it.interval.unwrap_or([it.mean_difference; 2]));
    let rewards = comparison.entries.iter().flat_map(|entry| entry.rewards.values().copied());
    super::render(&Page {
        comparison,
        differences: Scale::over(ends).rounded(),
        rewards: Scale::of_rewards(rewards),
        standings: standings::table(&comparison.named_arms()),
        breakdown: breakdown.map(Breakdown::table),
    })
}

impl Page<'_> {
    fn jobs(&self) -> String {
        let mut names = Vec::from_iter(self.comparison.entries.iter().map(|entry| entry.job.name.as_str()));
        names.dedup();
        names.join(", ")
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
