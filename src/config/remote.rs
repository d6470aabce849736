//! Tasks that are named, and not given by a path: what a job asks for, and what it pins.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Metric;
use crate::error::Result;
use crate::syntax::Field;

/// As a job file or the flags name it.
#[derive(Clone, Debug, Serialize)]
pub enum Remote {
    /// `reference` is a tag, a revision or a digest.
    HubDataset {
        name: String,
        reference: String,
    },
    HubTask {
        name: String,
        reference: String,
    },
    Registry {
        place: RegistryPlace,
        name: String,
        version: Option<String>,
    },
    /// The tasks in a folder of a repository.
    Repository {
        address: String,
        folder: Option<String>,
    },
    GitTask {
        url: String,
        revision: Option<String>,
        path: String,
    },
}

#[derive(Clone, Debug, Serialize)]
pub enum RegistryPlace {
    /// Harbor's own, for names without an organisation.
    Hosted,
    Url(String),
    File(PathBuf),
    Repository {
        address: String,
        path: Option<String>,
    },
}

/// One version of a task or of a dataset on the Hub.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Package {
    /// `ORG/NAME`.
    pub name: String,
    /// `sha256:…`.
    pub digest: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GitFolder {
    pub git_url: String,
    /// In full.
    pub git_commit_id: String,
    /// Empty for the top.
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum TaskOrigin {
    Package(Package),
    Git(GitFolder),
    /// A registry may name a folder of this machine.
    Local {
        path: PathBuf,
    },
    /// From a file of this machine in SForge's format.
    Converted {
        file: PathBuf,
        name: String,
    },
}

/// What a [`Remote`] resolved to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PinnedDataset {
    /// A digest of how it was named, which may hold a token.
    pub asked: String,
    /// Absent for a single task.
    pub name: Option<String>,
    /// On the Hub, its digest.
    pub version: Option<String>,
    pub metrics: Vec<Metric>,
    /// All of them, also those that the job's filters leave out.
    pub tasks: Vec<TaskOrigin>,
}

impl RegistryPlace {
    /// What a registry is called in a folder or a repository.
    pub const FILE: &str = "registry.json";
}

impl Remote {
    pub fn key(&self) -> String {
        hex::encode(&Sha256::digest(serde_json::to_vec(self).unwrap_or_default())[..10])
    }
}

impl Package {
    pub(super) fn read(field: &Field) -> Result<Self> {
        let table = field.table(&["name", "digest"])?;
        let digest = |field: &Field| {
            Some(field.word()?)
                .filter(|text| Self::is_digest(text))
                .ok_or_else(|| field.expected("sha256: and 64 digits"))
        };
        Ok(Self { name: table.require("name", Self::read_name)?, digest: table.require("digest", digest)? })
    }

    pub(super) fn read_name(field: &Field) -> Result<String> {
        let name = field.word()?.trim().to_owned();
        Some(name).filter(|name| Self::is_name(name)).ok_or_else(|| field.expected("ORG/NAME"))
    }

    /// Its parts become folders of the cache.
    pub fn is_name(name: &str) -> bool {
        let is_part = |part: &str| {
            let is_plain = part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
            is_plain && part.len() <= 200 && part.starts_with(|c: char| c.is_ascii_alphanumeric())
        };
        name.split_once('/').is_some_and(|(organisation, own)| is_part(organisation) && is_part(own))
    }

    pub fn is_digest(text: &str) -> bool {
        let is_hex = |digits: &str| digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        text.strip_prefix("sha256:").is_some_and(|digits| digits.len() == 64 && is_hex(digits))
    }

    /// Its organisation and its own name.
    pub fn parts(&self) -> (&str, &str) {
        self.name.split_once('/').unwrap_or_default()
    }

    pub fn hex(&self) -> &str {
        self.digest.trim_start_matches("sha256:")
    }
}
