//! Files of the user's that an agent brings along. Their digest is part of the experiment.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Secret;
use crate::error::{Error, Result};
use crate::syntax::sha256_of;
use crate::task::MANIFEST;

const MAX_FILES: usize = 200_000;
const MAX_BYTES: u64 = 8 << 30;
/// A file that shows its folder to be a task or a job.
const MARKS_OF_TESTS: [&str; 2] = [MANIFEST, "plan.json"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnFiles {
    pub digest: String,
    /// The files and folders on the host, by their place among the staged files. An empty place is the top.
    pub sources: BTreeMap<String, PathBuf>,
    /// Where some of them are read from instead, since they were put together from what a job keeps.
    #[serde(skip)]
    pub copies: BTreeMap<String, PathBuf>,
}

impl OwnFiles {
    /// Refuses files that would bring one of `keys` into a container.
    pub fn read(sources: BTreeMap<String, PathBuf>, keys: &[Secret]) -> Result<Self> {
        Self { digest: String::new(), sources, copies: BTreeMap::new() }.with_digest(keys)
    }

    /// The same for a fork, which takes `changed` as they are now and keeps the others.
    pub fn with_changed(&self, changed: BTreeMap<String, PathBuf>, keys: &[Secret]) -> Result<Self> {
        let mut files = self.clone();
        files.copies.retain(|place, _| !changed.contains_key(place));
        files.sources.extend(changed);
        files.with_digest(keys)
    }

    fn with_digest(mut self, keys: &[Secret]) -> Result<Self> {
        let keys = AhoCorasick::new(keys.iter().map(Secret::expose))?;
        let mut hasher = Sha256::new();
        let mut bytes = 0;
        for (place, source) in self.entries()? {
            let metadata = fs_err::symlink_metadata(&source)?;
            bytes += metadata.len();
            if bytes > MAX_BYTES {
                return Err(too_much(&source, &format!("{} GiB", MAX_BYTES >> 30)));
            }
            let is_program = metadata.is_file() && metadata.permissions().mode() & 0o111 != 0;
            hasher.update(format!("{place:?} {is_program} "));
            if metadata.is_symlink() {
                hasher.update(fs_err::read_link(&source)?.as_os_str().as_bytes());
            } else if metadata.is_file() {
                refuse_key_in(&source, &keys)?;
                // As bytes, because stored jobs hold digests that were made so.
                hasher.update(hex::decode(sha256_of(&source)?)?);
            }
        }
        self.digest = hex::encode(hasher.finalize());
        Ok(self)
    }

    /// Each file, link and folder, with its place and its path on the host.
    pub fn entries(&self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let mut entries = Vec::new();
        for (place, source) in &self.sources {
            let source = fs_err::canonicalize(self.copies.get(place).unwrap_or(source))?;
            let walk = walkdir::WalkDir::new(&source).sort_by_file_name().into_iter();
            for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_left_out(entry.path())) {
                let path = entry?.into_path();
                if entries.len() == MAX_FILES {
                    return Err(too_much(&source, &format!("{MAX_FILES} files")));
                }
                refuse_task_or_job(&path)?;
                let place: PathBuf = Path::new(place).join(path.strip_prefix(&source)?).components().collect();
                if place != Path::new("") {
                    entries.push((place, path));
                }
            }
        }
        Ok(entries)
    }

    /// Whether the files at `sources` are still those of the digest.
    pub fn are_sources_unchanged(&self) -> bool {
        Self::read(self.sources.clone(), &[]).is_ok_and(|now| now.digest == self.digest)
    }

    pub fn require_unchanged(&self) -> Result<()> {
        if self.clone().with_digest(&[])?.digest == self.digest {
            return Ok(());
        }
        let paths = Vec::from_iter(self.sources.values().map(|path| path.display().to_string())).join(", ");
        Err(Error::input(format!("the agent's own files have changed since the job began: {paths}"))
            .hint("put them back as they were, or start a new job"))
    }
}

fn is_left_out(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let holds_settings = (name == ".env" || name.starts_with(".env.")) && !path.is_dir();
    holds_settings || name == ".git" || name == "__pycache__"
}

fn refuse_task_or_job(path: &Path) -> Result<()> {
    let has_beside = |name| path.with_file_name(name).exists();
    if MARKS_OF_TESTS.iter().any(|mark| path.ends_with(mark)) && (has_beside("tests") || has_beside("events.jsonl")) {
        return Err(Error::input(format!("{} is among the agent's own files", path.display()))
            .hint("keep the agent in a folder of its own: a task or a job would show it the tests"));
    }
    Ok(())
}

fn refuse_key_in(path: &Path, keys: &AhoCorasick) -> Result<()> {
    if keys.patterns_len() == 0 || keys.stream_find_iter(fs_err::File::open(path)?).next().transpose()?.is_none() {
        return Ok(());
    }
    Err(Error::input(format!("{} holds a provider's key, and would bring it into a container", path.display()))
        .hint("remove the key: the agent finds a token for the gateway in OPENAI_API_KEY and ANTHROPIC_API_KEY"))
}

fn too_much(source: &Path, limit: &str) -> Error {
    Error::input(format!("with {} the agent's own files pass the limit of {limit}", source.display()))
        .hint("keep the agent in a folder of its own")
}
