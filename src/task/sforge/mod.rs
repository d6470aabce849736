//! Reads a task in SForge's format, and gives the files of the task folder that stands for it.

mod files;
mod names;
mod spec;

use std::path::{Path, PathBuf};

pub use spec::Spec;

use crate::error::{Error, Result};

/// The tasks' JSON files at `path`, sorted. `None` if it is in another format.
pub fn discover(path: &Path) -> Result<Option<Vec<PathBuf>>> {
    let is_task = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "json") && path.is_file();
    let path = path.to_owned();
    if is_task(&path) {
        return Ok(Some(vec![path]));
    }
    if !path.join(spec::BENCHMARK).is_file() {
        return Ok(None);
    }
    let mut files = fs_err::read_dir(&path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(is_task);
    files.sort();
    if files.is_empty() {
        return Err(Error::input(format!("{} has a {}, and no task's JSON file", path.display(), spec::BENCHMARK)));
    }
    Ok(Some(files))
}
