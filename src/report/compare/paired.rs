//! The statistics of two arms' rewards on the same tasks.

use std::collections::BTreeMap;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use crate::report::format;
use crate::report::statistics::{self, Bounded};

/// Averaging attempts leaves rounding errors, which must not count as wins.
const TIE: f64 = 1e-9;

/// With fewer tasks that differ, and most that do not, Student's t covers the truth too seldom.
const ENOUGH_FOR_T: usize = 10;

const MOVERS: usize = 5;

#[derive(Serialize)]
pub struct Paired {
    pub mean_difference: f64,
    /// 95%, two-sided. There is none for a single task, or when all tasks differ by the same amount.
    pub interval: Option<[f64; 2]>,
    pub p_value: Option<f64>,
    /// Adjusted for all the comparisons with the same baseline.
    pub p_holm: Option<f64>,
    /// Too few tasks differ for Student's t.
    #[serde(skip)]
    pub is_sparse: bool,
    pub wins: usize,
    pub ties: usize,
    pub losses: usize,
    /// From the largest gain to the largest loss.
    pub tasks: Vec<Pair>,
}

#[derive(Serialize)]
pub struct Pair {
    pub task: String,
    pub baseline: f64,
    pub reward: f64,
    pub difference: f64,
}

impl Paired {
    /// `None` when the two have no task in common.
    pub fn new(baseline: &BTreeMap<String, f64>, other: &BTreeMap<String, f64>) -> Option<Self> {
        let pair = |(task, &baseline): (&String, &f64)| {
            let reward = *other.get(task)?;
            let difference = if (reward - baseline).abs() < TIE { 0.0 } else { reward - baseline };
            Some(Pair { task: task.clone(), baseline, reward, difference })
        };
        let mut tasks: Vec<_> = baseline.iter().filter_map(pair).collect();
        tasks.sort_by(|a, b| b.difference.total_cmp(&a.difference));
        let differences = || tasks.iter().map(|pair| pair.difference);
        let mean = crate::report::score::mean(differences())?;
        let [lowest, highest] = statistics::reward_range(baseline.values().chain(other.values()).copied());
        let range = [lowest - highest, highest - lowest];
        let differing = differences().filter(|difference| *difference != 0.0).count();
        let is_sparse = differing < ENOUGH_FOR_T && 2 * differing <= tasks.len();
        let differences_by_task = Vec::from_iter(differences());
        let test =
            if is_sparse { sparse_test(&differences_by_task, range) } else { t_test(&differences_by_task, range) };
        Some(Self {
            mean_difference: mean,
            interval: test.map(|test| test.interval),
            p_value: test.map(|test| test.p_value),
            is_sparse,
            p_holm: None,
            wins: differences().filter(|difference| *difference > 0.0).count(),
            ties: differences().filter(|difference| *difference == 0.0).count(),
            losses: differences().filter(|difference| *difference < 0.0).count(),
            tasks,
        })
    }

    /// The tasks that differ most, either way.
    pub fn movers(&self) -> Vec<&Pair> {
        let mut movers: Vec<_> = self.tasks.iter().filter(|pair| pair.difference != 0.0).collect();
        movers.sort_by(|a, b| b.difference.abs().total_cmp(&a.difference.abs()));
        movers.truncate(MOVERS);
        movers
    }

    pub fn interval_words(&self) -> String {
        format::or_none(self.interval.map(|ends| ends.map(format::signed).join(" to ")))
    }

    pub fn p_words(&self) -> String {
        p_words(self.p_value)
    }

    pub fn holm_words(&self) -> String {
        p_words(self.p_holm)
    }

    pub fn reading(&self) -> &'static str {
        match self.interval {
            _ if self.tasks.len() == 1 => "one task gives no interval",
            _ if self.ties == self.tasks.len() => "the same on every task",
            Some([low, _]) if low > 0.0 => "higher",
            Some([_, high]) if high < 0.0 => "lower",
            Some(_) => "no clear difference",
            None => "no spread, so no interval",
        }
    }
}

#[derive(Clone, Copy)]
struct Test {
    interval: [f64; 2],
    p_value: f64,
}

