//! The time that an agent has used. Its copies share one reading, so a pause holds for all of them.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;

use crate::warden::SUSPENSION_SEC;

#[derive(Clone, Debug)]
pub struct Stopwatch(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    earlier: Duration,
    started: Instant,
    /// The times that do not count, in order and apart from each other.
    stood: Vec<Range<Instant>>,
    /// Their length.
    uncounted: Duration,
    pauses: u32,
    /// Up to here, pauses and suspensions are in `stood`.
    settled: Instant,
    /// Whether a gap between two uses shows a suspension.
    is_watched: bool,
    suspended: Duration,
}

/// The stopwatch runs again when the last of these is dropped.
pub struct Pause(Stopwatch);

impl Stopwatch {
    pub fn start_at(earlier: Duration) -> Self {
        let now = Instant::now();
        Self(Arc::new(Mutex::new(State {
            earlier,
            started: now,
            stood: Vec::new(),
            uncounted: Duration::ZERO,
            pauses: 0,
            settled: now,
            is_watched: false,
            suspended: Duration::ZERO,
        })))
    }

    pub fn read(&self) -> Duration {
        let state = self.state();
        state.earlier + (state.settled - state.started) - state.uncounted
    }

    pub fn is_paused(&self) -> bool {
        self.state().pauses > 0
    }

    /// From now on it must be read every second. Whoever reads it first after a gap then finds the gap left out.
    pub(super) fn watch_for_suspension(&self) {
        self.state().is_watched = true;
    }

    /// What it has left out for that reason since the last call.
    pub(super) fn take_suspended(&self) -> Duration {
        std::mem::take(&mut self.state().suspended)
    }

    /// Stops counting a time that has passed. Returns how much of that had been counted.
    pub(super) fn leave_out(&self, time: Range<Instant>) -> Duration {
        self.state().leave_out(time)
    }

    pub(super) fn pause(&self) -> Pause {
        self.state().pauses += 1;
        Pause(self.clone())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock().unwrap();
        let now = Instant::now();
        let since = std::mem::replace(&mut state.settled, now);
        if state.pauses > 0 {
            state.leave_out(since..now);
        } else if state.is_watched && now - since > Duration::from_secs(SUSPENSION_SEC) {
            let gap = state.leave_out(since..now);
            state.suspended += gap;
        }
        state
    }
}

impl State {
    fn leave_out(&mut self, time: Range<Instant>) -> Duration {
        let mut joined = time.start.max(self.started)..time.end.min(self.settled);
        if joined.is_empty() {
            return Duration::ZERO;
        }
        let first = self.stood.partition_point(|other| other.end < joined.start);
        let last = self.stood.partition_point(|other| other.start <= joined.end);
        let mut known = Duration::ZERO;
        for other in self.stood.drain(first..last) {
            known += other.end - other.start;
            joined = joined.start.min(other.start)..joined.end.max(other.end);
        }
        let added = (joined.end - joined.start) - known;
        self.stood.insert(first, joined);
        self.uncounted += added;
        added
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.state().pauses -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn no_second_is_left_out_twice_however_pauses_suspensions_and_lost_times_overlap() {
        let seconds = |count: usize| Duration::from_secs(count as u64);
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let zero = Instant::now();
            let stopwatch = Stopwatch::start_at(seconds(7));
            stopwatch.watch_for_suspension();
            let mut counts = Vec::new();
            let mut pauses = Vec::new();
            for _ in 0..60 {
                match random.u8(..8) {
                    0 => pauses.push(stopwatch.pause()),
                    1 | 2 => drop(pauses.pop()),
                    3 => {
                        let start = random.usize(..=counts.len());
                        let end = random.usize(start..=counts.len());
                        let counted = counts[start..end].iter().filter(|&&counts| counts).count();
                        assert_eq!(stopwatch.leave_out(zero + seconds(start)..zero + seconds(end)), seconds(counted));
                        counts[start..end].fill(false);
                    }
                    _ => {
                        let length = random.usize(1..6);
                        tokio::time::advance(seconds(length)).await;
                        counts.extend(vec![pauses.is_empty() && length <= 3; length]);
                    }
                }
                assert_eq!(stopwatch.read(), seconds(7 + counts.iter().filter(|&&counts| counts).count()), "{seed}");
            }
        }
    }
}
