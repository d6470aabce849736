//! Lists a task's files.

use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use crate::error::{Context, Result};

const IGNORE_FILE: &str = ".harborignore";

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
