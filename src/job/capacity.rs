//! Whether one more trial may start: slots and declared resources.

use crate::config::{Limits, Schedule};

/// A trial that is larger than a limit runs alone, since it could never run otherwise.
pub fn has_room(schedule: &Schedule, running: &[Limits], next: Limits) -> bool {
    let all = || running.iter().chain([&next]);
    let cpus: f64 = all().filter_map(|limits| limits.cpus).sum();
    let memory_mb: u64 = all().filter_map(|limits| limits.memory_mb).sum();
    running.is_empty()
        || (running.len() < schedule.concurrency
            && schedule.admit_cpus.is_none_or(|most| cpus <= most + 1e-9)
            && schedule.admit_memory_mb.is_none_or(|most| memory_mb <= most))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(cpus: u8, memory_mb: u64) -> Limits {
        Limits { cpus: Some(cpus.into()), memory_mb: Some(memory_mb), gpus: 0 }
    }

    #[test]
    fn a_trial_starts_exactly_when_it_fits_every_limit_or_would_run_alone() {
        let schedule =
            Schedule { concurrency: 3, admit_cpus: Some(4.0), admit_memory_mb: Some(1000), ..Schedule::default() };
        let small = limits(1, 100);
        let undeclared = Limits { cpus: None, memory_mb: None, gpus: 0 };
        for (running, next, starts) in [
            (vec![small], limits(3, 900), true),
            (vec![small], limits(4, 900), false),
            (vec![small], limits(3, 901), false),
            (vec![small, small], small, true),
            (vec![small, small, small], undeclared, false),
            (vec![limits(4, 1000)], undeclared, true),
            (vec![], limits(9, 9000), true),
        ] {
            assert_eq!(has_room(&schedule, &running, next), starts, "{running:?} {next:?}");
        }
        assert!(has_room(&Schedule::default(), &[limits(99, 99_000)], limits(99, 99_000)));
    }
}
