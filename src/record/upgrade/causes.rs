//! Format 1 stored an agent's own word for an end, and not what that counts as.

/// Any other word is a cause itself.
pub fn cause_of_word(word: &str) -> &str {
    match word {
        "scheduler_stop" | "scheduler_unchanged" | "plan_blocked" => "exited",
        "goal_complete" | "goal_blocked" | "goal_paused" => "exited",
        "scheduler_error" | "goal_failed" => "agent_failed",
        "goal_out_of_budget" => "own_limit",
        "goal_usage_limited" => "provider_limit",
        cause => cause,
    }
}
