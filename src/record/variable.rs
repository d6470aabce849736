//! The host's variables that a job's containers read, as they were when the job first read them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::digest;

pub type HeldVariables = BTreeMap<String, HeldValue>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HeldValue {
    Unset,
    Value(String),
    /// Of a secret.
    Digest(String),
}

impl HeldValue {
    pub fn is(&self, now: Option<&str>) -> bool {
        match self {
            Self::Unset => now.is_none(),
            Self::Value(first) => now == Some(first),
            Self::Digest(first) => now.is_some_and(|now| digest(now) == *first),
        }
    }

    pub fn words(&self) -> String {
        match self {
            Self::Unset => "not set".to_owned(),
            Self::Value(value) => format!("{:?}", super::head(value, 200)),
            Self::Digest(digest) => format!("a secret with the digest {digest}"),
        }
    }
}

/// Such as `JUDGE_MODEL ("a" against "b")`, for each variable that both have with other values.
pub fn differing_variables(ours: &HeldVariables, theirs: &HeldVariables) -> Vec<String> {
    let describe = |(name, own): (&String, &HeldValue)| {
        let other = theirs.get(name).filter(|other| *other != own)?;
        Some(format!("{name} ({} against {})", own.words(), other.words()))
    };
    ours.iter().filter_map(describe).collect()
}
