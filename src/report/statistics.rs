//! The estimates that reports give. Tasks count as a sample, so a task's attempts are not independent. Pure.

use statrs::distribution::{Beta, ContinuousCDF, StudentsT};

/// A standard error below this is a rounding error.
const NO_SPREAD: f64 = 1e-9;
const BISECTIONS: usize = 36;

/// The quantile of Student's distribution for a sample of `size`. `None` for fewer than two.
pub fn t_quantile(probability: f64, size: usize) -> Option<f64> {
    Some(StudentsT::new(0.0, 1.0, size as f64 - 1.0).ok()?.inverse_cdf(probability))
}

/// From 0 to 1, or wider where a task's rewards are.
pub fn reward_range(rewards: impl Iterator<Item = f64>) -> [f64; 2] {
    rewards.fold([0.0, 1.0], |[lowest, highest], reward| [reward.min(lowest), reward.max(highest)])
}

/// 95%, for the mean of all rewards. `None` for fewer than two tasks.
pub fn clustered_interval(by_task: &[Vec<f64>]) -> Option<[f64; 2]> {
    Bounded::new(by_task, reward_range(by_task.iter().flatten().copied())).map(|bounded| bounded.interval())
}

/// What a sample of tasks says of the mean of values that lie in a known range.
///
/// Each end of the interval allows for one more task, unseen, at that end of the range. It is a quantile of the mean under
/// Dirichlet weights, as in Gaffke's bound, taken from the beta distribution with the same mean and variance. For
/// values of 0 and 1 that is exactly Clopper and Pearson's interval.
pub struct Bounded {
    range: [f64; 2],
    /// With the unseen task at the bottom, and at the top. On a scale from 0 to 1.
    ends: [End; 2],
}

enum End {
    Spread(Beta),
    /// All the tasks are at this end of the range.
    Certain(f64),
}

impl Bounded {
    pub fn new(by_task: &[Vec<f64>], [lowest, highest]: [f64; 2]) -> Option<Self> {
        if by_task.len() < 2 {
            return None;
        }
        let width = highest - lowest;
        let sizes = || by_task.iter().map(|values| values.len() as f64);
        // Tasks with unequal attempts weigh unequally, and so are worth fewer tasks: Kish's effective size.
        let weight_of_an_attempt = sizes().sum::<f64>() / sizes().map(|size| size * size).sum::<f64>();
        let task = |values: &Vec<f64>| Weighted {
            value: (values.iter().sum::<f64>() / values.len() as f64 - lowest) / width,
            weight: values.len() as f64 * weight_of_an_attempt,
        };
        let end = |unseen: f64| {
            End::of(&Vec::from_iter(by_task.iter().map(task).chain([Weighted { value: unseen, weight: 1.0 }])))
        };
        Some(Self { range: [lowest, highest], ends: [0.0, 1.0].map(end) })
    }

    pub fn interval(&self) -> [f64; 2] {
        let [low, high] = &self.ends;
        let [lowest, highest] = self.range;
        [low.quantile(0.025), high.quantile(0.975)].map(|share| (lowest + share * (highest - lowest)).min(highest))
    }

    /// Two-sided. It is below 0.05 just when the interval leaves `mean` out.
    pub fn p_value(&self, mean: f64) -> f64 {
        let [lowest, highest] = self.range;
        let share = (mean - lowest) / (highest - lowest);
        let [low, high] = &self.ends;
        (2.0 * low.below(share).min(1.0 - high.below(share))).min(1.0)
    }
}

struct Weighted {
    value: f64,
    weight: f64,
}

impl End {
    fn of(tasks: &[Weighted]) -> Self {
        let total: f64 = tasks.iter().map(|task| task.weight).sum();
        let mean = tasks.iter().map(|task| task.weight * task.value).sum::<f64>() / total;
        let squares: f64 = tasks.iter().map(|task| task.weight * (task.value - mean).powi(2)).sum();
        let variance = squares / (total * (total + 1.0));
        let size = mean * (1.0 - mean) / variance - 1.0;
        let beta = Beta::new(mean * size, (1.0 - mean) * size).ok().filter(|_| variance.sqrt() > NO_SPREAD);
        beta.map_or(Self::Certain(mean.clamp(0.0, 1.0)), Self::Spread)
    }

