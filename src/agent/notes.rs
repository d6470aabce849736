//! The word on the time that an agent gets after a timed grading.

use crate::record::StepRecord;
use crate::sandbox::paths::TIME_NOTE;

/// A time of at least so many minutes is told in minutes.
const LEAST_MINUTES: f64 = 2.0;

/// What the agent is told after the step's latest timed grading. It depends on nothing but the clock.
pub fn time_note(step: &StepRecord) -> String {
    let in_words = |seconds: f64| match seconds / 60.0 {
        minutes if minutes >= LEAST_MINUTES => format!("{minutes:.0} minutes"),
        _ => format!("{seconds:.0} seconds"),
    };
    let worked = step.boundary_sec(step.timed_gradings.len()).unwrap_or_default();
    let left = step.budget_sec.map(|budget| format!(", and about {} are left", in_words(budget - worked)));
    format!("Time check: you have worked for {}{}. Go on with the task.", in_words(worked), left.unwrap_or_default())
}

/// Shell code for the hook that Codex and Claude Code run after each tool. It needs no program, and passes a note on once.
pub fn time_note_hook() -> String {
    let answer = r#"{"hookSpecificOutput":{"hookEventName":"PostToolUse","additionalContext":"%s"}}"#;
    format!("[ -s {TIME_NOTE} ] || exit 0; read -r note < {TIME_NOTE}; : > {TIME_NOTE}; printf '{answer}' \"$note\"")
}
