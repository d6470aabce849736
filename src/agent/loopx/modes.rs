//! One phase under LoopX. The modes differ only in what drives Codex.

use super::command::LoopxRunner;
use super::polling::Polling;
use super::{entry, heartbeat, turn};
use crate::agent::codex::ExecutionMode;
use crate::agent::wake::Stop;
use crate::record::End;

pub async fn run_phase(loopx: &LoopxRunner<'_>, instruction: &str) -> Result<End, Stop> {
    loopx.wakes().require_time(None)?;
    entry::enter(loopx, instruction).await?;
    match loopx.codex.options.execution_mode {
        ExecutionMode::Turn => turn::run(loopx).await,
        ExecutionMode::LoopxGoal => run_goal(loopx).await,
        _ => heartbeat::run(loopx).await,
    }
}

/// LoopX's Goal prompt as the objective of one of Codex's own Goals.
async fn run_goal(loopx: &LoopxRunner<'_>) -> Result<End, Stop> {
    let mut polling = Polling::default();
    loop {
        match loopx.prompt(Vec::new(), "--thin --runtime-profile codex_app_ssh_goal").await {
            Ok(prompt) => return loopx.codex.pursue_goal(&prompt, &[]).await,
            Err(error) => polling.failed(loopx, error).await?,
        }
    }
}
