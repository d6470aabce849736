//! Rules for the wakes of an agent whose program we cannot look into: a class of Harbor's, or the user's own.

use crate::record::{Journal, Refusal, Wake, WakeOutcome};

/// Requests that cannot be answered, after which such an agent is stopped. Terminus-2 needs three to get over one.
pub const MAX_DEAD_ENDS: u32 = 10;

/// A program of the user's may have nothing to ask, and may take a cap for the end of its work. Its status says neither.
pub fn correct_clean_exit(wake: &mut Wake) {
    match wake.refusal {
        _ if wake.exit_status != Some(0) => {}
        Some(Refusal::TrialCap | Refusal::JobCap) => wake.outcome = WakeOutcome::Failed,
        None if wake.requests == 0 && wake.outcome == WakeOutcome::Failed => {
            wake.outcome = WakeOutcome::Idle;
            wake.error = None;
        }
        _ => {}
    }
}

/// For an agent that is about to begin its phase again, because it cannot go on with a conversation.
pub fn note_lost_conversation(journal: &Journal) {
    let cut_short = journal.phase(|phase| phase.wakes.last().filter(|it| it.was_answered()).map(|it| it.id.clone()));
    if let Some(id) = cut_short {
        journal.observe_lost_conversation();
        journal
            .note(format!("wake {id} was cut short, and the agent began a new conversation on the files that it left"));
    }
}
