//! The statistics of two arms' rewards on the same tasks.

use std::collections::BTreeMap;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use crate::report::format;

/// Averaging attempts leaves rounding errors, which must not count as wins.
const TIE: f64 = 1e-9;

const MOVERS: usize = 5;

#[derive(Serialize)]
pub struct Paired {
    pub mean_difference: f64,
    /// 95%, two-sided. There is none for a single task, or when all tasks differ alike.
    pub interval: Option<[f64; 2]>,
    pub p_value: Option<f64>,
    /// Adjusted for all the comparisons with the same baseline.
    pub p_holm: Option<f64>,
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
        let count = tasks.len() as f64;
        let error = differences().std_dev() / count.sqrt();
        let t = StudentsT::new(0.0, 1.0, count - 1.0).ok().filter(|_| error > TIE);
        Some(Self {
            mean_difference: mean,
            interval: t.map(|t| t.inverse_cdf(0.975) * error).map(|margin| [mean - margin, mean + margin]),
            p_value: t.map(|t| 2.0 * t.sf(mean.abs() / error)),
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
            Some([low, _]) if low > 0.0 => "higher",
            Some([_, high]) if high < 0.0 => "lower",
            Some(_) => "no clear difference",
            None if self.tasks.len() == 1 => "one task gives no interval",
            None if self.ties == self.tasks.len() => "the same on every task",
            None => "no spread, so no interval",
        }
    }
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
