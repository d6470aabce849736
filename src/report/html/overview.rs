//! The page of one job.

use askama::Template;

use super::chart::{Plane, Scale};
use super::excerpts::Allowance;
use super::trial::{TrialView, has_interim_rewards, progress};
use super::{Facts, provenance};
use crate::error::Result;
use crate::report::job::Arm;
use crate::report::rules::{self, Departure};
use crate::report::score::{self, Score};
use crate::report::trial::Trial;
use crate::report::{Job, format, text};

/// At how many moments the mean is drawn.
const SAMPLES: u32 = 300;

#[derive(Template)]
#[template(path = "report.html", config = "src/report/html/askama.toml")]
struct Page<'a> {
    job: &'a Job,
    arms: Vec<(&'a Arm, Score, Vec<Departure>)>,
    curves: Option<Curves>,
    trials: Vec<TrialView<'a>>,
    provenance: Facts,
    allowance: Allowance,
}

/// Each arm's mean over the agent's time.
struct Curves {
    plane: Plane,
    paths: Vec<String>,
}

pub fn report(job: &Job) -> Result<String> {
    let trials = job.arms.iter().flat_map(|arm| arm.trials.iter().map(move |it| TrialView::new(job, arm, it)));
    let mut trials = Vec::from_iter(trials);
    trials.sort_by_key(|view| view.trial.task_label());
    let mut page = Page {
        job,
        arms: job.arms.iter().map(|arm| (arm, Score::of(&arm.trials), rules::departures(job, arm))).collect(),
        curves: job.trials().any(has_interim_rewards).then(|| Curves::new(job)),
        trials,
        provenance: provenance::of_job(job),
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
        let curve = |arm: &Arm| {
            let trials: Vec<_> = arm.trials.iter().map(progress).collect();
            let at = |time: f64| {
                let latest = |points: &Vec<(f64, f64)>| {
                    points[..points.partition_point(|point| point.0 <= time)].last().map_or(0.0, |point| point.1)
                };
                (time, score::mean(trials.iter().map(latest)).unwrap_or_default())
            };
            Vec::from_iter((0..=SAMPLES).map(|sample| at(end * (f64::from(sample) / f64::from(SAMPLES)))))
        };
        let curves: Vec<_> = job.arms.iter().map(curve).collect();
        let plane = Plane { x: Scale::over([end]), y: Scale::over(curves.iter().flatten().map(|it| it.1)).rounded() };
        Self { plane, paths: curves.iter().map(|points| plane.steps(points)).collect() }
    }
}
