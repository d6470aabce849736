//! How far a provider's failure reaches: the wake, the trial or the job.

use std::time::Duration;

use tokio::time::Instant;

use crate::error::Error;
use crate::gateway::{Facts, Passes};
use crate::record::{ProviderFailure, Refusal};

/// By the last of so many, a new conversation has been tried twice.
const MAX_TURNED_DOWN: usize = 3;

#[derive(Default)]
pub struct ProviderWatch {
    /// Since when the provider has failed without a break, across wakes.
    failing_since: Option<Instant>,
    /// When each of the latest wakes began that it turned down at once, for a reason that we do not know.
    turned_down: Vec<Instant>,
}

impl ProviderWatch {
    /// Takes in the facts of a wake that began at `began`, and has ended.
    pub fn add_wake(&mut self, facts: &Facts, began: Instant) {
        self.failing_since = self.failing_since(facts);
        let is_unexplained = facts.failure.as_ref().is_some_and(|it| it.class == ProviderFailure::BadRequest);
        if is_unexplained && facts.answered == 0 {
            self.turned_down.push(began);
        } else {
            self.turned_down.clear();
        }
    }

    /// What every trial would meet, and none should be scored on.
    pub fn reason_to_park_job(&self, facts: &Facts, outage_limit: Duration) -> Option<Error> {
        if facts.refusal == Some(Refusal::JobCap) {
            let error = Error::failed("the job has reached its cap on tokens or cost");
            return Some(error.hint("resume it with a higher cap"));
        }
        let failure = facts.failure.as_ref()?;
        let error = |what: &str, hint: &str| Some(Error::failed(&failure.message).context(what).hint(hint));
        match failure.class {
            ProviderFailure::Auth => error("the provider refused the key", "set OPENAI_API_KEY to a key that works"),
            ProviderFailure::Quota => error("the provider's quota is spent", "raise the quota, or use another key"),
            ProviderFailure::ModelNotFound => {
                error("the provider does not offer the model", "check OPENAI_BASE_URL and the key's access")
            }
            _ if self.failing_since(facts)?.elapsed() < outage_limit => None,
            _ => error(
                &format!("the provider has failed for {} s without a break", outage_limit.as_secs()),
                "resume when it is back; LHTB_PROVIDER_OUTAGE_SEC sets this limit",
            ),
        }
    }

    /// A request that is turned down for an unknown reason is the agent's only if others are answered meanwhile.
    pub fn reason_to_park_trial(&self, facts: &Facts, passes: &Passes) -> Option<Error> {
        if self.turned_down.len() < MAX_TURNED_DOWN || passes.any_answered_since(self.turned_down[0]) {
            return None;
        }
        let error = Error::failed(&facts.failure.as_ref()?.message);
        let hint = "check that it serves this model with these options, and that the key may use it";
        Some(error.context("the provider turns down even a new conversation").hint(hint))
    }

    fn failing_since(&self, facts: &Facts) -> Option<Instant> {
        let class = facts.failure.as_ref().map(|failure| failure.class);
        let is_down = class.is_some_and(ProviderFailure::may_pass);
        let in_this_wake = facts.failing_since.filter(|_| is_down);
        let has_been_up = facts.answered > 0 || (class.is_some() && !is_down);
        if has_been_up { in_this_wake } else { self.failing_since.or(in_this_wake) }
    }
}
