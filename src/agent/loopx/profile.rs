//! What an arm sets in the execution profile of LoopX's Goal. Pure.

use serde_json::Value;

use crate::agent::codex::{CodexOptions, ReplanCadence};

pub struct Setting {
    /// The flag of `configure-goal` that sets it, followed by its argument if it takes one.
    pub words: String,
    /// The profile's field that shows it.
    field: &'static str,
    value: Value,
}

impl Setting {
    pub fn is_in(&self, profile: &Value) -> bool {
        profile[self.field] == self.value
    }
}

pub fn profile_settings(options: &CodexOptions) -> Vec<Setting> {
    let (flag, field, count) = match options.replan {
        ReplanCadence::Todos(count) => ("--execution-replan-after-todos", "replan_after_completed_todos", count),
        ReplanCadence::Turns(count) => ("--execution-replan-after-turns", "replan_after_effective_turns", count),
    };
    let mut settings = vec![Setting { words: format!("{flag} {count}"), field, value: count.into() }];
    if let Some(strategy) = options.stride_strategy {
        let words = format!("--execution-stride-strategy {}", strategy.name());
        settings.push(Setting { words, field: "stride_strategy", value: strategy.name().into() });
    }
    if let Some(is_on) = options.planning_horizon_goal {
        let words = format!("--{}execution-planning-horizon-goal", if is_on { "" } else { "no-" });
        settings.push(Setting { words, field: "planning_horizon_goal", value: is_on.into() });
    }
    settings
}
