//! What the gateway saw of one wake. Decisions rest on this, never on the agent's output.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use super::failure::Failure;
use super::patience::Patience;
use crate::record::{Mishap, ProviderFailure, Refusal, Spend};

/// No client waits longer by itself before it asks again.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A client that hangs up on a shorter silence has heard enough.
const LEAST_SILENCE: Duration = Duration::from_millis(500);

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
    /// From the first to the latest of the present run of failures that were not about the text.
    pub failing: Option<Range<Instant>>,
    pub failures_in_a_row: u32,
    /// The times that such failures took: the requests, and the pauses before they were sent again.
    pub lost: Vec<Range<Instant>>,
    /// Why the gateway last turned a request away. An answer to a later request clears it.
    pub refusal: Option<Refusal>,
    /// The answers came from the scripted model.
    pub scripted: bool,
    pub patience: Patience,
    mishaps: BTreeSet<Mishap>,
    /// By the request's number.
    open: BTreeMap<u64, Open>,
    /// The silences on which the client hung up.
    hang_ups: Vec<Range<Instant>>,
    /// The bodies that have had no answer, by their hashes, each with the time at which it failed.
    owed: BTreeMap<u64, Option<Instant>>,
    /// Before any part of an answer that came.
    longest_silence: Duration,
    /// Requests that were turned away or turned down for their text, less one for each answer since.
    dead_ends: u32,
    max_dead_ends: Option<u32>,
    last_answer: Option<Instant>,
    last_refusal: Option<Instant>,
}

/// A request that has not ended.
#[derive(Clone, Debug)]
struct Open {
    body_hash: u64,
    started: Instant,
    heard: Instant,
    longest_silence: Duration,
}

impl Facts {
    pub(super) fn new(max_dead_ends: Option<u32>, patience: Patience) -> Self {
        Self { max_dead_ends, patience, ..Self::default() }
    }

    /// Whether the agent keeps sending what cannot be answered. From then on nothing is forwarded, and the failure stays.
    pub fn is_stuck(&self) -> bool {
        self.max_dead_ends.is_some_and(|most| self.dead_ends >= most)
    }

    /// Whether the agent has nothing to do but to wait for the provider's return.
    pub fn is_backing_off(&self) -> bool {
        self.open.is_empty() && self.failure.as_ref().is_some_and(|failure| failure.class.may_pass())
    }

    /// What the provider has asked us to wait, less what has passed since.
    pub fn wait_left(&self) -> Duration {
        let asked = self.failure.as_ref().and_then(|failure| failure.retry_after).unwrap_or_default();
        asked.saturating_sub(self.failing.as_ref().map_or(Duration::ZERO, |failing| failing.end.elapsed()))
    }

    /// Of a wake that ends now.
    pub fn mishaps(&self) -> BTreeSet<Mishap> {
        let mut mishaps = self.mishaps.clone();
        if !self.open.is_empty() {
            mishaps.insert(Mishap::Unanswered);
        }
        mishaps
    }

    /// The silences that no answer has ended.
    pub fn silences(&self, now: Instant) -> Vec<Range<Instant>> {
        let lasting = self.open.values().map(|open| open.heard..now);
        self.hang_ups.iter().cloned().chain(lasting).collect()
    }

    /// The length of those that were far longer than this model takes to think.
    pub fn waited_in_vain(&self, now: Instant) -> Duration {
        let lengths = self.silences(now).into_iter().map(|silence| silence.end - silence.start);
        lengths.filter(|length| *length > 2 * self.longest_silence).sum()
    }

    /// Whether something was asked that has not been answered, then or when it was asked again.
    pub fn owes_an_answer(&self, now: Instant) -> bool {
        !self.owed.is_empty() || self.open.values().any(|open| now - open.heard >= LEAST_SILENCE)
    }

    /// Returns the request's number.
    pub(super) fn note_request(&mut self, body_hash: u64, now: Instant) -> u64 {
        if let Some(failed) = self.owed.get_mut(&body_hash).and_then(Option::take) {
            self.lose(failed..now.min(failed + LONGEST_BACKOFF));
        }
        self.requests += 1;
        self.last_request = Some(now);
        self.open.insert(self.requests, Open { body_hash, started: now, heard: now, longest_silence: Duration::ZERO });
        self.requests
    }

    pub(super) fn note_bytes(&mut self, request: u64, now: Instant) {
        if let Some(open) = self.open.get_mut(&request) {
            open.longest_silence = open.longest_silence.max(now - open.heard);
            open.heard = now;
        }
    }

