//! How far a provider's failure reaches: the wake, the trial or the job.

use tokio::time::Instant;

use super::driver::Driver;
use crate::error::Error;
use crate::gateway::Facts;
use crate::record::{ProviderFailure, Refusal};
use crate::sandbox::Halt;

/// By the last of so many, a new conversation has been tried twice.
const MAX_TURNED_DOWN: usize = 3;

impl Driver<'_> {
    pub(super) fn failing_since(&self, facts: &Facts) -> Option<Instant> {
        let ours = facts.failure.as_ref().map(|failure| failure.class);
        let is_down = ours.is_some_and(ProviderFailure::may_pass);
        let since = facts.failing_since.filter(|_| is_down);
        if facts.answered > 0 || (ours.is_some() && !is_down) { since } else { self.failing_since.or(since) }
    }

    /// What every trial would meet, and none should be scored on.
    pub(super) fn reason_to_park(&self, facts: &Facts) -> Option<Error> {
        if facts.refusal == Some(Refusal::JobCap) {
            return Some(
                Error::failed("the job has reached its cap on tokens or cost").hint("resume it with a higher cap"),
            );
        }
        let failure = facts.failure.as_ref()?;
        let limit = self.model.outage_limit;
        let (what, hint) = match failure.class {
            ProviderFailure::Auth => {
                ("the provider refused the key".to_owned(), "set OPENAI_API_KEY to a key that works")
            }
            ProviderFailure::Quota => {
                ("the provider's quota is spent".to_owned(), "raise the quota, or use another key")
            }
            ProviderFailure::ModelNotFound => {
                ("the provider does not offer the model".to_owned(), "check OPENAI_BASE_URL and the key's access")
            }
            _ if self.failing_since(facts)?.elapsed() < limit => return None,
            _ => (
                format!("the provider has failed for {} s without a break", limit.as_secs()),
                "resume when it is back; LHTB_PROVIDER_OUTAGE_SEC sets this limit",
            ),
        };
        Some(Error::failed(&failure.message).context(what).hint(hint))
    }

    /// A request that is turned down for an unknown reason is the agent's only if others are answered meanwhile.
    pub(super) fn reason_to_hold(&mut self, facts: &Facts, began: Instant) -> Option<Halt> {
        let failure =
            facts.failure.as_ref().filter(|it| it.class == ProviderFailure::BadRequest && facts.answered == 0);
        let Some(failure) = failure else {
            self.turned_down.clear();
            return None;
        };
        self.turned_down.push(began);
        if self.turned_down.len() < MAX_TURNED_DOWN || self.model.gateway.has_answered_since(self.turned_down[0]) {
            return None;
        }
        let error = Error::failed(&failure.message).context("the provider turns down even a new conversation");
        Some(Halt::Hold(error.hint("check that it serves this model with these options, and that the key may use it")))
    }
}
