//! `provider_request_admission`: LoopX's say on each model request.

use std::sync::Arc;

use futures::FutureExt;
use serde_json::Value;

use super::command::should_run;
use crate::agent::shell::Shell;
use crate::agent::wake::AskAdmission;
use crate::error::Kind;
use crate::record::Refusal;

/// Asks LoopX whether the Goal has been stopped or its quota paused.
pub fn asker(shell: &Shell) -> AskAdmission {
    let shell = shell.clone();
    Arc::new(move |clock| {
        let shell = shell.clone();
        let asking = async move {
            match should_run(&shell, &clock).await {
                Err(error) if error.kind == Kind::Rejected => Ok(Some(Refusal::AdmissionFailed)),
                packet => Ok(refusal(&packet?)),
            }
        };
        asking.boxed()
    })
}

fn refusal(packet: &Value) -> Option<Refusal> {
    match packet["scheduler_hint"]["cadence_class"].as_str() {
        Some("goal_stopped") => Some(Refusal::GoalStopped),
        Some("quota_paused") => Some(Refusal::QuotaPaused),
        _ if packet["ok"] == true => None,
        _ => Some(Refusal::AdmissionFailed),
    }
}
