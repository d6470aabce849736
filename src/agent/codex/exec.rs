//! The dialogue with `codex exec --json`.

use crate::agent::dialogue::Dialogue;
use crate::record::{Wake, WakeOutcome};

/// Codex is idle when the model answers and calls no tool.
pub fn has_run_a_tool(wake: &Wake) -> bool {
    wake.tool_calls > 0
}

/// It must stay in `thread` if it is given one.
pub struct ExecDialogue {
    pub thread: Option<String>,
}

impl Dialogue for ExecDialogue {
    fn has_worked(&self, wake: &Wake) -> bool {
        has_run_a_tool(wake)
    }

    fn amend(&self, wake: &mut Wake) {
        if let (Some(wanted), Some(found)) = (&self.thread, &wake.thread_id)
            && wanted != found
        {
            wake.error = Some(format!("Codex was to resume the thread {wanted}, and started {found}"));
            (wake.outcome, wake.tool_calls, wake.thread_id) = (WakeOutcome::Failed, 0, None);
        }
    }
}
