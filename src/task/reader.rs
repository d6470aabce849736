//! Who reads each part of a task, which decides what a change to it costs.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The optional parts of a task that a job will use.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub solution: bool,
    pub tests: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reader {
    /// The instruction, the environment and most of `task.toml`.
    #[serde(rename = "agent")]
    Agent,
    #[serde(rename = "tests")]
    Tests,
    #[serde(rename = "solution")]
    Solution,
}

/// Of each reader's part.
pub type Digests = BTreeMap<Reader, String>;

impl Reader {
    pub const ALL: [Self; 3] = [Self::Agent, Self::Tests, Self::Solution];

    /// `None` for what no trial reads. `path` starts in the task's folder.
    pub fn of_file(path: &Path) -> Option<Self> {
        let names = Vec::from_iter(path.iter().map(|name| name.to_str().unwrap_or_default()));
        match names[..] {
            ["README.md" | "trajectory.json"] => None,
            ["tests", ..] | ["steps", _, "tests", ..] => Some(Self::Tests),
            ["solution", ..] | ["steps", _, "solution", ..] => Some(Self::Solution),
            _ => Some(Self::Agent),
        }
    }

    /// For a key at the top of `task.toml`, or in one of its steps.
    pub(super) fn of_key(key: &str) -> Option<Self> {
        match key {
            "metadata" | "task" | "source" | "version" | "schema_version" => None,
            "verifier" | "artifacts" | "min_reward" | "multi_step_reward_strategy" => Some(Self::Tests),
            "solution" => Some(Self::Solution),
            _ => Some(Self::Agent),
        }
    }

    /// The digests in a plan of format 1 were split so, and by the keys at the top alone.
    pub(super) fn of_key_in_format_1(key: &str) -> Option<Self> {
        match key {
            "metadata" => None,
            "verifier" => Some(Self::Tests),
            "solution" => Some(Self::Solution),
            _ => Some(Self::Agent),
        }
    }

    pub fn is_among(self, needs: Needs) -> bool {
        match self {
            Self::Agent => true,
            Self::Tests => needs.tests,
            Self::Solution => needs.solution,
        }
    }

    pub fn part(self) -> &'static str {
        match self {
            Self::Agent => "instruction, environment or settings",
            Self::Tests => "tests",
            Self::Solution => "solution",
        }
    }
}