fn t_test(differences: &[f64], [lowest, highest]: [f64; 2]) -> Option<Test> {
    let count = differences.len() as f64;
    let mean = differences.mean();
    let error = differences.std_dev() / count.sqrt();
    let t = StudentsT::new(0.0, 1.0, count - 1.0).ok().filter(|_| error > TIE)?;
    let margin = t.inverse_cdf(0.975) * error;
    let interval = [(mean - margin).max(lowest), (mean + margin).min(highest)];
    Some(Test { interval, p_value: 2.0 * t.sf(mean.abs() / error) })
}

fn sparse_test(differences: &[f64], range: [f64; 2]) -> Option<Test> {
    let by_task = Vec::from_iter(differences.iter().map(|difference| vec![*difference]));
    let bounded = Bounded::new(&by_task, range)?;
    Some(Test { interval: bounded.interval(), p_value: bounded.p_value(0.0) })
}

fn p_words(p: Option<f64>) -> String {
    format::or_none(p.map(|p| if p < 0.001 { "<0.001".to_owned() } else { format!("{p:.3}") }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paired(baseline: &[f64], other: &[f64]) -> Paired {
        let names: Vec<_> = (0..baseline.len()).map(|index| index.to_string()).collect();
        let [baseline, other] = [baseline, other].map(|it| names.iter().cloned().zip(it.to_vec()).collect());
        Paired::new(&baseline, &other).unwrap()
    }

    #[test]
    fn there_is_no_interval_without_spread() {
        assert_eq!(paired(&[0.0], &[1.0]).reading(), "one task gives no interval");
        assert_eq!(paired(&[0.3, 0.5], &[0.1 + 0.2, 0.5]).reading(), "the same on every task");
        assert_eq!(paired(&[0.1, 0.7], &[0.2, 0.8]).reading(), "no spread, so no interval");
    }

    #[test]
    fn the_interval_stays_within_the_range_covers_rare_passes_and_agrees_with_p() {
        let mut rng = fastrand::Rng::with_seed(5);
        for (tasks, attempts) in [(10, 1), (20, 5), (46, 1), (46, 3)] {
            for [of_baseline, of_other] in [[0.0, 0.05], [0.05, 0.05], [0.05, 0.1], [0.05, 0.5]] {
                let covers = |_: &u32| {
                    let eases = Vec::from_iter((0..tasks).map(|_| 2.0 * rng.f64()));
                    let [baseline, other] = [of_baseline, of_other].map(|rate| {
                        let passes = |ease: &f64| (0..attempts).filter(|_| rng.f64() < ease * rate).count();
                        Vec::from_iter(eases.iter().map(passes).map(|passes| passes as f64 / f64::from(attempts)))
                    });
                    let paired = paired(&baseline, &other);
                    let Some([low, high]) = paired.interval else { return false };
                    assert!(
                        -1.0 <= low && low <= paired.mean_difference && paired.mean_difference <= high && high <= 1.0
                    );
                    assert_eq!(paired.p_value.unwrap() < 0.05, low > 0.0 || high < 0.0);
                    (low..=high).contains(&(of_other - of_baseline))
                };
                let covered = (0..1000).filter(covers).count();
                assert!(covered >= 930, "{tasks} tasks, {attempts} attempts, {of_baseline} and {of_other}: {covered}");
            }
        }
    }

    #[test]
    fn the_interval_covers_the_true_difference_19_times_in_20() {
        let mut rng = fastrand::Rng::with_seed(6);
        let covers = |_: &u32| {
            let baseline: Vec<_> = (0..5).map(|_| rng.f64()).collect();
            let noisy = |reward: &f64| reward + 0.1 + (0..12).map(|_| rng.f64() - 0.5).sum::<f64>() / 10.0;
            let [low, high] = paired(&baseline, &Vec::from_iter(baseline.iter().map(noisy))).interval.unwrap();
            (low..high).contains(&0.1)
        };
        let covered = (0..2000).filter(covers).count();
        assert!((1870..1930).contains(&covered), "{covered}");
    }
}
