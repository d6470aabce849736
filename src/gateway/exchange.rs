//! One forwarded request: what is seen of it goes into its wake's facts, and it is charged exactly once.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::failure::Failure;
use super::pass::{Bill, Grant};
use super::wire::Seen;

/// Far more than a provider's router has. It bounds what a result records.
const MAX_MODELS: usize = 20;

/// Its first ending is the one that counts. Dropping it before that is a request that was cut off.
pub(super) struct Exchange {
    grant: Arc<Grant>,
    number: u64,
    started: Instant,
    /// Whether the provider is known to have taken the request up.
    has_begun: bool,
    has_ended: bool,
    /// A client that gives up after so long without a word was failed by the provider.
    pub patience: Duration,
}

impl Exchange {
    pub fn begin(grant: Arc<Grant>, request_bytes: usize) -> Self {
        let started = Instant::now();
        let number = grant.open_request(request_bytes, started);
        Self { grant, number, started, has_begun: false, has_ended: false, patience: Duration::MAX }
    }

    pub fn note(&mut self, seen: Vec<Seen>) {
        for seen in seen {
            match seen {
                Seen::Output(bytes) => {
                    self.has_begun = true;
                    self.grant.note_output(self.number, bytes);
                }
                Seen::ToolCall => self.grant.facts().tool_calls += 1,
                Seen::Said(said) => self.grant.transcribe(said),
                Seen::Id(id) => drop(self.grant.own_answers.lock().unwrap().insert(id)),
                Seen::Model(name) => {
                    let models = &mut self.grant.facts().models;
                    models.extend((models.len() < MAX_MODELS).then_some(name));
                }
                Seen::Usage(usage) => self.grant.settle(self.number, Bill::Reported(usage)),
                Seen::Failed(failure) => self.fail(failure),
                Seen::Answered if self.has_ended => {}
                Seen::Answered => {
                    self.has_ended = true;
                    self.grant.settle(self.number, Bill::Unknown);
                    self.grant.note_answer(self.started);
                }
            }
        }
    }

    pub fn fail(&mut self, failure: Failure) {
        if std::mem::replace(&mut self.has_ended, true) {
            return;
        }
        tracing::debug!(?failure, "a model request failed");
        // An error event can be followed by one with the usage, so an estimate waits for the stream's end.
        if !self.has_begun && !failure.is_silence {
            self.grant.settle(self.number, Bill::Free);
        }
        self.grant.facts().note_failure(failure, self.started, Instant::now());
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if !self.has_begun && self.started.elapsed() >= self.patience {
            self.fail(Failure::silence(self.patience));
        }
        self.grant.settle(self.number, Bill::Unknown);
    }
}
