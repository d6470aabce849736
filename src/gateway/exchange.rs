//! One forwarded request: what is seen of it goes into its wake's facts, and it is charged exactly once.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::failure::Failure;
use super::lease::{Bill, LeaseState};
use super::recorder::Recording;
use super::seen::Seen;
use super::usage::cost_in_headers;

/// Far more than a provider's router has. It bounds what a result records.
const MAX_MODELS: usize = 20;

/// Its first ending is the one that counts. Dropping it before that is a request that was cut off.
pub(super) struct Exchange {
    lease_state: Arc<LeaseState>,
    number: u64,
    started: Instant,
    /// Whether the provider is known to have taken the request up.
    has_begun: bool,
    has_ended: bool,
    /// A client that gives up after so long without a word was failed by the provider.
    pub patience: Duration,
}

impl Exchange {
    pub fn begin(lease_state: Arc<LeaseState>, body: &[u8], recording: Option<Recording>) -> Self {
        let started = Instant::now();
        let number = lease_state.open_request(body, recording, started);
        Self { lease_state, number, started, has_begun: false, has_ended: false, patience: Duration::MAX }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The provider has sent something, if only a sign of life.
    pub fn note_bytes(&self) {
        self.lease_state.facts().note_bytes(self.number, Instant::now());
    }

    pub fn note_head(&self, response: &reqwest::Response) {
        self.lease_state.note_progress(self.number, |it| it.reported_cost_usd = cost_in_headers(response.headers()));
        self.lease_state.note_call(self.number, |call| call.end.status = Some(response.status().as_u16()));
    }

    /// `bytes` have no key in them.
    pub fn record(&self, bytes: &[u8]) {
        self.lease_state.note_call(self.number, |call| call.hear(bytes));
    }

    pub fn note(&mut self, seen: Vec<Seen>) {
        for seen in seen {
            match seen {
                Seen::Output(bytes) => {
                    self.has_begun = true;
                    self.lease_state.note_progress(self.number, |it| it.output_bytes = bytes);
                }
                Seen::ToolCall => self.lease_state.facts().tool_calls += 1,
                Seen::Said(said) => self.lease_state.transcribe(said),
                Seen::Id(id) => {
                    self.lease_state.own_answers.lock().unwrap().insert(id);
                }
                Seen::Model(name) => {
                    let models = &mut self.lease_state.facts().models;
                    if models.len() < MAX_MODELS {
                        models.insert(name);
                    }
                }
                Seen::UsageSoFar(metering) => self.lease_state.note_progress(self.number, |it| it.so_far = metering),
                Seen::Usage(metering) => self.lease_state.settle(self.number, Bill::Reported(metering)),
                Seen::Failed(failure) => self.fail(failure),
                Seen::Answered if self.has_ended => {}
                Seen::Answered => {
                    self.has_ended = true;
                    self.lease_state.note_call(self.number, |call| call.end.failure = None);
                    self.lease_state.settle(self.number, Bill::Unknown);
                    self.lease_state.note_answer(self.number, self.patience);
                }
            }
        }
    }

    pub fn fail(&mut self, failure: Failure) {
        if std::mem::replace(&mut self.has_ended, true) {
            return;
        }
        tracing::debug!(?failure, "a model request failed");
        self.lease_state.note_call(self.number, |call| call.end.failure = Some(failure.message.clone()));
        // An error event can be followed by one with the usage, so an estimate waits for the stream's end.
        if !self.has_begun && !failure.is_silence {
            self.lease_state.settle(self.number, Bill::Free);
        }
        self.lease_state.facts().note_failure(self.number, failure, Instant::now());
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if !self.has_begun && self.started.elapsed() >= self.patience {
            self.fail(Failure::silence(self.patience));
        }
        self.lease_state.facts().note_hang_up(self.number, Instant::now());
        self.lease_state.settle(self.number, Bill::Unknown);
        self.lease_state.end_call(self.number);
    }
}
