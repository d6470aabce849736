//! Codex's own Goal, with no LoopX.

use crate::agent::driver::{Break, Driver, write};
use crate::agent::loopx::TASK_DOCUMENT;
use crate::record::End;

/// Codex refuses a longer objective, and most of LHTB's instructions are longer.
const MAX_OBJECTIVE_CHARS: usize = 4000;

pub async fn run(driver: &mut Driver<'_>, brief: &str) -> Result<End, Break> {
    if brief.chars().count() <= MAX_OBJECTIVE_CHARS {
        return driver.pursue_goal(brief.to_owned(), Vec::new()).await;
    }
    let objective = format!("Complete the task in {TASK_DOCUMENT}. Read that file whole before you begin.");
    driver.pursue_goal(objective, vec![write(TASK_DOCUMENT, brief)]).await
}
