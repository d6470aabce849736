//! Running totals of tokens and cost for a trial or a job, and their caps.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::config::Caps;
use crate::record::{Refusal, Spend};

#[derive(Debug)]
pub struct Meter {
    spend: Mutex<Spend>,
    caps: Caps,
    refusal: Refusal,
    /// An answer came with no cost, and its model has no price.
    met_unpriced: AtomicBool,
}

impl Meter {
    /// `spent` is what an earlier runner recorded. Once a cap is reached, requests get `refusal`.
    pub fn new(spent: Spend, caps: Caps, refusal: Refusal) -> Arc<Self> {
        Arc::new(Self { spend: Mutex::new(spent), caps, refusal, met_unpriced: AtomicBool::new(false) })
    }

    pub fn spend(&self) -> Spend {
        *self.spend.lock().unwrap()
    }

    /// Whether another request may start. A price is known only afterwards, so those in flight can overshoot.
    pub fn check(&self) -> Result<(), Refusal> {
        // The cap could not hold. That is nothing to score a trial on, so the job parks.
        if self.caps.usd.is_some() && self.met_unpriced.load(Ordering::Relaxed) {
            return Err(Refusal::JobCap);
        }
        let spend = self.spend();
        let reached = self.caps.tokens.is_some_and(|cap| spend.likely_tokens() >= cap)
            || self.caps.usd.is_some_and(|cap| spend.likely_cost_usd() >= cap);
        if reached { Err(self.refusal) } else { Ok(()) }
    }

    pub fn add(&self, more: Spend) {
        if more.usage.total() > 0 && more.cost_usd.is_none() {
            self.met_unpriced.store(true, Ordering::Relaxed);
        }
        *self.spend.lock().unwrap() += more;
    }
}
