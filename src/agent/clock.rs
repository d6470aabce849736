//! The agent's one deadline. Every other limit on its time is derived here, and none can renew it.

use std::sync::Arc;
use std::time::Duration;

use super::boundary::{Boundaries, OpenWake};
use crate::record::Stopwatch;

/// Stands in for a limit where there is none.
pub const UNLIMITED: Duration = Duration::from_secs(365 * 24 * 3600);

/// Readings are time spent, so that they mean the same to the runner that resumes a trial.
#[derive(Clone, Debug)]
pub struct Clock {
    stopwatch: Stopwatch,
    budget: Duration,
    /// The reading at which the present phase ends. Never after `budget`.
    phase_end: Duration,
    /// Present where there are timed gradings.
    pub(super) boundaries: Option<Arc<Boundaries>>,
}

/// How long a wake may run, and which limit ends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WakeLimit {
    pub length: Duration,
    pub bound: Bound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Budget,
    Phase,
    Cap,
}

impl Clock {
    pub fn new(stopwatch: Stopwatch, budget: Option<Duration>) -> Self {
        let budget = budget.unwrap_or(UNLIMITED).min(UNLIMITED);
        Self { stopwatch, budget, phase_end: budget, boundaries: None }
    }

    /// For the set-up, which the trial limits.
    pub fn unlimited() -> Self {
        Self::new(Stopwatch::start_at(Duration::ZERO), None)
    }

    /// The clock of a phase that began at the reading `began` and may last for `limit`.
    pub fn phase(self, began: Duration, limit: Option<Duration>) -> Self {
        Self { phase_end: began.saturating_add(limit.unwrap_or(UNLIMITED)).min(self.budget), ..self }
    }

    pub fn with_boundaries(self, boundaries: Arc<Boundaries>) -> Self {
        Self { boundaries: boundaries.next().is_some().then_some(boundaries), ..self }
    }

    /// The clock of a wake that begins now, and may last for `length`.
    pub fn wake(&self, length: Duration) -> Self {
        Self { phase_end: self.spent() + length, ..self.clone() }
    }

    pub fn spent(&self) -> Duration {
        self.stopwatch.read()
    }

    /// Of the phase, or of the whole budget outside a phase.
    pub fn left(&self) -> Duration {
        self.phase_end.saturating_sub(self.spent())
    }

    /// `None` if no timed grading is to come.
    fn until_boundary(&self) -> Option<Duration> {
        Some(self.boundaries.as_ref()?.next()?.saturating_sub(self.spent()))
    }

    pub fn is_at_boundary(&self) -> bool {
        self.until_boundary() == Some(Duration::ZERO)
    }

    /// Returns when a timed grading is due. Cancel safe.
    pub async fn boundary(&self) {
        while !self.is_at_boundary() {
            tokio::time::sleep(self.until_boundary().unwrap_or(UNLIMITED)).await;
        }
    }

    /// Has the trial do the timed grading that is due. The agent is frozen meanwhile, and the clock stands.
    pub async fn pass_boundary(&self, wake: OpenWake) {
        if let Some(boundaries) = &self.boundaries {
            boundaries.have_graded(wake).await;
        }
    }

    /// For so much of the agent's time, or until this clock's is over.
    pub async fn sleep(&self, length: Duration) {
        let end = self.spent() + length.min(self.left());
        loop {
            tokio::select! {
                biased;
                () = self.boundary() => self.pass_boundary(OpenWake::default()).await,
                () = tokio::time::sleep(end.saturating_sub(self.spent())) => return,
            }
        }
    }

    /// What ends this clock's time.
    pub fn bound(&self) -> Bound {
        if self.phase_end < self.budget { Bound::Phase } else { Bound::Budget }
    }

    /// `None` when no more than the `reserve` is left.
    pub fn wake_limit(&self, reserve: Duration, cap: Option<Duration>) -> Option<WakeLimit> {
        self.wake_limit_at(self.spent(), reserve, cap)
    }

    fn wake_limit_at(&self, spent: Duration, reserve: Duration, cap: Option<Duration>) -> Option<WakeLimit> {
        let usable = self.phase_end.checked_sub(spent + reserve).filter(|usable| !usable.is_zero())?;
        Some(match cap {
            Some(cap) if cap < usable => WakeLimit { length: cap, bound: Bound::Cap },
            _ => WakeLimit { length: usable, bound: self.bound() },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RESERVE: Duration = Duration::from_secs(160);

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn clock(budget: u64) -> Clock {
        Clock::new(Stopwatch::start_at(Duration::ZERO), Some(seconds(budget)))
    }

    #[test]
    fn no_wake_uses_the_reserve() {
        let at = |spent| clock(5400).wake_limit_at(seconds(spent), RESERVE, None).map(|it| it.length.as_secs());
        assert_eq!([0, 5239, 5240, 5400].map(at), [Some(5240), Some(1), None, None]);
    }

    #[test]
    fn no_limit_outlasts_the_budget_the_phase_or_the_cap() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..10_000 {
            let [budget, began, limit, cap, into] = [(); 5].map(|()| random.u64(1..1000));
            let limit = random.bool().then(|| seconds(limit));
            let cap = random.bool().then(|| seconds(cap));
            let reserve = if random.bool() { RESERVE } else { Duration::ZERO };
            let spent = seconds(began + into);
            let phase_end = limit.map_or(seconds(budget), |limit| (seconds(began) + limit).min(seconds(budget)));
            let Some(wake) = clock(budget).phase(seconds(began), limit).wake_limit_at(spent, reserve, cap) else {
                assert!(spent + reserve >= phase_end);
                continue;
            };
            assert!(spent + wake.length <= phase_end && cap.is_none_or(|cap| wake.length <= cap));
            match wake.bound {
                Bound::Cap => assert_eq!(Some(wake.length), cap),
                Bound::Phase => assert!(phase_end < seconds(budget)),
                Bound::Budget => assert!(spent + wake.length + reserve == seconds(budget)),
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_resumed_clock_goes_on_from_what_was_spent() {
        let resumed = Clock::new(Stopwatch::start_at(seconds(5000)), Some(seconds(5400)));
        tokio::time::sleep(seconds(100)).await;
        assert_eq!(resumed.left(), seconds(300));
    }
}
