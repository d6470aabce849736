//! The page of one job.

use askama::Template;

use super::excerpts::Allowance;
use super::trial::TrialView;
use super::{Facts, provenance};
use crate::error::Result;
use crate::report::chart::{Plane, Scale};
use crate::report::job::Arm;
use crate::report::progress::{has_interim_rewards, mean_over_time};
use crate::report::rules::{self, Departure};
use crate::report::score::Score;
use crate::report::table::Table;
use crate::report::trial::Trial;
use crate::report::{Breakdown, Job, format, text};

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
    allowance: Allowance,
}

/// Each arm's mean over the agent's time.
struct Curves {
    plane: Plane,
    paths: Vec<String>,
}

pub fn report(job: &Job, breakdown: Option<&Breakdown>) -> Result<String> {
    let room = GRADERS_CHARS / job.trials().count().max(1);
    let trials = job.arms.iter().flat_map(|arm| arm.trials.iter().map(move |it| TrialView::new(job, arm, it, room)));
    let mut trials = Vec::from_iter(trials);
    trials.sort_by_key(|view| view.trial.task_label());
    let mut page = Page {
        job,
        arms: job.arms.iter().map(|arm| (arm, Score::of(&arm.trials), rules::departures(job, arm))).collect(),
        curves: job.trials().any(has_interim_rewards).then(|| Curves::new(job)),
        trials,
        provenance: provenance::of_job(job),
        breakdown: breakdown.map(Breakdown::table),
        allowance: Allowance::NOTHING,
    };
    page.allowance = Allowance::of(job, page.render()?.len());
    super::render(&page)
}

impl Page<'_> {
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

impl Curves {
    fn new(job: &Job) -> Self {
        let end = job.trials().filter_map(Trial::agent_sec).fold(0.0, f64::max);
        let curves: Vec<_> = job.arms.iter().map(|arm| mean_over_time(arm, end)).collect();
        let plane = Plane { x: Scale::over([end]), y: Scale::over(curves.iter().flatten().map(|it| it.1)).rounded() };
        Self { plane, paths: curves.iter().map(|points| plane.steps(points)).collect() }
    }
}
