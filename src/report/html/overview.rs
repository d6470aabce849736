//! The page of one job.

use askama::Template;

use super::curves::Curves;
use super::excerpts::Allowance;
use super::trial::TrialView;
use super::{Facts, links, provenance};
use crate::error::Result;
use crate::report::flawed::Flawed;
use crate::report::job::Arm;
use crate::report::rules::{self, Departure};
use crate::report::score::Score;
use crate::report::table::Table;
use crate::report::{Breakdown, Job, edition, format, text};

/// What the graders' outputs may take of the page together.
const GRADERS_CHARS: usize = 200_000;

#[derive(Template)]
#[template(path = "report.html", config = "src/report/html/askama.toml")]
struct Page<'a> {
    job: &'a Job,
    arms: Vec<(&'a Arm, Score, Vec<Departure>)>,
    curves: Option<Curves>,
    trials: Vec<TrialView<'a>>,
    provenance: Facts,
    breakdown: Option<Table>,
    flawed: Option<Flawed>,
    allowance: Allowance,
    /// In a site, each trial has a page of its own.
    is_site: bool,
    has_comparison: bool,
}

pub fn report(job: &Job, breakdown: Option<&Breakdown>) -> Result<String> {
    let mut page = page(job, breakdown);
    page.allowance = Allowance::of(job, page.render()?.len());
    super::render(&page)
}

/// The first page of a site.
pub(super) fn index(job: &Job, breakdown: Option<&Breakdown>, has_comparison: bool) -> Result<String> {
    super::render(&Page { is_site: true, has_comparison, ..page(job, breakdown) })
}

fn page<'a>(job: &'a Job, breakdown: Option<&Breakdown>) -> Page<'a> {
    let room = GRADERS_CHARS / job.trials().count().max(1);
    let trials = job.arms.iter().flat_map(|arm| arm.trials.iter().map(move |it| TrialView::new(job, arm, it, room)));
    let mut trials = Vec::from_iter(trials);
    trials.sort_by_key(|view| view.trial.task_label());
    Page {
        job,
        arms: job.arms.iter().map(|arm| (arm, Score::of(&arm.trials), rules::departures(job, arm))).collect(),
        curves: Curves::new(&job.named_arms()),
        trials,
        provenance: provenance::of_job(job),
        breakdown: breakdown.map(Breakdown::table),
        flawed: Flawed::of(&job.named_arms(), None),
        allowance: Allowance::NOTHING,
        is_site: false,
        has_comparison: false,
    }
}

impl Page<'_> {
    fn kind(&self) -> String {
        self.job.edition().map_or("Report".to_owned(), |edition| format!("{} report", edition.title))
    }

    fn has_arms(&self) -> bool {
        self.arms.len() > 1
    }

    fn has_attempts(&self) -> bool {
        self.job.trials().any(|trial| trial.attempt > 1)
    }

    fn has_records(&self) -> bool {
        self.job.trials().any(|trial| trial.record.is_some())
    }
}
