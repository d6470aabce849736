//! Keeps credentials out of a checkpoint's files. Each is overwritten with as many stars, and its place is marked.

use aho_corasick::{AhoCorasick, MatchKind};
use serde::{Deserialize, Serialize};

use crate::config::{Credential, Scope, Secret, Secrets};
use crate::error::Result;

/// What is masked, and what a restore can put back. The default has nothing.
#[derive(Clone, Default)]
pub struct Masks {
    pub(super) secrets: Secrets,
    /// What the task's and the job's tables hold, by variable. Format 1 masked some that are no credentials.
    table_values: Vec<(String, Secret)>,
}

/// Where a variable's value stood in a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub at: u64,
    pub length: usize,
    pub variable: String,
    /// It keeps a checkpoint from asking for a credential that it never had. Format 1 lacks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

impl Masks {
    pub fn new(secrets: &Secrets, table_values: Vec<(String, Secret)>) -> Self {
        Self { secrets: secrets.clone(), table_values }
    }

    /// The very value that was masked.
    pub(super) fn original(&self, mark: &Mark) -> Option<&Secret> {
        let Some(digest) = &mark.digest else { return self.present(mark) };
        let credential = self.secrets.credentials().iter().find(|credential| credential.digest == *digest)?;
        Some(&credential.value)
    }

    /// What can take the place of a mark's stars: the original, or else what the containers are now given for it.
    pub(super) fn value(&self, mark: &Mark) -> Option<&[u8]> {
        let value = self.original(mark).or_else(|| self.present(mark))?.expose().as_bytes();
        (value.len() == mark.length).then_some(value)
    }

    pub(super) fn has_variable(&self, name: &str) -> bool {
        let of_credentials = self.secrets.credentials().iter().map(|credential| &credential.variable);
        of_credentials.chain(self.table_values.iter().map(|(name, _)| name)).any(|known| known == name)
    }

    fn present(&self, mark: &Mark) -> Option<&Secret> {
        let of_name = self.table_values.iter().filter(|(name, _)| *name == mark.variable);
        of_name.map(|(_, value)| value).find(|value| value.expose().len() == mark.length)
    }
}

pub struct Masker<'a> {
    credentials: Vec<&'a Credential>,
    /// Theirs, and then the token.
    patterns: AhoCorasick,
}

impl<'a> Masker<'a> {
    /// `token` is a wake's, which is worth nothing once the wake is over and is not put back.
    pub fn new(masks: &'a Masks, token: Option<&Secret>) -> Result<Self> {
        let credentials = Vec::from_iter(masks.secrets.credentials().iter().filter(|it| it.scope >= Scope::Work));
        let values = credentials.iter().map(|credential| &credential.value).chain(token);
        let patterns =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(values.map(Secret::expose))?;
        Ok(Self { credentials, patterns })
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
            if let Some(credential) = self.credentials.get(found.pattern().as_usize()) {
                marks.push(Mark {
                    at: offset + found.start() as u64,
                    length: found.len(),
                    variable: credential.variable.clone(),
                    digest: Some(credential.digest.clone()),
                });
            }
        }
        marks
    }
}
