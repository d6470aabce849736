//! What a trial did when, on the wall clock.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::record::{Span, Time, WaitReason, WakeOutcome};
use crate::report::chart::{Plane, Scale};
use crate::report::trial::Trial;

pub struct Timeline {
    pub plane: Plane,
    /// Empty when the trial had no interim grading.
    pub curve: String,
    pub interim: String,
    pub last: String,
    pub lanes: Vec<Lane>,
}

pub struct Lane {
    pub name: &'static str,
    /// One path for all bars of a kind, which keeps a trial of hundreds of phases small.
    pub paths: BTreeMap<Kind, String>,
}

/// What a bar stands for: its CSS class and its name in the legend.
pub type Kind = (&'static str, &'static str);

const SETUP: Kind = ("quiet", "set-up");
const PHASE: Kind = ("phase", "agent's phase");
const INTERIM: Kind = ("interim", "interim grading");
const FINAL: Kind = ("good", "final grading");

impl Timeline {
    pub fn new(trial: &Trial) -> Option<Self> {
        let start = trial.started_at?;
        let end = trial.last_at?;
        let offset = |time: Time| (time - start).as_seconds_f64();
        let phases = || trial.record.iter().flat_map(|record| record.phases());
        let gradings = || trial.record.iter().flat_map(|record| record.interim_gradings());
        let interim: Vec<_> =
            gradings().filter_map(|it| Some((offset(it.span.finished_at.unwrap_or(end)), it.reward?))).collect();
        let graded_at = trial.verifier.last().and_then(|span| span.finished_at).map_or(end, |at| at.min(end));
        let last = Vec::from_iter(trial.reward.map(|reward| (offset(graded_at), reward)));
        let all = [&interim[..], &last].concat();
        let plane = Plane { x: Scale::over([offset(end)]), y: Scale::of_rewards(all.iter().map(|point| point.1)) };

        let lane = |name, bars: Vec<(Kind, Span)>| {
            let mut paths = BTreeMap::<_, String>::new();
            for (kind, span) in bars {
                let [from, to] = [span.started_at, span.finished_at.unwrap_or(end)]
                    .map(|time| plane.x.fraction(offset(time)) * 1000.0);
                // The gap tells neighbours apart, and the least width keeps an instant visible.
                let width = (to - from - 1.0).max(1.0);
                let _ = write!(paths.entry(kind).or_default(), "M{:.1} 1h{width:.1}", from.min(999.0));
            }
            Lane { name, paths }
        };
        let of = |kind, spans: &[Span]| Vec::from_iter(spans.iter().map(|span| (kind, *span)));
        let agent = match trial.record {
            Some(_) => phases().map(|phase| (PHASE, phase.span)).collect(),
            None => of(PHASE, &trial.agent),
        };
        let wakes = phases().flat_map(|phase| &phase.wakes).map(|wake| (wake_kind(wake.outcome), wake.span));
        let waits = phases().flat_map(|phase| &phase.waits).map(|wait| (wait_kind(wait.reason), wait.span));
        let lanes = [
            lane("Phases", [of(SETUP, &trial.setup), agent].concat()),
            lane("Wakes", wakes.collect()),
            lane("Waits", waits.collect()),
            lane("Gradings", gradings().map(|it| (INTERIM, it.span)).chain(of(FINAL, &trial.verifier)).collect()),
        ];
        let lanes: Vec<_> = lanes.into_iter().filter(|lane| !lane.paths.is_empty()).collect();
        let curve = if interim.is_empty() { String::new() } else { plane.steps(&all) };
        (!lanes.is_empty()).then(|| Self {
            plane,
            curve,
            interim: plane.dots(&interim),
            last: plane.dots(&last),
            lanes,
        })
    }

    pub fn legend(&self) -> impl Iterator<Item = &Kind> {
        self.lanes.iter().flat_map(|lane| lane.paths.keys())
    }
}

pub fn wake_kind(outcome: WakeOutcome) -> Kind {
    match outcome {
        WakeOutcome::Completed | WakeOutcome::Running => ("work", "wake"),
        WakeOutcome::Idle | WakeOutcome::BudgetExhausted => ("idle", "wake that did nothing"),
        WakeOutcome::TimedOut | WakeOutcome::Interrupted | WakeOutcome::CapReached => ("warn", "wake cut off"),
        WakeOutcome::Failed => ("bad", "failed wake"),
    }
}

fn wait_kind(reason: WaitReason) -> Kind {
    match reason {
        WaitReason::Scheduler | WaitReason::Idle => ("quiet", "wait"),
        WaitReason::Provider | WaitReason::Error => ("bad", "wait after a failure"),
    }
}
