//! Finds the tasks under a path, and loads them all or none.

use std::path::{Path, PathBuf};

use super::Task;
use super::manifest::{MANIFEST, absolute};
use crate::error::{Error, Kind, Result};

/// The task at `path`, or else the tasks in it, sorted and absolute.
///
/// A folder that has a task's other files counts as one, so that a lost `task.toml` cannot shrink a dataset unnoticed.
pub fn discover(path: &Path) -> Result<Vec<PathBuf>> {
    let path = absolute(path)?;
    if path.join(MANIFEST).exists() {
        return Ok(vec![path]);
    }
    let children = fs_err::read_dir(&path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut dirs: Vec<PathBuf> = children.map_err(|error| {
        Error::from(error).with_kind(Kind::Input).hint("give the folder of a task, or a folder of such folders")
    })?;
    dirs.retain(|dir| [MANIFEST, "instruction.md", "tests/test.sh"].iter().any(|file| dir.join(file).exists()));
    dirs.sort();
    if dirs.is_empty() {
        return Err(Error::input(format!("{} holds no task", path.display()))
            .hint("give a folder with a task.toml, or a folder of such folders"));
    }
    Ok(dirs)
}

/// Collects the tasks, or fails with every invalid one.
pub fn load_all(outcomes: impl IntoIterator<Item = Result<Task>>) -> Result<Vec<Task>> {
    let mut tasks = Vec::new();
    let mut errors = Vec::new();
    for outcome in outcomes {
        match outcome {
            Ok(task) => tasks.push(task),
            Err(error) => errors.push(error),
        }
    }
    refuse_all(errors, "are not valid")?;
    Ok(tasks)
}

/// Fails with all of `errors`, if there are any. Each is one task's, and `summary` says what holds for those tasks.
pub fn refuse_all(mut errors: Vec<Error>, summary: &str) -> Result<()> {
    if errors.len() <= 1 {
        return errors.pop().map_or(Ok(()), |error| Err(error.with_kind(Kind::Input)));
    }
    let mut all = Error::input(format!("{} tasks {summary}", errors.len()));
    let have_one_hint = errors.iter().all(|error| error.hint == errors[0].hint);
    let common_hint = if have_one_hint { errors[0].hint.clone() } else { None };
    for error in errors {
        all.causes.push(match &error.hint {
            Some(hint) if !have_one_hint => format!("{error} ({hint})"),
            _ => error.to_string(),
        });
    }
    Err(all.hint(common_hint.unwrap_or_else(|| "mend them, or leave them out with -x".to_owned())))
}
