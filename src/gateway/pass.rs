//! One wake's right to use the model: its token, its terms and its end.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use futures::future::BoxFuture;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use super::facts::Facts;
use super::meter::Meter;
use crate::config::Price;
use crate::record::{Refusal, Spend, Usage};

/// More than Codex and its sub-agents use. Further requests wait, which bounds the runner's memory.
const MAX_REQUESTS_IN_FLIGHT: usize = 16;

/// Asked before each request goes to the provider. The deadline cuts it short.
pub type Admission = Arc<dyn Fn() -> BoxFuture<'static, Result<(), Refusal>> + Send + Sync>;

#[derive(Clone)]
pub struct Terms {
    pub deadline: Instant,
    /// The only model that may be asked for, as Codex names it on the wire.
    pub model: String,
    /// Checked in order before each request, and all charged after it.
    pub meters: Vec<Arc<Meter>>,
    pub price: Option<Price>,
    pub admission: Option<Admission>,
}

/// Dropping it, or reaching its deadline, ends the token and the requests in flight.
pub struct Pass {
    token: String,
    grant: Arc<Grant>,
    passes: Arc<Passes>,
    _held: watch::Sender<()>,
}

impl Pass {
    pub(super) fn issue(passes: Arc<Passes>, terms: Terms) -> Self {
        let token = format!("lhtb-{}", uuid::Uuid::new_v4().simple());
        let (held, released) = watch::channel(());
        let slots = Arc::new(Semaphore::new(MAX_REQUESTS_IN_FLIGHT));
        let grant = Arc::new(Grant { terms, slots, facts: Mutex::default(), released });
        passes.0.lock().unwrap().insert(token.clone(), grant.clone());
        Self { token, grant, passes, _held: held }
    }

    /// What Codex sends in place of the key.
    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn facts(&self) -> Facts {
        self.grant.facts().clone()
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.passes.0.lock().unwrap().remove(&self.token);
    }
}

#[derive(Default)]
pub(super) struct Passes(Mutex<HashMap<String, Arc<Grant>>>);

impl Passes {
    pub fn find(&self, token: &str) -> Option<Arc<Grant>> {
        self.0.lock().unwrap().get(token).cloned()
    }
}

/// The side of a pass that its requests see.
pub(super) struct Grant {
    pub terms: Terms,
    pub slots: Arc<Semaphore>,
    facts: Mutex<Facts>,
    released: watch::Receiver<()>,
}

impl Grant {
    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock().unwrap()
    }

    /// Runs `work` for as long as the pass lasts. With no time left it does not start.
    pub async fn while_valid<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        if Instant::now() >= self.terms.deadline {
            return None;
        }
        let mut released = self.released.clone();
        tokio::select! {
            biased;
            _ = released.changed() => None,
            () = tokio::time::sleep_until(self.terms.deadline) => None,
            outcome = work => Some(outcome),
        }
    }

    /// Whether the caps and the admission check allow one more request.
    pub async fn permit(&self) -> Result<(), Refusal> {
        self.terms.meters.iter().try_for_each(|meter| meter.check())?;
        match &self.terms.admission {
            Some(admission) => admission().await,
            None => Ok(()),
        }
    }

    pub fn charge(&self, usage: Usage) {
        let spend = Spend { usage, cost_usd: self.terms.price.as_ref().map(|price| cost_usd(price, usage)) };
        self.terms.meters.iter().for_each(|meter| meter.add(spend));
        self.facts().spend += spend;
    }
}

/// Cached tokens are part of the input, and reasoning tokens part of the output.
fn cost_usd(price: &Price, usage: Usage) -> f64 {
    let uncached = usage.input_tokens.saturating_sub(usage.cached_tokens);
    let parts =
        [(uncached, price.input), (usage.cached_tokens, price.cached_input), (usage.output_tokens, price.output)];
    parts.iter().map(|&(tokens, per_million)| tokens as f64 * per_million).sum::<f64>() / 1e6
}
