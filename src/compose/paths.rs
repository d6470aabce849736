//! Where a path in a Compose file leads.

use std::path::{Component, Path, PathBuf};

/// Resolves `.` and `..` by their spelling alone, as Compose does.
pub fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(cleaned.pop()),
            part => cleaned.push(part),
        }
    }
    cleaned
}

/// Follows the links in as much of the path as exists. A link to nothing could lead anywhere, so it gives the root.
pub fn real(path: &Path) -> PathBuf {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok());
    let Some(existing) = existing else { return path.to_owned() };
    match (existing.canonicalize(), path.strip_prefix(existing)) {
        (Ok(resolved), Ok(rest)) => clean(&resolved.join(rest)),
        _ => "/".into(),
    }
}

pub fn is_within(path: &Path, dir: &Path) -> bool {
    real(path).starts_with(real(dir))
}
