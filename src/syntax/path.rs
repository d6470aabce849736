//! Reads a path by its spelling alone.

use std::path::{Component, Path, PathBuf};

/// Its last component, or nothing.
pub fn folder_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Without its `.` components. `None` if it is absolute or has a `..`.
pub fn plain_relative(path: &Path) -> Option<PathBuf> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    let is_inside = parts.clone().all(|part| matches!(part, Component::Normal(_)));
    is_inside.then(|| parts.collect())
}