    /// `idle_limit` is the usual limit on a stream's silence.
    pub(super) fn note_answer(&mut self, request: u64, idle_limit: Duration, now: Instant) {
        self.note_bytes(request, now);
        let Some(open) = self.open.remove(&request) else { return };
        self.answered += 1;
        self.last_answer = Some(now);
        self.owed.remove(&open.body_hash);
        self.longest_silence = self.longest_silence.max(open.longest_silence);
        self.patience = self.patience.after_answer(open.longest_silence > idle_limit);
        if self.is_stuck() {
            return;
        }
        self.dead_ends = self.dead_ends.saturating_sub(1);
        self.failure = None;
        self.end_run_of_failures();
        if self.last_refusal.is_some_and(|refused| refused < open.started) {
            self.refusal = None;
        }
    }

    pub(super) fn note_failure(&mut self, request: u64, failure: Failure, now: Instant) {
        let Some(open) = self.open.remove(&request) else { return };
        if failure.class.ends_conversation() {
            self.dead_ends += 1;
            self.end_run_of_failures();
        } else {
            self.lose(open.started..now);
            self.owed.insert(open.body_hash, Some(now));
            self.mishaps.insert(Mishap::Provider);
            self.failures_in_a_row += 1;
            self.failing.get_or_insert(now..now).end = now;
        }
        if failure.is_silence && failure.class == ProviderFailure::Outage {
            self.patience = self.patience.after_silence();
        }
        self.failure = Some(failure);
    }

    /// The client, or the end of the lease, has cut the request off.
    pub(super) fn note_hang_up(&mut self, request: u64, now: Instant) {
        let Some(open) = self.open.remove(&request) else { return };
        self.mishaps.insert(Mishap::Unanswered);
        if now - open.heard >= LEAST_SILENCE {
            self.hang_ups.push(open.heard..now);
            self.owed.insert(open.body_hash, None);
        }
    }

    pub(super) fn note_refusal(&mut self, refusal: Refusal, now: Instant) {
        self.dead_ends = self.dead_ends.saturating_add(1);
        self.refusal = Some(refusal);
        self.last_refusal = Some(now);
        if refusal.is_about_the_request() {
            self.mishaps.insert(Mishap::Refusal);
        }
    }

    fn end_run_of_failures(&mut self) {
        self.failing = None;
        self.failures_in_a_row = 0;
    }

    /// While other requests were answered, the agent could work.
    fn lose(&mut self, time: Range<Instant>) {
        let start = time.start.max(self.last_answer.unwrap_or(time.start));
        if start < time.end {
            self.lost.push(start..time.end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clock() -> impl Fn(u64) -> Instant {
        let zero = Instant::now();
        move |seconds| zero + Duration::from_secs(seconds)
    }

    #[test]
    fn a_failure_costs_its_request_and_the_pause_before_the_same_is_asked_again() {
        let at = clock();
        let mut facts = Facts::default();
        let mut fail = |body, start, end| {
            let request = facts.note_request(body, at(start));
            facts.note_failure(request, Failure::outage("down"), at(end));
        };
        fail(1, 10, 12);
        fail(1, 15, 16);
        fail(2, 30, 31);
        fail(2, 500, 501);
        let lost = [10..12, 12..15, 15..16, 30..31, 31..91, 500..501].map(|time| at(time.start)..at(time.end));
        assert_eq!((&facts.lost[..], &facts.failing), (&lost[..], &Some(at(12)..at(501))));

        for (body, is_owed) in [(2, true), (1, false)] {
            let request = facts.note_request(body, at(502));
            facts.note_answer(request, Duration::MAX, at(503));
            assert_eq!((facts.owes_an_answer(at(503)), &facts.failing), (is_owed, &None));
        }
        assert_eq!(facts.mishaps(), [Mishap::Provider].into());
    }

    #[test]
    fn a_wait_is_in_vain_only_if_it_is_far_longer_than_the_models_thinking() {
        let at = clock();
        let mut facts = Facts::default();
        let request = facts.note_request(1, at(0));
        facts.note_answer(request, Duration::MAX, at(10));
        let request = facts.note_request(2, at(10));
        assert_eq!([30, 31].map(|now| facts.waited_in_vain(at(now)).as_secs()), [0, 21]);
        facts.note_bytes(request, at(40));
        facts.note_hang_up(request, at(40));
        assert!(facts.waited_in_vain(at(99)).is_zero() && !facts.owes_an_answer(at(99)) && facts.lost.is_empty());
        assert_eq!(facts.mishaps(), [Mishap::Unanswered].into());
    }

    #[test]
    fn only_a_request_that_started_after_a_refusal_clears_it() {
        let at = clock();
        let mut facts = Facts::default();
        let earlier = facts.note_request(1, at(0));
        facts.note_refusal(Refusal::GoalStopped, at(1));
        facts.note_answer(earlier, Duration::MAX, at(2));
        assert_eq!(facts.refusal, Some(Refusal::GoalStopped));
        let later = facts.note_request(2, at(2));
        facts.note_answer(later, Duration::MAX, at(3));
        assert_eq!(facts.refusal, None);
    }
}
