//! Hashes a task's files, and tells when they have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::manifest::{MANIFEST, MAX_BYTES};
use super::tree::walk;
use super::{Digests, Needs, Reader, Task};
use crate::error::{Error, Result};
use crate::syntax::{read_text, sha256_of};

/// Compiled once, because a trial checks its task's files before each use.
static DEFAULT_IGNORES: LazyLock<Gitignore> = LazyLock::new(|| {
    let mut builder = GitignoreBuilder::new("");
    for pattern in ["__pycache__/", "*.pyc", ".DS_Store", "*.swp", "*.swo", "*~"] {
        builder.add_line(None, pattern).expect("the pattern is valid");
    }
    builder.build().expect("the patterns are valid")
});

/// A task's files as they were when a runner opened the job.
#[derive(Debug)]
pub struct Fingerprint {
    files: BTreeMap<PathBuf, FileMark>,
    manifest: toml::Table,
}

#[derive(Debug)]
struct FileMark {
    sha256: String,
    /// While this stays the same, so does the content.
    stamp: Stamp,
}

/// The inode, the size, and when the inode last changed, which no tool can set back.
type Stamp = (u64, u64, i64, i64);

impl Fingerprint {
    /// Of the task in this folder.
    pub fn of(dir: &Path) -> Result<Self> {
        let mark = |path: PathBuf| {
            let file = dir.join(&path);
            Ok((path, FileMark { stamp: stamp(&file)?, sha256: sha256_of(&file)? }))
        };
        let files = digested_files(dir)?.into_iter().map(mark).collect::<Result<_>>()?;
        Ok(Self { files, manifest: read_text(&dir.join(MANIFEST), MAX_BYTES)?.parse()? })
    }

    /// Whether the file at this place in the task is part of its digest.
    pub fn covers(&self, place: &Path) -> bool {
        self.files.contains_key(place)
    }

    /// `sha256:…` over the task's files, as in Harbor's locks.
    pub fn digest(&self) -> String {
        self.digest_of(|_| true, "")
    }

    pub fn digests(&self) -> Digests {
        Reader::ALL.map(|reader| (reader, self.digest_for(reader, &self.settings_for(reader)))).into()
    }

    pub fn digests_of_format_1(&self) -> Digests {
        let of_reader = |reader| {
            let keys = self.manifest.iter().filter(|(key, _)| Reader::of_key_in_format_1(key) == Some(reader));
            (reader, self.digest_for(reader, &json!(BTreeMap::from_iter(keys))))
        };
        Reader::ALL.map(of_reader).into()
    }

    /// Of all that the grading of one step reads. A task without steps has only the first.
    pub fn digest_of_tests(&self, step: usize) -> String {
        let own = self.steps().nth(step).cloned().unwrap_or_default();
        let folder = Path::new("steps").join(own.get("name").and_then(toml::Value::as_str).unwrap_or_default());
        let is_read = |path: &Path| path.starts_with("tests") || path.starts_with(folder.join("tests"));
        let settings = [&self.manifest, &own].map(|table| keys_for(Reader::Tests, table));
        self.digest_of(is_read, &json!(settings).to_string())
    }

    fn steps(&self) -> impl Iterator<Item = &toml::Table> {
        let steps = self.manifest.get("steps").and_then(toml::Value::as_array);
        steps.into_iter().flatten().filter_map(toml::Value::as_table)
    }

    fn settings_for(&self, reader: Reader) -> serde_json::Value {
        let tables = [&self.manifest].into_iter().chain(self.steps());
        json!(Vec::from_iter(tables.map(|table| keys_for(reader, table))))
    }

    fn digest_for(&self, reader: Reader, settings: &serde_json::Value) -> String {
        let is_read = |path: &Path| path != Path::new(MANIFEST) && Reader::of_file(path) == Some(reader);
        self.digest_of(is_read, &settings.to_string())
    }

    fn digest_of(&self, is_wanted: impl Fn(&Path) -> bool, preface: &str) -> String {
        let mut files = Vec::from_iter(self.files.iter().filter(|(path, _)| is_wanted(path)));
        files.sort_by_key(|(path, _)| path.as_os_str());
        let mut digest = Sha256::new_with_prefix(preface);
        for (path, FileMark { sha256, .. }) in files {
            digest.update(path.as_os_str().as_encoded_bytes());
            digest.update(format!("\0{sha256}\n"));
        }
        format!("sha256:{}", hex::encode(digest.finalize()))
    }

    /// Fails, naming a file, unless the files that `needs` covers are as they were. What is below `writable` may change.
    pub fn check(&self, task: &Task, needs: Needs, writable: &[PathBuf]) -> Result<()> {
        let present = BTreeSet::from_iter(digested_files(&task.dir)?);
        for path in present.iter().chain(self.files.keys().filter(|path| !present.contains(*path))) {
            let file = task.dir.join(path);
            let change = match self.files.get(path) {
                _ if writable.iter().any(|folder| file.starts_with(folder)) => continue,
                _ if !Reader::of_file(path).is_some_and(|reader| reader.is_among(needs)) => continue,
                None => "is new",
                Some(_) if !present.contains(path) => "is gone",
                Some(mark) if mark.stamp == stamp(&file)? || mark.sha256 == sha256_of(&file)? => continue,
                Some(_) => "was edited",
            };
            return Err(Error::input(format!("{} {change}", path.display()))
                .context(format!("the files of the task {} have changed", task.dir.display()))
                .hint(format!(
                    "put them back and resume, or take them with `lhtb-docker amend JOB --replace {}`",
                    task.dir_name
                )));
        }
        Ok(())
    }
}

fn keys_for(reader: Reader, table: &toml::Table) -> BTreeMap<&String, &toml::Value> {
    table.iter().filter(|(key, _)| *key != "steps" && Reader::of_key(key) == Some(reader)).collect()
}

fn stamp(path: &Path) -> Result<Stamp> {
    let metadata = fs_err::metadata(path)?;
    Ok((metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
}

impl Task {
    pub fn fingerprint(&self) -> Result<Fingerprint> {
        Fingerprint::of(&self.dir)
    }
}

fn digested_files(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = [MANIFEST, "instruction.md", "README.md", "trajectory.json"].map(PathBuf::from).to_vec();
    for tree in ["environment", "tests", "solution", "steps"] {
        if dir.join(tree).is_dir() {
            let listed = walk(&dir.join(tree), tree != "environment")?;
            paths.extend(listed.iter().map(|path| Path::new(tree).join(path)));
        }
    }
    let ignored = gitignore(dir);
    paths.retain(|path| dir.join(path).is_file() && !ignored.matched_path_or_any_parents(path, false).is_ignore());
    Ok(paths)
}

fn gitignore(dir: &Path) -> Gitignore {
    let path = dir.join(".gitignore");
    // Like git, go on without a line that is no pattern.
    if path.is_file() { Gitignore::new(path).0 } else { DEFAULT_IGNORES.clone() }
}
