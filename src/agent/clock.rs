//! The agent's one deadline. Every other limit on its time is derived here, and none can renew it.

use std::time::Duration;

use crate::record::Stopwatch;

/// Stands in for the budget of a task that has none.
const UNLIMITED: Duration = Duration::from_secs(365 * 24 * 3600);

/// Readings are time spent, so that they mean the same to the runner that resumes a trial.
#[derive(Clone, Debug)]
pub struct Clock {
    stopwatch: Stopwatch,
    budget: Duration,
    /// The reading at which the present phase ends. Never after `budget`.
    phase_end: Duration,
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
        Self { stopwatch, budget, phase_end: budget }
    }

    /// For the set-up, which the trial limits.
    pub fn unlimited() -> Self {
        Self::new(Stopwatch::start_at(Duration::ZERO), None)
    }

    /// The clock of a phase that began at the reading `began` and may last for `limit`.
    pub fn phase(self, began: Duration, limit: Option<Duration>) -> Self {
        Self { phase_end: began.saturating_add(limit.unwrap_or(UNLIMITED)).min(self.budget), ..self }
    }

    /// The clock of a wake that begins now.
    pub fn wake(&self, limit: WakeLimit) -> Self {
        Self { phase_end: self.spent() + limit.length, ..self.clone() }
    }

    pub fn spent(&self) -> Duration {
        self.stopwatch.read()
    }

    /// Of the phase, or of the whole budget outside a phase.
    pub fn left(&self) -> Duration {
        self.phase_end.saturating_sub(self.spent())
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
