//! Keeps secrets out of checkpoints. Each is overwritten with as many stars, so that no offset in a file moves.

use aho_corasick::{AhoCorasick, MatchKind};
use serde::{Deserialize, Serialize};

use crate::config::{Experiment, Host, Secret};
use crate::error::Result;
use crate::task::Task;

#[derive(Clone, Default)]
pub struct Secrets {
    /// Those that the task or the job gives its containers, by the variable's name. A restore puts them back.
    pub of_variables: Vec<(String, Secret)>,
    /// Those that no container should have kept.
    pub of_runner: Vec<Secret>,
}

/// Where a variable's value stood in a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub at: u64,
    pub length: usize,
    pub variable: String,
}

impl Secrets {
    pub fn of(experiment: &Experiment, task: &Task, host: &Host) -> Self {
        Self { of_variables: experiment.secret_variables(task, host), of_runner: experiment.provider_keys(host) }
    }

    /// What can take the place of a mark's stars.
    pub(super) fn value(&self, mark: &Mark) -> Option<&[u8]> {
        let of_name = self.of_variables.iter().filter(|(name, _)| *name == mark.variable);
        of_name.map(|(_, secret)| secret.expose().as_bytes()).find(|value| value.len() == mark.length)
    }
}

pub struct Masker<'a> {
    secrets: &'a Secrets,
    /// The variables' values come first.
    patterns: AhoCorasick,
}

impl<'a> Masker<'a> {
    pub fn new(secrets: &'a Secrets) -> Result<Self> {
        let values = secrets.of_variables.iter().map(|(_, secret)| secret).chain(&secrets.of_runner);
        let patterns =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(values.map(Secret::expose))?;
        Ok(Self { secrets, patterns })
    }

    pub fn longest(&self) -> usize {
        self.patterns.max_pattern_len()
    }

    /// Masks the secrets that start in the first `settled` bytes. `offset` is that of `bytes` in their file.
    pub fn mask(&self, bytes: &mut [u8], settled: usize, offset: u64) -> Vec<Mark> {
        if self.patterns.patterns_len() == 0 {
            return Vec::new();
        }
        let mut marks = Vec::new();
        for found in Vec::from_iter(self.patterns.find_iter(&*bytes).take_while(|found| found.start() < settled)) {
            bytes[found.range()].fill(b'*');
            if let Some((variable, _)) = self.secrets.of_variables.get(found.pattern().as_usize()) {
                marks.push(Mark { at: offset + found.start() as u64, length: found.len(), variable: variable.clone() });
            }
        }
        marks
    }

    /// For names and attributes. Only the runner's secrets go: a task's password may be a word such as `postgres`.
    pub fn mask_name(&self, name: &mut [u8]) {
        for secret in self.secrets.of_runner.iter().map(|secret| secret.expose().as_bytes()) {
            while let Some(start) = name.windows(secret.len()).position(|part| part == secret && part[0] != b'*') {
                name[start..start + secret.len()].fill(b'*');
            }
        }
    }
}
