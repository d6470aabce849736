//! One wake's right to use the model: its token, its terms and its end.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout_at};

use super::billing::{Billing, Unbilled};
use super::denial::Denial;
use super::facts::Facts;
use super::filter::Policy;
use super::meter::Meter;
use super::patience::Patience;
use super::recorder::{Recorder, Recording};
use super::seen::Said;
use crate::config::ApiFormat;
use crate::record::{Metering, Refusal};

/// More than Codex and its sub-agents use. Further requests wait, which bounds the runner's memory.
const MAX_REQUESTS_IN_FLIGHT: usize = 16;

/// Asked before each request goes to the provider. The deadline cuts it short.
pub type Admission = Arc<dyn Fn() -> BoxFuture<'static, Result<(), Refusal>> + Send + Sync>;

#[derive(Clone)]
pub struct Terms {
    /// From [`new_token`]. A program that outlasts its wakes keeps one for all of them.
    pub token: String,
    /// Until [`Lease::set_deadline`] moves it.
    pub deadline: Instant,
    pub formats: &'static [ApiFormat],
    /// The only model that may be asked for, as requests name it.
    pub model: String,
    pub policy: Policy,
    /// What the trial's earlier wakes have come to.
    pub patience: Patience,
    /// Checked in order before each request, and all charged after it.
    pub meters: Vec<Arc<Meter>>,
    pub billing: Billing,
    pub recorder: Option<Recorder>,
    pub admission: Option<Admission>,
    /// See [`Facts::is_stuck`].
    pub max_dead_ends: Option<u32>,
    /// Gets what the model says, and what its tools gave.
    pub transcript: Option<UnboundedSender<Said>>,
}

pub fn new_token() -> String {
    format!("lhtb-{}", uuid::Uuid::new_v4().simple())
}

/// Dropping it, or reaching its deadline, ends the token and the requests in flight.
pub struct Lease {
    lease_state: Arc<LeaseState>,
    leases: Arc<Leases>,
    deadline: watch::Sender<Instant>,
}

impl Lease {
    /// What the agent sends in place of the key.
    pub fn token(&self) -> &str {
        &self.lease_state.terms.token
    }

    pub fn set_deadline(&self, deadline: Instant) {
        self.deadline.send_replace(deadline);
    }

    pub fn facts(&self) -> Facts {
        let estimate = |unbilled: &Unbilled| self.lease_state.terms.billing.estimate(unbilled);
        let in_flight = self.lease_state.unbilled.lock().unwrap().values().map(estimate).sum();
        let mut facts = self.lease_state.facts().clone();
        facts.in_flight = in_flight;
        facts
    }

    /// Ends the lease, and returns its facts with the requests that this cuts off.
    pub fn close(self) -> Facts {
        let lease_state = self.lease_state.clone();
        drop(self);
        lease_state.facts().clone()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.leases.by_token.lock().unwrap().remove(self.token());
        let cut_off = Vec::from_iter(self.lease_state.unbilled.lock().unwrap().keys().copied());
        for request in cut_off {
            self.lease_state.settle(request, Bill::Unknown);
        }
        self.lease_state.recordings.lock().unwrap().clear();
    }
}

/// The leases to one provider that are valid now.
#[derive(Default)]
pub struct Leases {
    by_token: Mutex<HashMap<String, Arc<LeaseState>>>,
    last_answer: LastAnswer,
}

/// When the provider last answered any wake.
type LastAnswer = Arc<Mutex<Option<Instant>>>;

impl Leases {
    pub fn issue(self: &Arc<Self>, terms: Terms) -> Lease {
        let (sender, deadline) = watch::channel(terms.deadline);
        let lease_state = Arc::new(LeaseState {
            facts: Mutex::new(Facts::new(terms.max_dead_ends, terms.patience)),
            terms,
            slots: Arc::new(Semaphore::new(MAX_REQUESTS_IN_FLIGHT)),
            own_answers: Mutex::default(),
            open_calls: Mutex::default(),
            unbilled: Mutex::default(),
            recordings: Mutex::default(),
            last_answer: self.last_answer.clone(),
            deadline,
        });
        self.by_token.lock().unwrap().insert(lease_state.terms.token.clone(), lease_state.clone());
        Lease { lease_state, leases: self.clone(), deadline: sender }
    }

