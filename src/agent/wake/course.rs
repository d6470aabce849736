//! Keeps a running wake to its clock, and its clock to the time in which it could work.

use std::time::Duration;

use tokio::time::Instant;

use crate::agent::clock::UNLIMITED;
use crate::agent::pacing::backoff;
use crate::agent::pause::{back_off, set_limit};
use crate::agent::{Clock, ModelAccess, Workplace};
use crate::error::Result;
use crate::gateway::{Facts, Lease};
use crate::sandbox::Process;

pub const LOOK_AT_GATEWAY: Duration = Duration::from_millis(250);
/// A frozen program cannot ask again, and its own pause between two tries is not charged either.
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);

/// The deadline is kept here and not by the warden, because the clock can stand and go back.
pub struct Course<'a> {
    work: Workplace<'a>,
    model: &'a ModelAccess,
    clock: &'a Clock,
    lease: &'a Lease,
    /// How many of the gateway's lost times the agent has had back.
    times_given_back: usize,
    /// How many requests there had been at the last back-off.
    backed_off_at: u64,
    /// Present once the time has run out, with what the agent had waited in vain by then.
    pub at_deadline: Option<Duration>,
}

impl<'a> Course<'a> {
    pub fn new(work: Workplace<'a>, model: &'a ModelAccess, clock: &'a Clock, lease: &'a Lease) -> Self {
        Self { work, model, clock, lease, times_given_back: 0, backed_off_at: 0, at_deadline: None }
    }

    pub async fn deadline(&self) {
        match self.at_deadline {
            Some(_) => std::future::pending().await,
            None => tokio::time::sleep(self.clock.left()).await,
        }
    }

    pub fn give_time_back(&mut self, facts: &Facts) {
        if self.at_deadline.is_none() {
            for time in &facts.lost[self.times_given_back..] {
                self.work.journal.observe_time_lost_to_provider(time.clone());
            }
            self.times_given_back = facts.lost.len();
        }
    }

    /// Ends the token and the program, if their time is over.
    pub async fn keep_deadline(&mut self, facts: &Facts, process: &mut dyn Process) {
        self.give_time_back(facts);
        if self.at_deadline.is_none() && self.clock.left().is_zero() {
            let now = Instant::now();
            self.at_deadline = Some(facts.waited_in_vain(now));
            self.lease.set_deadline(now);
            set_limit(process, Duration::ZERO).await;
        }
    }

    /// Once for each request that has failed, if the program has nothing else under way.
    pub async fn back_off(&mut self, facts: &Facts, process: &mut dyn Process) -> Result<()> {
        if !facts.is_backing_off() || facts.requests == self.backed_off_at {
            return Ok(());
        }
        self.backed_off_at = facts.requests;
        let length = backoff(facts.failures_in_a_row).min(LONGEST_BACKOFF).max(facts.wait_left());
        let end = Instant::now() + length.min(self.model.outage_limit);
        // A class runs outside the task's container, and may ask again meanwhile.
        let wait = async {
            while Instant::now() < end && self.lease.facts().answered == facts.answered {
                tokio::time::sleep_until(end.min(Instant::now() + LOOK_AT_GATEWAY)).await;
            }
        };
        set_limit(process, UNLIMITED).await;
        back_off(self.work, wait).await
    }
}
