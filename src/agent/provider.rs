//! How far a provider's failure reaches: the wake, the trial, the provider's arms or the job.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::error::Error;
use crate::gateway::{Facts, Leases, Patience};
use crate::record::{ProviderFailure, Refusal, TrialDir};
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
    /// The arm's trials that it has failed since it last answered any of them.
    pub failed_trials: Arc<Mutex<BTreeSet<PathBuf>>>,
}

#[derive(Default)]
pub struct ProviderWatch {
    pub patience: Patience,
    /// From the first to the latest failure of an unbroken run, across wakes.
    failing: Option<Range<Instant>>,
    /// Those of the present wake, when the arm was last told of them.
    told: Counts,
    /// When each of the latest wakes began that it turned down at once, for a reason that we do not know.
    turned_down: Vec<Instant>,
    /// The latest timed grading, in which the agent could not ask.
    grading: Option<Range<Instant>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Counts {
    failures_in_a_row: u32,
    answered: u64,
}

impl ProviderWatch {
    /// Takes in the facts of a wake that began at `began`, and has ended.
    pub fn add_wake(&mut self, facts: &Facts, began: Instant) {
        self.failing = self.failing(facts);
        self.patience = facts.patience;
        self.told = Counts::default();
        let is_unexplained = facts.failure.as_ref().is_some_and(|it| it.class == ProviderFailure::BadRequest);
        if is_unexplained && facts.answered == 0 {
            self.turned_down.push(began);
        } else {
            self.turned_down.clear();
        }
    }

    /// Two failures with this time between them show no outage of that length.
    pub fn leave_out(&mut self, grading: Range<Instant>) {
        self.grading = Some(grading);
    }

    fn length(&self, run: &Range<Instant>) -> Duration {
        let overlap = self.grading.as_ref().map(|it| it.end.min(run.end).duration_since(it.start.max(run.start)));
        (run.end - run.start).saturating_sub(overlap.unwrap_or_default())
    }

    /// Lets the arm's other trials know how this one fares.
    pub fn tell_arm(&mut self, facts: &Facts, provider: &ArmProvider, trial: &TrialDir) {
        let before = self.told;
        self.told = Counts { failures_in_a_row: facts.failures_in_a_row, answered: facts.answered };
        let failed_trials = &mut provider.failed_trials.lock().unwrap();
        if facts.answered > before.answered {
            failed_trials.clear();
        }
        if facts.failing.is_some() && self.told != before {
            failed_trials.insert(trial.0.clone());
        }
    }

    /// What waiting will not mend, and no trial should be scored on. It reaches others only if they would meet it too.
    pub fn reason_to_park(&self, facts: &Facts, provider: &ArmProvider, outage_limit: Duration) -> Option<Halt> {
        if facts.refusal == Some(Refusal::JobCap) {
            let error = Error::failed("the job has reached its cap on tokens or cost");
            return Some(Halt::ParkJob(
                error.hint("resume it with a higher cap, or `amend -c` it with any price that it lacks"),
            ));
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
            _ if self.failing(facts).is_none_or(|run| self.length(&run) < outage_limit) => return None,
            _ => (
                format!("the provider has failed for {} s without a break", outage_limit.as_secs()),
                "resume when it is back; LHTB_PROVIDER_OUTAGE_SEC sets this limit".to_owned(),
            ),
        };
        let error = Error::failed(&failure.message).context(what).hint(hint);
        let have_others_met_it = provider.failed_trials.lock().unwrap().len() > 1;
        let is_account_down = self.failing(facts).is_some_and(|run| !provider.leases.any_answered_since(run.start));
        Some(match failure.class {
            ProviderFailure::Auth | ProviderFailure::Quota => Halt::ParkArms(provider.arms.clone(), error),
            _ if !have_others_met_it => Halt::ParkTrial(error),
            _ if is_account_down => Halt::ParkArms(provider.arms.clone(), error),
            _ => Halt::ParkArms(vec![provider.arm.clone()], error),
        })
    }

    /// A request that is turned down for an unknown reason is the agent's only if others are answered meanwhile.
    pub fn turning_down(&self, facts: &Facts, leases: &Leases) -> Option<Error> {
        if self.turned_down.len() < MAX_TURNED_DOWN || leases.any_answered_since(self.turned_down[0]) {
            return None;
        }
        let error = Error::failed(&facts.failure.as_ref()?.message);
        let hint = "check that it serves this model with these options, and that the key may use it";
        Some(error.context("the provider turns down even a new conversation").hint(hint))
    }

    fn failing(&self, facts: &Facts) -> Option<Range<Instant>> {
        let class = facts.failure.as_ref().map(|failure| failure.class);
        let is_down = class.is_some_and(ProviderFailure::may_pass);
        let in_this_wake = if is_down { facts.failing.clone() } else { None };
        let has_been_up = facts.answered > 0 || (class.is_some() && !is_down);
        let before_it = if has_been_up { None } else { self.failing.clone() };
        match (before_it, in_this_wake) {
            (Some(earlier), Some(now)) => Some(earlier.start..now.end),
            (earlier, now) => earlier.or(now),
        }
    }
}
