//! The readings of the agent's clock at which its work is graded unseen. The agent's code says when it can stand still.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{RwLock, mpsc, oneshot};

use crate::config::Secret;
use crate::record::StepRecord;

#[derive(Debug)]
pub struct Boundaries {
    /// `None` once the last has been graded.
    next: Mutex<Option<Duration>>,
    calls: mpsc::UnboundedSender<Call>,
    /// A grading holds it for writing, and no request to the model begins meanwhile.
    pub grading: RwLock<()>,
}

/// Asks for the grading that is due. Nothing of the agent's is half begun until it is answered.
#[derive(Debug)]
pub struct Call {
    pub wake: OpenWake,
    pub graded: oneshot::Sender<()>,
}

/// What a checkpoint needs to know of a wake that it is taken in.
#[derive(Debug, Default)]
pub struct OpenWake {
    pub token: Option<Secret>,
    pub log_bytes: Option<u64>,
}

impl Boundaries {
    pub fn new(step: &StepRecord) -> (Arc<Self>, mpsc::UnboundedReceiver<Call>) {
        let (calls, receiver) = mpsc::unbounded_channel();
        let boundaries = Self { next: Mutex::default(), calls, grading: RwLock::default() };
        boundaries.follow(step);
        (Arc::new(boundaries), receiver)
    }

    pub fn follow(&self, step: &StepRecord) {
        *self.next.lock().unwrap() = step.next_boundary_sec().map(Duration::from_secs_f64);
    }

    pub(super) fn next(&self) -> Option<Duration> {
        *self.next.lock().unwrap()
    }

    /// If the grading fails, the trial drops the phase that waits here.
    pub(super) async fn have_graded(&self, wake: OpenWake) {
        let (graded, answer) = oneshot::channel();
        if self.calls.send(Call { wake, graded }).is_err() || answer.await.is_err() {
            std::future::pending().await
        }
    }
}
