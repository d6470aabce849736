//! One `codex exec` on LoopX's heartbeat prompt, whenever its scheduler asks for one.

use crate::agent::driver::{Break, Driver};
use crate::agent::ticks::Ticks;
use crate::record::End;

pub async fn run(driver: &mut Driver<'_>) -> Result<End, Break> {
    let mut ticks = Ticks::default();
    loop {
        ticks.until_wake(driver).await?;
        let turn = format!("--thin --runtime-profile generic_cli --turn-instance-id wake-{}", driver.next_wake_id());
        match driver.loopx_prompt(&turn).await {
            Ok(prompt) => {
                ticks.succeeded();
                let woken = driver.exec(prompt, driver.thread_to_resume()).await?;
                driver.pace(&woken).await?;
            }
            Err(error) => ticks.failed(driver, error).await?,
        }
    }
}