    /// Whether the provider has answered any wake since `instant`.
    pub fn any_answered_since(&self, instant: Instant) -> bool {
        self.last_answer.lock().unwrap().is_some_and(|answered| answered >= instant)
    }

    pub(super) fn find(&self, token: &str) -> Option<Arc<LeaseState>> {
        self.by_token.lock().unwrap().get(token).cloned()
    }
}

/// The side of a lease that its requests see.
pub(super) struct LeaseState {
    pub terms: Terms,
    pub slots: Arc<Semaphore>,
    pub own_answers: Mutex<HashSet<String>>,
    /// The tool calls that the transcript has no result of. Each request repeats all the earlier results.
    open_calls: Mutex<HashSet<String>>,
    facts: Mutex<Facts>,
    /// By the request's number.
    unbilled: Mutex<HashMap<u64, Unbilled>>,
    /// The same. They end with the lease at the latest.
    recordings: Mutex<BTreeMap<u64, Recording>>,
    last_answer: LastAnswer,
    /// It closes with the lease.
    deadline: watch::Receiver<Instant>,
}

impl LeaseState {
    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock().unwrap()
    }

    /// Runs `work` for as long as the lease lasts. With no time left it does not start.
    pub async fn while_valid<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.expiry() => None,
            outcome = work => Some(outcome),
        }
    }

    async fn expiry(&self) {
        let mut deadlines = self.deadline.clone();
        loop {
            let deadline = *deadlines.borrow_and_update();
            if Instant::now() >= deadline || !matches!(timeout_at(deadline, deadlines.changed()).await, Ok(Ok(()))) {
                return;
            }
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

    pub fn record(&self, path: &str, body: &[u8]) -> Result<Option<Recording>, Denial> {
        self.terms.recorder.as_ref().map(|recorder| recorder.begin(path, body)).transpose()
    }

    /// Counts a request that goes to the provider, and returns its number.
    pub fn open_request(&self, body: &[u8], recording: Option<Recording>, now: Instant) -> u64 {
        let body_hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(body);
        let number = self.facts().note_request(body_hash, now);
        self.unbilled.lock().unwrap().insert(number, Unbilled::new(body));
        if let Some(recording) = recording {
            self.recordings.lock().unwrap().insert(number, recording);
        }
        self.note_call(number, |call| call.end.failure = Some("it was cut off".to_owned()));
        number
    }

    /// Adds to a request's record, unless that has ended.
    pub fn note_call(&self, request: u64, note: impl FnOnce(&mut Recording)) {
        self.recordings.lock().unwrap().entry(request).and_modify(note);
    }

    pub fn end_call(&self, request: u64) {
        self.recordings.lock().unwrap().remove(&request);
    }

    pub fn note_answer(&self, request: u64, idle_limit: Duration) {
        self.facts().note_answer(request, idle_limit, Instant::now());
        *self.last_answer.lock().unwrap() = Some(Instant::now());
    }

    pub fn transcribe(&self, said: Said) {
        let Some(transcript) = &self.terms.transcript else { return };
        let mut open_calls = self.open_calls.lock().unwrap();
        let is_new = match &said {
            Said::Call { id, .. } => {
                open_calls.insert(id.clone());
                true
            }
            Said::Result { id, .. } => open_calls.remove(id),
            _ => true,
        };
        if is_new {
            let _ = transcript.send(said);
        }
    }

    pub fn awaits_results(&self) -> bool {
        !self.open_calls.lock().unwrap().is_empty()
    }

    /// Adds to what is known of a request, unless it has been charged.
    pub fn note_progress(&self, request: u64, note: impl FnOnce(&mut Unbilled)) {
        self.unbilled.lock().unwrap().entry(request).and_modify(note);
    }

    /// Charges a request, unless it has been charged.
    pub fn settle(&self, request: u64, bill: Bill) {
        let Some(unbilled) = self.unbilled.lock().unwrap().remove(&request) else { return };
        let billed = match bill {
            Bill::Free => return,
            Bill::Reported(metering) => self.terms.billing.request(&unbilled, Some(metering)),
            Bill::Unknown => self.terms.billing.request(&unbilled, None),
        };
        let spend = self.terms.billing.book(&billed);
        self.note_call(request, |call| call.end.billed = Some(billed));
        self.terms.meters.iter().for_each(|meter| meter.add(spend));
        self.facts().spend += spend;
    }
}

pub(super) enum Bill {
    /// The provider never took the request up.
    Free,
    Reported(Metering),
    Unknown,
}
