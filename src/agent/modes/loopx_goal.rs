//! LoopX's Goal prompt as the objective of a native Goal.

use crate::agent::driver::{Break, Driver};
use crate::agent::ticks::Ticks;
use crate::record::End;

pub async fn run(driver: &mut Driver<'_>) -> Result<End, Break> {
    let mut ticks = Ticks::default();
    loop {
        match driver.loopx_prompt("--thin --runtime-profile codex_app_ssh_goal").await {
            Ok(prompt) => return driver.pursue_goal(prompt, Vec::new()).await,
            Err(error) => ticks.failed(driver, error).await?,
        }
    }
}
