//! Whether a disk has room left.

use std::path::Path;

use crate::error::{Error, Kind, Result};

/// The folder need not exist yet.
pub fn free_disk_mb(folder: &Path) -> Option<u64> {
    let usage = folder.ancestors().find_map(|path| rustix::fs::statvfs(path).ok())?;
    Some(usage.f_bavail.saturating_mul(usage.f_frsize) >> 20)
}

pub fn check_disk(folders: &[&Path], min_free_mb: u64) -> Result<()> {
    folders.iter().try_for_each(|folder| require_room(folder.display(), free_disk_mb(folder), min_free_mb))
}

/// A disk that cannot be measured passes.
pub fn require_room(of: impl std::fmt::Display, free_mb: Option<u64>, min_free_mb: u64) -> Result<()> {
    let Some(free_mb) = free_mb.filter(|free_mb| *free_mb < min_free_mb) else { return Ok(()) };
    let message = format!("the disk of {of} has {free_mb} MiB free, less than {min_free_mb}");
    Err(Error::new(Kind::DiskFull, message).hint("free some space, or lower LHTB_MIN_FREE_DISK_MB"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_measured_even_if_the_folder_is_not_made_yet() {
        let folder = std::env::temp_dir().join("not/made/yet");
        assert!(check_disk(&[&folder], 0).is_ok());
        assert_eq!(check_disk(&[&folder], u64::MAX).unwrap_err().kind, Kind::DiskFull);
    }
}
