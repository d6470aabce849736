//! Lists and hashes a task's files.

use std::io::Read;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use sha2::{Digest, Sha256};

use super::Task;
use crate::error::{Context, Result};

const IGNORE_FILE: &str = ".harborignore";
const DEFAULT_IGNORES: [&str; 6] = ["__pycache__/", "*.pyc", ".DS_Store", "*.swp", "*.swo", "*~"];

/// What to upload from a `tests/` or `solution/` tree: files, links and folders, relative to `dir`, parents first.
///
/// `.harborignore` files count at any depth, and are left out themselves. Links are not followed.
pub fn files(dir: &Path) -> Result<Vec<PathBuf>> {
    walk(dir, true)
}

pub(super) fn walk(dir: &Path, honour_ignores: bool) -> Result<Vec<PathBuf>> {
    let mut walk = WalkBuilder::new(dir);
    walk.standard_filters(false).sort_by_file_name(Ord::cmp);
    if honour_ignores {
        walk.add_custom_ignore_filename(IGNORE_FILE).filter_entry(|entry| entry.file_name() != IGNORE_FILE);
    }
    let mut paths = Vec::new();
    for entry in walk.build() {
        let entry = entry.context(|| format!("cannot list {}", dir.display()))?;
        if entry.depth() > 0 {
            paths.push(entry.path().strip_prefix(dir)?.to_owned());
        }
    }
    Ok(paths)
}

impl Task {
    /// `sha256:…` over the task's files, as in Harbor's locks.
    pub fn digest(&self) -> Result<String> {
        let mut paths = ["task.toml", "instruction.md", "README.md", "trajectory.json"].map(PathBuf::from).to_vec();
        for tree in ["environment", "tests", "solution", "steps"] {
            if self.dir.join(tree).is_dir() {
                let listed = walk(&self.dir.join(tree), tree != "environment")?;
                paths.extend(listed.iter().map(|path| Path::new(tree).join(path)));
            }
        }
        let ignored = self.gitignore()?;
        paths.retain(|path| {
            self.dir.join(path).is_file() && !ignored.matched_path_or_any_parents(path, false).is_ignore()
        });
        paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        let mut digest = Sha256::new();
        for path in paths {
            digest.update(path.as_os_str().as_encoded_bytes());
            digest.update(format!("\0{}\n", hash_file(&self.dir.join(&path))?));
        }
        Ok(format!("sha256:{}", hex::encode(digest.finalize())))
    }

    fn gitignore(&self) -> Result<Gitignore> {
        let path = self.dir.join(".gitignore");
        if path.is_file() {
            // Like git, go on without a line that is no pattern.
            return Ok(Gitignore::new(path).0);
        }
        let mut builder = GitignoreBuilder::new(&self.dir);
        for pattern in DEFAULT_IGNORES {
            builder.add_line(None, pattern)?;
        }
        Ok(builder.build()?)
    }
}

fn hash_file(path: &Path) -> Result<String> {
    let mut file = fs_err::File::open(path)?;
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hash.finalize())),
            length => hash.update(&buffer[..length]),
        }
    }
}