    fn below(&self, share: f64) -> f64 {
        match self {
            Self::Spread(beta) => beta.cdf(share),
            Self::Certain(value) => f64::from(*value <= share),
        }
    }

    /// By bisection, because `inverse_cdf` never returns for some narrow shapes.
    fn quantile(&self, probability: f64) -> f64 {
        if let Self::Certain(value) = self {
            return *value;
        }
        let mut low = 0.0;
        let mut high = 1.0;
        for _ in 0..BISECTIONS {
            let middle = f64::midpoint(low, high);
            if self.below(middle) < probability {
                low = middle;
            } else {
                high = middle;
            }
        }
        f64::midpoint(low, high)
    }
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

    /// In how many of 1,000 seeded studies the interval holds the true mean. It must always lie within 0 and 1.
    fn coverage(tasks: usize, attempts: fn(usize) -> usize, reward: fn(f64, f64) -> f64, truth: f64) -> usize {
        let mut random = fastrand::Rng::with_seed(13);
        let covers = |_: &u32| {
            let task = |index| {
                let ease = random.f64();
                Vec::from_iter((0..attempts(index)).map(|_| reward(ease, random.f64())))
            };
            let by_task = Vec::from_iter((0..tasks).map(task));
            let mean = by_task.iter().flatten().sum::<f64>() / by_task.iter().flatten().count() as f64;
            let [low, high] = clustered_interval(&by_task).unwrap();
            assert!(0.0 <= low && low <= mean && mean <= high && high <= 1.0, "{low} {high} {by_task:?}");
            (low..=high).contains(&truth)
        };
        (0..1000).filter(covers).count()
    }

    #[test]
    fn the_interval_covers_the_truth_at_least_93_times_in_100_also_when_passes_are_rare() {
        type Reward = fn(f64, f64) -> f64;
        let kinds: [(Reward, f64); 6] = [
            (|ease, luck| 0.7 * ease + 0.3 * luck, 0.5),
            (|ease, luck| f64::from(luck < ease), 0.5),
            (|ease, luck| f64::from(luck < ease * 0.1), 0.05),
            (|ease, _| f64::from(ease < 0.05), 0.05),
            (|ease, luck| f64::from(luck > ease * 0.1), 0.95),
            (|ease, luck| if ease < 0.05 { 1.0 } else { 0.1 * luck }, 0.0975),
        ];
        for tasks in [3, 10, 46] {
            for attempts in [|_| 1, |_| 3, |index| 1 + index % 5] {
                for (kind, (reward, truth)) in kinds.into_iter().enumerate() {
                    let covered = coverage(tasks, attempts, reward, truth);
                    assert!(covered >= 930, "{tasks} tasks, {} attempts, kind {kind}: {covered}", attempts(1));
                }
            }
        }
    }

    #[test]
    fn the_interval_is_not_much_wider_than_students_where_that_holds() {
        let by_task = Vec::from_iter((0..46).map(|task| vec![f64::from(task) / 45.0]));
        let [low, high] = clustered_interval(&by_task).unwrap();
        // Student's is 0.1772 wide.
        assert!((0.1772..0.2).contains(&(high - low)), "{low} {high}");
    }

    #[test]
    fn rewards_of_any_size_and_spread_get_an_interval_within_their_range() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let scale = [1e-12, 1e-6, 1e-3, 1.0, 100.0, 1e300][random.usize(..6)];
            let offset = [0.0, 0.5, 1.0, -1.0][random.usize(..4)];
            let tasks = [2, 3, 46, 500][random.usize(..4)];
            let by_task = Vec::from_iter((0..tasks).map(|_| vec![offset + scale * random.f64().powi(9)]));
            let [lowest, highest] = reward_range(by_task.iter().flatten().copied());
            let [low, high] = clustered_interval(&by_task).unwrap();
            let mean = by_task.iter().flatten().map(|reward| reward / f64::from(tasks)).sum::<f64>();
            let slack = (highest - lowest) * 1e-8;
            assert!((low - slack..=high + slack).contains(&mean), "{low} {high}: {offset} {scale} {tasks}");
            assert!(lowest <= low && high <= highest, "{low} {high}: {offset} {scale} {tasks}");
        }
    }
}
