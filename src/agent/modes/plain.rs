//! One `codex exec` for each phase, with no LoopX.

use crate::agent::driver::{Break, Driver};
use crate::agent::pacing::failure;
use crate::record::{Cause, End, WakeOutcome};

pub async fn run(driver: &mut Driver<'_>, brief: &str) -> Result<End, Break> {
    loop {
        let woken = driver.exec(brief.to_owned(), driver.interrupted_thread()).await?;
        match woken.wake.outcome {
            _ if driver.earns_another_try(&woken.wake) => driver.pace(&woken).await?,
            WakeOutcome::Failed => return Ok(failure(&woken.wake)),
            _ => return Ok(woken.timeout().unwrap_or(End { exit_status: Some(0), ..End::new(Cause::Exited, "") })),
        }
    }
}
