//! One phase under LoopX. The modes differ only in what drives Codex.

use super::command::LoopxRunner;
use super::polling::Polling;
use super::{admission, entry, turn};
use crate::agent::codex::ExecutionMode;
use crate::agent::wake::Stop;
use crate::record::End;

pub async fn run_phase(loopx: &LoopxRunner<'_>, instruction: &str) -> Result<End, Stop> {
    loopx.wakes().require_time(None)?;
    entry::enter(loopx, instruction).await?;
    match loopx.codex.options.execution_mode {
        ExecutionMode::Turn => turn::run(loopx).await,
        ExecutionMode::LoopxGoal => run_goal(loopx).await,
        _ => run_heartbeat(loopx).await,
    }
}

/// One `codex exec` on LoopX's heartbeat prompt, whenever its scheduler asks for one.
async fn run_heartbeat(loopx: &LoopxRunner<'_>) -> Result<End, Stop> {
    let (codex, wakes, mut polling) = (&loopx.codex, loopx.wakes(), Polling::default());
    loop {
        polling.until_wake(loopx).await?;
        let turn = format!("--thin --runtime-profile generic_cli --turn-instance-id wake-{}", wakes.next_id());
        let prompt = match loopx.prompt(&turn).await {
            Ok(prompt) => prompt,
            Err(error) => {
                polling.failed(loopx, error).await?;
                continue;
            }
        };
        polling.succeeded();
        let (mut spec, mut dialogue) = codex.exec(prompt, codex.thread_to_resume(), &[])?;
        spec.admission = codex.options.provider_request_admission.then(|| admission::asker(&wakes.shell));
        let ended = wakes.run(spec, &mut dialogue).await?;
        wakes.pace(&ended).await?;
    }
}

/// LoopX's Goal prompt as the objective of one of Codex's own Goals.
async fn run_goal(loopx: &LoopxRunner<'_>) -> Result<End, Stop> {
    let mut polling = Polling::default();
    loop {
        match loopx.prompt("--thin --runtime-profile codex_app_ssh_goal").await {
            Ok(prompt) => return loopx.codex.pursue_goal(&prompt, &[]).await,
            Err(error) => polling.failed(loopx, error).await?,
        }
    }
}
