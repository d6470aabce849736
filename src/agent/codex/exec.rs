//! The dialogue with `codex exec --json`.

use crate::agent::dialogue::Dialogue;
use crate::agent::pacing::has_run_a_tool;
use crate::record::{Wake, WakeOutcome};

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
            wake.outcome = WakeOutcome::Failed;
            wake.tool_calls = 0;
            wake.thread_id = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wake_in_the_wrong_thread_is_no_work() {
        let dialogue = ExecDialogue { thread: Some("wanted".into()) };
        let amended = |thread: &str| {
            let outcome = WakeOutcome::Completed;
            let thread_id = Some(thread.to_owned());
            let mut wake = Wake { outcome, thread_id, tool_calls: 2, ..Wake::default() };
            dialogue.amend(&mut wake);
            (dialogue.has_worked(&wake), wake.outcome, wake.thread_id)
        };
        assert_eq!(amended("wanted"), (true, WakeOutcome::Completed, Some("wanted".into())));
        assert_eq!(amended("other"), (false, WakeOutcome::Failed, None));
    }
}
