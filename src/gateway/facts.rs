//! What the gateway saw of one wake. Decisions rest on this, never on the agent's output.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::failure::Failure;
use crate::record::{Refusal, Spend};

#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// Requests sent to the provider. Refused ones are not among them.
    pub requests: u64,
    /// Requests that the provider answered to the end.
    pub answered: u64,
    /// Tool calls in the provider's responses.
    pub tool_calls: u64,
    pub spend: Spend,
    /// An estimate of the requests that have not ended.
    pub in_flight: Spend,
    /// The models that answered, as the provider names them.
    pub models: BTreeSet<String>,
    pub last_request: Option<Instant>,
    /// How the latest request failed. An answer clears it.
    pub failure: Option<Failure>,
    /// When the first request of the present run of failures started.
    pub failing_since: Option<Instant>,
    /// Spent on requests that failed through no fault of their text, and on the pauses before their retries.
    pub time_lost: Duration,
    /// Why the gateway last turned a request away. An answer to a later request clears it.
    pub refusal: Option<Refusal>,
    /// The answers came from the scripted model.
    pub scripted: bool,
    /// Requests that were turned away or turned down for their text, less one for each answer since.
    dead_ends: u32,
    max_dead_ends: Option<u32>,
    last_failure: Option<Instant>,
    last_refusal: Option<Instant>,
}

impl Facts {
    pub(super) fn new(max_dead_ends: Option<u32>) -> Self {
        Self { max_dead_ends, ..Self::default() }
    }

    /// Whether the agent keeps sending what cannot be answered. From then on nothing is forwarded, and the failure stays.
    pub fn is_stuck(&self) -> bool {
        self.max_dead_ends.is_some_and(|most| self.dead_ends >= most)
    }

    pub(super) fn note_request(&mut self, now: Instant) -> u64 {
        self.requests += 1;
        self.last_request = Some(now);
        self.requests
    }

    pub(super) fn note_answer(&mut self, started: Instant) {
        self.answered += 1;
        if self.is_stuck() {
            return;
        }
        self.dead_ends = self.dead_ends.saturating_sub(1);
        if let Some(failed) = self.last_failure.take() {
            self.time_lost += started.saturating_duration_since(failed);
        }
        self.failure = None;
        self.failing_since = None;
        if self.last_refusal.is_some_and(|refused| refused < started) {
            self.refusal = None;
        }
    }

    pub(super) fn note_failure(&mut self, failure: Failure, started: Instant, now: Instant) {
        if failure.class.ends_conversation() {
            self.dead_ends += 1;
            self.last_failure = None;
            self.failing_since = None;
        } else {
            self.time_lost += now.saturating_duration_since(self.last_failure.replace(now).unwrap_or(started));
            self.failing_since.get_or_insert(started);
        }
        self.failure = Some(failure);
    }

    pub(super) fn note_refusal(&mut self, refusal: Refusal, now: Instant) {
        self.dead_ends = self.dead_ends.saturating_add(1);
        self.refusal = Some(refusal);
        self.last_refusal = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_time_runs_from_the_first_failed_request_to_the_start_of_the_answered_one() {
        let zero = Instant::now();
        let at = |seconds| zero + Duration::from_secs(seconds);
        let mut facts = Facts::default();
        facts.note_failure(Failure::outage("down"), at(10), at(12));
        facts.note_failure(Failure::outage("down"), at(15), at(16));
        assert_eq!((facts.failing_since, facts.time_lost.as_secs()), (Some(at(10)), 6));
        facts.note_answer(at(20));
        assert_eq!((facts.failing_since, facts.time_lost.as_secs()), (None, 10));
        facts.note_failure(Failure::outage("down"), at(50), at(51));
        assert_eq!((facts.failing_since, facts.time_lost.as_secs()), (Some(at(50)), 11));
    }

    #[test]
    fn only_a_request_that_started_after_a_refusal_clears_it() {
        let zero = Instant::now();
        let mut facts = Facts::default();
        facts.note_refusal(Refusal::GoalStopped, zero + Duration::from_secs(1));
        facts.note_answer(zero);
        assert_eq!(facts.refusal, Some(Refusal::GoalStopped));
        facts.note_answer(zero + Duration::from_secs(2));
        assert_eq!(facts.refusal, None);
    }
}
