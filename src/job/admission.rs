//! Whether one more trial may start: slots, declared resources and free disk.

use std::path::Path;

use crate::config::{Limits, Schedule};
use crate::error::{Error, Kind, Result};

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

/// A folder that cannot be measured, as Docker's on another machine, passes.
pub fn check_disk(folders: &[&Path], min_free_mb: u64) -> Result<()> {
    for folder in folders {
        let Some(usage) = folder.ancestors().find_map(|path| rustix::fs::statvfs(path).ok()) else { continue };
        let free_mb = usage.f_bavail.saturating_mul(usage.f_frsize) >> 20;
        if free_mb < min_free_mb {
            let message = format!("the disk of {} has {free_mb} MiB free, less than {min_free_mb}", folder.display());
            return Err(Error::new(Kind::DiskFull, message).hint("free some space, or lower LHTB_MIN_FREE_DISK_MB"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn admitted_trials_fit_together_and_an_empty_machine_takes_any() {
        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..500 {
            let schedule = Schedule {
                concurrency: random.usize(1..6),
                admit_cpus: Some(random.u8(1..9).into()),
                admit_memory_mb: Some(random.u64(1..9000)),
                ..Schedule::default()
            };
            let mut running = Vec::new();
            for _ in 0..10 {
                let next = Limits { cpus: Some(random.u8(1..5).into()), memory_mb: Some(random.u64(1..5000)), gpus: 0 };
                running.extend(has_room(&schedule, &running, next).then_some(next));
                assert!((1..=schedule.concurrency).contains(&running.len()));
            }
            let cpus: f64 = running.iter().filter_map(|it| it.cpus).sum();
            let memory: u64 = running.iter().filter_map(|it| it.memory_mb).sum();
            assert!(
                running.len() == 1 || (Some(cpus) <= schedule.admit_cpus && Some(memory) <= schedule.admit_memory_mb)
            );
        }
    }
}
