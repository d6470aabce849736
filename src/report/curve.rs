//! An arm's mean reward over the agent's time.

use std::collections::BTreeMap;

use super::chart::{Plane, Scale};
use super::job::Arm;
use super::progress::progress;
use super::trial::Trial;
use super::{score, statistics};

/// At how many moments an arm's mean is taken.
const SAMPLES: u32 = 300;

/// An arm's mean over the agent's time, with its 95% interval.
pub struct Curve {
    pub means: Vec<(f64, f64)>,
    /// Empty for one task.
    pub lows: Vec<(f64, f64)>,
    pub highs: Vec<(f64, f64)>,
}

impl Curve {
    /// Of each trial's latest reward, until `end_sec`. A trial counts as 0 until its first.
    fn new(arm: &Arm, end_sec: f64) -> Self {
        let mut by_task = BTreeMap::<_, Vec<_>>::new();
        for trial in &arm.trials {
            by_task.entry(&trial.task).or_default().push(progress(trial));
        }
        let mut curve = Self { means: Vec::new(), lows: Vec::new(), highs: Vec::new() };
        let mut rewards = Vec::new();
        let mut interval = None;
        for time in (0..=SAMPLES).map(|sample| end_sec * (f64::from(sample) / f64::from(SAMPLES))) {
            let now = Vec::from_iter(by_task.values().map(|trials| latest(trials, time)));
            if now != rewards {
                interval = statistics::clustered_interval(&now);
                rewards = now;
            }
            curve.means.push((time, score::mean(rewards.iter().flatten().copied()).unwrap_or_default()));
            curve.lows.extend(interval.map(|[low, _]| (time, low)));
            curve.highs.extend(interval.map(|[_, high]| (time, high)));
        }
        curve
    }

    /// One for each arm, all until the longest trial's end.
    pub fn of_all(arms: &[&Arm]) -> Vec<Self> {
        let end_sec = arms.iter().flat_map(|arm| &arm.trials).filter_map(Trial::agent_sec).fold(0.0, f64::max);
        arms.iter().map(|arm| Self::new(arm, end_sec)).collect()
    }

    /// The scales that hold them all.
    pub fn plane(curves: &[Self]) -> Plane {
        let points = || curves.iter().flat_map(|curve| curve.means.iter().chain(&curve.lows).chain(&curve.highs));
        Plane { x: Scale::over(points().map(|point| point.0)), y: Scale::over(points().map(|point| point.1)).rounded() }
    }

    /// The corners of the interval's band: forth along its top, and back along its bottom.
    pub fn band(&self) -> Vec<(f64, f64)> {
        corners(&self.highs).into_iter().chain(corners(&self.lows).into_iter().rev()).collect()
    }
}

fn latest(trials: &[Vec<(f64, f64)>], time: f64) -> Vec<f64> {
    let reward = |points: &Vec<(f64, f64)>| {
        points[..points.partition_point(|point| point.0 <= time)].last().map_or(0.0, |point| point.1)
    };
    trials.iter().map(reward).collect()
}

/// Of a line that holds each value until the next.
fn corners(points: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let changes = points.windows(2).filter(|pair| pair[0].1 != pair[1].1);
    let between = changes.flat_map(|pair| [(pair[1].0, pair[0].1), pair[1]]);
    points.first().copied().into_iter().chain(between).chain(points.last().copied()).collect()
}
