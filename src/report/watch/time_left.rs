//! When a running job is likely to end. Pure.

/// Of one trial. `likely_sec` is what its task took in an earlier job.
#[derive(Clone, Copy)]
pub enum Progress {
    Waiting { likely_sec: Option<f64>, spent_sec: f64 },
    Running { likely_sec: Option<f64>, spent_sec: f64, budget_sec: Option<f64> },
    Done { took_sec: f64 },
}

/// Plays the rest of the job, with as many trials at once as run now. `None` if nothing runs, or a length is unknown.
pub fn estimate(trials: &[Progress]) -> Option<f64> {
    let lengths = Lengths::of(trials);
    let mut ends = Vec::new();
    for trial in trials {
        if let Progress::Running { likely_sec, spent_sec, budget_sec } = *trial {
            let most = budget_sec.map_or(f64::INFINITY, |budget| budget - spent_sec);
            let left = match lengths.left_sec(likely_sec, spent_sec) {
                Some(left) => left,
                None if most == 0.0 => 0.0,
                None => return None,
            };
            ends.push(left.min(most));
        }
    }
    for trial in trials {
        if let Progress::Waiting { likely_sec, spent_sec } = *trial {
            let first_free = ends.iter_mut().min_by(|one, other| one.total_cmp(other))?;
            *first_free += lengths.left_sec(likely_sec, spent_sec)?;
        }
    }
    ends.into_iter().reduce(f64::max)
}

/// Those that this job has shown, in order, with the sum from each one on. Short trials end first, so one that still
/// runs counts with its budget.
struct Lengths(Vec<(f64, f64)>);

impl Lengths {
    fn of(trials: &[Progress]) -> Self {
        let length = |trial: &Progress| match *trial {
            Progress::Done { took_sec } => Some((took_sec, took_sec)),
            Progress::Running { budget_sec, .. } => budget_sec.map(|budget| (budget, budget)),
            Progress::Waiting { .. } => None,
        };
        let mut lengths = Vec::from_iter(trials.iter().filter_map(length));
        lengths.sort_by(|one, other| one.0.total_cmp(&other.0));
        for index in (1..lengths.len()).rev() {
            lengths[index - 1].1 += lengths[index].1;
        }
        Self(lengths)
    }

    /// A trial that has outlasted its likely time is taken to be like the others that got so far.
    fn left_sec(&self, likely_sec: Option<f64>, spent_sec: f64) -> Option<f64> {
        let longer = &self.0[self.0.partition_point(|(length, _)| *length <= spent_sec)..];
        let mean_of_longer = longer.first().map(|(_, sum)| sum / longer.len() as f64);
        Some(likely_sec.filter(|likely| *likely > spent_sec).or(mean_of_longer)? - spent_sec)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET_SEC: f64 = 10_800.0;

    /// The job at `now`, on four slots, and the time at which it ends.
    fn job_at(now: f64, lengths: &[f64], is_known: bool) -> (Vec<Progress>, f64) {
        let mut slots = [0.0_f64; 4];
        let mut trials = Vec::new();
        for &length in lengths {
            slots.sort_by(f64::total_cmp);
            let spent_sec = now - slots[0];
            slots[0] += length;
            let likely_sec = is_known.then_some(length);
            trials.push(match spent_sec {
                ..0.0 => Progress::Waiting { likely_sec, spent_sec: 0.0 },
                _ if spent_sec < length => Progress::Running { likely_sec, spent_sec, budget_sec: Some(BUDGET_SEC) },
                _ => Progress::Done { took_sec: length },
            });
        }
        (trials, slots.into_iter().fold(0.0, f64::max))
    }

    #[test]
    fn known_lengths_give_the_true_end_and_unknown_ones_come_near_it_halfway() {
        let mut errors = Vec::new();
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let lengths = Vec::from_iter((0..77).map(|_| (BUDGET_SEC * 1.5 * random.f64()).min(BUDGET_SEC)));
            let (_, end) = job_at(0.0, &lengths, true);
            let now = end * random.f64();
            let left = estimate(&job_at(now, &lengths, true).0).unwrap();
            assert!((now + left - end).abs() < 1e-3, "seed {seed}");
            let left = estimate(&job_at(end / 2.0, &lengths, false).0).unwrap();
            errors.push(left / (end / 2.0) - 1.0);
        }
        let mean_error = errors.iter().map(|error| error.abs()).sum::<f64>() / errors.len() as f64;
        assert!(mean_error < 0.15, "{mean_error}");
    }

    #[test]
    fn nothing_is_guessed_without_a_budget_or_a_finished_trial() {
        let running = Progress::Running { likely_sec: None, spent_sec: 5.0, budget_sec: None };
        let waiting = Progress::Waiting { likely_sec: None, spent_sec: 0.0 };
        assert_eq!(estimate(&[running, waiting]), None);
        assert_eq!(estimate(&[waiting, Progress::Done { took_sec: 20.0 }]), None);
        assert_eq!(estimate(&[running, waiting, Progress::Done { took_sec: 20.0 }]), Some(35.0));
    }
}
