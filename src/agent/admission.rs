//! `provider_request_admission`: LoopX's say on each model request.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use super::driver::Driver;
use super::loopx;
use crate::error::{Error, Kind};
use crate::gateway::Admission;
use crate::record::Refusal;

impl Driver<'_> {
    /// Asks LoopX, before each request, whether the Goal has been stopped or its quota paused. A fault of the
    /// machine goes to `faults`, because it may have frozen the wake.
    pub(super) fn admission(&self, deadline: Instant, faults: UnboundedSender<Error>) -> Admission {
        let shell = self.shell.clone();
        Arc::new(move || {
            let (shell, faults) = (shell.clone(), faults.clone());
            // Detached, because a warden whose runner stops listening freezes the agent.
            let asking = tokio::spawn(async move {
                let left = deadline.saturating_duration_since(Instant::now());
                match shell.ask_loopx(Vec::new(), &loopx::probe_words(), &[], left).await {
                    Err(error) if error.kind != Kind::Rejected => faults.send(error).ok().and(None),
                    answer => answer.ok(),
                }
            });
            Box::pin(async move {
                let packet = asking.await.ok().flatten().ok_or(Refusal::AdmissionFailed)?;
                match packet["scheduler_hint"]["cadence_class"].as_str() {
                    Some("goal_stopped") => Err(Refusal::GoalStopped),
                    Some("quota_paused") => Err(Refusal::QuotaPaused),
                    _ if packet["ok"] == true => Ok(()),
                    _ => Err(Refusal::AdmissionFailed),
                }
            })
        })
    }
}
