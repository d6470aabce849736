//! `provider_request_admission`: LoopX's say on each model request.

use std::sync::Arc;

use tokio::time::Instant;

use super::driver::Driver;
use super::loopx;
use crate::gateway::Admission;
use crate::record::Refusal;

impl Driver<'_> {
    /// Asks LoopX, before each request, whether the Goal has been stopped or its quota paused.
    pub(super) fn admission(&self, deadline: Instant) -> Admission {
        let shell = self.shell.clone();
        Arc::new(move || {
            let shell = shell.clone();
            // Detached, because a warden whose runner stops listening freezes the agent.
            let asking = tokio::spawn(async move {
                let left = deadline.saturating_duration_since(Instant::now());
                shell.ask_loopx(Vec::new(), &loopx::probe_words(), &[], left).await
            });
            Box::pin(async move {
                let packet = asking.await.ok().and_then(Result::ok).ok_or(Refusal::AdmissionFailed)?;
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
