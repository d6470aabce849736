//! The estimates that reports give. Tasks count as a sample, so a task's attempts are not independent. Pure.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// A standard error below this is a rounding error.
const NO_SPREAD: f64 = 1e-9;

/// The quantile of Student's distribution for a sample of `size`. `None` for fewer than two.
pub fn t_quantile(probability: f64, size: usize) -> Option<f64> {
    Some(StudentsT::new(0.0, 1.0, size as f64 - 1.0).ok()?.inverse_cdf(probability))
}

/// 95%, for the mean of all rewards, with a standard error that is clustered by task.
pub fn clustered_interval(by_task: &[Vec<f64>]) -> Option<[f64; 2]> {
    let tasks = by_task.len() as f64;
    let trials = by_task.iter().map(Vec::len).sum::<usize>() as f64;
    let mean = by_task.iter().flatten().sum::<f64>() / trials;
    let residual = |rewards: &Vec<f64>| rewards.iter().map(|reward| reward - mean).sum::<f64>();
    let squares: f64 = by_task.iter().map(|rewards| residual(rewards).powi(2)).sum();
    let error = (squares * tasks / (tasks - 1.0)).sqrt() / trials;
    let margin = t_quantile(0.975, by_task.len()).filter(|_| error > NO_SPREAD)? * error;
    Some([mean - margin, mean + margin])
}

/// The chance that `k` of a task's attempts, drawn without putting back, are all among `some` of them.
pub fn all_among(some: usize, attempts: usize, k: usize) -> f64 {
    (0..k).map(|drawn| some.saturating_sub(drawn) as f64 / (attempts - drawn) as f64).product()
}

/// Holm's adjustment. A comparison without a p counts as one that was made.
pub fn holm(p_values: &[Option<f64>]) -> Vec<Option<f64>> {
    let mut ranked = Vec::from_iter(p_values.iter().enumerate().filter_map(|(index, p)| Some((index, (*p)?))));
    ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
    let mut adjusted = vec![None; p_values.len()];
    let mut highest = 0.0_f64;
    for (rank, (index, p)) in ranked.into_iter().enumerate() {
        highest = highest.max(p * (p_values.len() - rank) as f64).min(1.0);
        adjusted[index] = Some(highest);
    }
    adjusted
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In how many of 4,000 seeded studies the interval holds the true mean, per hundred.
    fn coverage(tasks: usize, attempts: usize, reward: fn(f64, f64) -> f64, truth: f64) -> f64 {
        let mut random = fastrand::Rng::with_seed(13);
        let covers = |_: &u32| {
            let task = |_| {
                let ease = random.f64();
                Vec::from_iter((0..attempts).map(|_| reward(ease, random.f64())))
            };
            clustered_interval(&Vec::from_iter((0..tasks).map(task)))
                .is_some_and(|[low, high]| (low..high).contains(&truth))
        };
        (0..4000).filter(covers).count() as f64 / 40.0
    }

    #[test]
    fn the_interval_covers_the_truth_93_to_97_times_in_100_unless_successes_are_few() {
        let graded = |ease: f64, luck: f64| 0.7 * ease + 0.3 * luck;
        let pass_or_fail = |ease: f64, luck: f64| f64::from(luck < ease);
        for (tasks, attempts) in [(10, 3), (20, 5), (46, 1), (46, 3)] {
            for reward in [graded, pass_or_fail] {
                let covered = coverage(tasks, attempts, reward, 0.5);
                assert!((93.0..=97.0).contains(&covered), "{tasks} tasks, {attempts} attempts: {covered}");
            }
        }
        let rare = |ease: f64, luck: f64| f64::from(luck < ease * 0.1);
        let of_46 = coverage(46, 1, rare, 0.05);
        let of_10 = coverage(10, 1, rare, 0.05);
        assert!((88.0..92.0).contains(&of_46) && (37.0..43.0).contains(&of_10), "{of_46} {of_10}");
    }
}
