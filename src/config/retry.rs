//! Which failed attempts start again, and after how long: the filters of Harbor's `retry`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::seconds;

/// As in Harbor, these are excluded until the job has a list of its own.
const USUALLY_EXCLUDED: [&str; 5] = [
    "AgentTimeoutError",
    "VerifierTimeoutError",
    "RewardFileNotFoundError",
    "RewardFileEmptyError",
    "VerifierOutputParseError",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RetryRules {
    /// If there are any, only these are retried.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub include_exceptions: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclude_exceptions: Option<Vec<String>>,
    pub wait_multiplier: f64,
    #[serde(rename = "min_wait_sec", with = "seconds")]
    pub min_wait: Duration,
    #[serde(rename = "max_wait_sec", with = "seconds")]
    pub max_wait: Duration,
}

impl RetryRules {
    /// `names` are those that the exception goes by, and `is_fair` is whether it is a fault of the infrastructure.
    pub fn allow(&self, names: &[&str], is_fair: bool) -> bool {
        let is_among = |list: &[String]| list.iter().any(|name| names.contains(&name.as_str()));
        let is_excluded = match &self.exclude_exceptions {
            Some(list) => is_among(list),
            None => names.iter().any(|name| USUALLY_EXCLUDED.contains(name)),
        };
        let is_included = if self.include_exceptions.is_empty() { is_fair } else { is_among(&self.include_exceptions) };
        is_included && !is_excluded
    }

    /// Before a retry that follows so many others.
    pub fn wait(&self, earlier: u32) -> Duration {
        let seconds = self.min_wait.as_secs_f64() * self.wait_multiplier.powf(earlier.into());
        Duration::try_from_secs_f64(seconds).unwrap_or(self.max_wait).min(self.max_wait)
    }
}

impl Default for RetryRules {
    fn default() -> Self {
        Self {
            include_exceptions: Vec::new(),
            exclude_exceptions: None,
            wait_multiplier: 1.0,
            min_wait: Duration::from_secs(1),
            max_wait: Duration::from_secs(60),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exclusion_wins_and_only_an_inclusion_retries_what_is_no_fault_of_the_infrastructure() {
        let lists = [None, Some(vec![]), Some(vec!["X".to_owned()]), Some(vec!["Y".to_owned()])];
        for include in lists.iter().flatten() {
            for exclude in &lists {
                let rules = RetryRules {
                    include_exceptions: include.clone(),
                    exclude_exceptions: exclude.clone(),
                    ..RetryRules::default()
                };
                let is_excluded = *exclude == lists[2];
                assert_eq!(rules.allow(&["X"], false), !is_excluded && include == &["X"], "{rules:?}");
                assert_eq!(rules.allow(&["X"], true), !is_excluded && include != &["Y"], "{rules:?}");
            }
        }
        let timeouts = RetryRules { include_exceptions: vec!["AgentTimeoutError".into()], ..RetryRules::default() };
        assert!(!timeouts.allow(&["AgentTimeoutError"], false));
    }

    #[test]
    fn waits_grow_up_to_their_limit() {
        let rules = RetryRules { wait_multiplier: 3.0, ..RetryRules::default() };
        assert_eq!([0, 1, 3, 4, 1000].map(|earlier| rules.wait(earlier).as_secs()), [1, 3, 27, 60, 60]);
    }
}
