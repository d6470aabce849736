//! The images that a job ran on, and when two of them are the same.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// By service. A separate verifier's services start with `verifier/`.
pub type TaskImages = BTreeMap<String, ImageRecord>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageRecord {
    pub id: String,
    pub reference: String,
    pub digest: Option<String>,
    /// Whether we made it. Its reference then stands for its inputs, while its ID differs from build to build.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub built: bool,
    /// A digest of its layers and settings, and one of what we made it from. Both are the same under either image store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<String>,
}

fn agree(one: &Option<String>, another: &Option<String>) -> bool {
    one.is_some() && one == another
}

impl ImageRecord {
    /// Also across engines.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let has_same_inputs = agree(&self.inputs, &other.inputs) || (self.built && self.reference == other.reference);
        self.has_same_content(other) || has_same_inputs
    }

    /// Under either image store. Two builds from the same inputs may differ.
    pub fn has_same_content(&self, other: &Self) -> bool {
        self.id == other.id || agree(&self.digest, &other.digest) || agree(&self.content, &other.content)
    }

    pub fn identity(&self) -> &str {
        self.digest.as_deref().unwrap_or(if self.built { &self.reference } else { &self.id })
    }
}
