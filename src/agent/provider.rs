//! How far a provider's failure reaches: the wake, the trial, the provider's arms or the job.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::error::Error;
use crate::gateway::{Facts, Leases};
use crate::record::{ProviderFailure, Refusal};
use crate::sandbox::Halt;

/// By the last of so many, a new conversation has been tried twice.
const MAX_TURNED_DOWN: usize = 3;

#[derive(Clone)]
pub struct ArmProvider {
    pub arm: String,
    pub leases: Arc<Leases>,
    pub address: String,
    /// Its name for the arm's model.
    pub request_model: String,
    /// Where the address and the key come from, for messages.
    pub url_setting: String,
    pub key_setting: String,
    /// All that use it with this key.
    pub arms: Vec<String>,
}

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

    /// What other trials would meet too, and none should be scored on.
    pub fn reason_to_park_others(&self, facts: &Facts, provider: &ArmProvider, outage_limit: Duration) -> Option<Halt> {
        if facts.refusal == Some(Refusal::JobCap) {
            let error = Error::failed("the job has reached its cap on tokens or cost");
            return Some(Halt::ParkJob(error.hint("resume it with a higher cap")));
        }
        let failure = facts.failure.as_ref()?;
        let ArmProvider { url_setting, key_setting, .. } = provider;
        let (what, hint) = match failure.class {
            ProviderFailure::Auth => {
                ("the provider refused the key".to_owned(), format!("set {key_setting} to a key that works"))
            }
            ProviderFailure::Quota => {
                ("the provider's quota is spent".to_owned(), "raise the quota, or use another key".to_owned())
            }
            ProviderFailure::ModelNotFound => (
                "the provider does not offer the model".to_owned(),
                format!("check {url_setting} and the key's access"),
            ),
            _ if self.failing_since(facts)?.elapsed() < outage_limit => return None,
            _ => (
                format!("the provider has failed for {} s without a break", outage_limit.as_secs()),
                "resume when it is back; LHTB_PROVIDER_OUTAGE_SEC sets this limit".to_owned(),
            ),
        };
        let is_about_the_model = failure.class == ProviderFailure::ModelNotFound;
        let arms = if is_about_the_model { vec![provider.arm.clone()] } else { provider.arms.clone() };
        Some(Halt::ParkArms(arms, Error::failed(&failure.message).context(what).hint(hint)))
    }

    /// A request that is turned down for an unknown reason is the agent's only if others are answered meanwhile.
    pub fn reason_to_park_trial(&self, facts: &Facts, leases: &Leases) -> Option<Error> {
        if self.turned_down.len() < MAX_TURNED_DOWN || leases.any_answered_since(self.turned_down[0]) {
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
