//! Writes a checkpoint's files to a folder of the host, and nothing outside it.

use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use super::changes::Difference;
use super::content::{Content, Part};
use super::manifest::Entry;
use super::masks::Masks;
use super::snapshot::Snapshot;
use crate::error::{Error, Result};

/// Writes each of `differences` under its full path in `folder`, which must be new or empty. Pipes are left out.
pub fn extract(snapshot: &Snapshot, differences: &[Difference], folder: &Path) -> Result<()> {
    if folder.exists() && fs_err::read_dir(folder).map_or(true, |mut entries| entries.next().is_some()) {
        let message = format!("{} is not an empty folder", folder.display());
        return Err(Error::input(message).hint("name a new folder with -o"));
    }
    snapshot.verify()?;
    fs_err::create_dir_all(folder)?;
    let entries = differences.iter().filter_map(|difference| difference.entry);
    let targets = Vec::from_iter(entries.map(|entry| (entry, folder.join(entry.path.relative()))));
    // Every folder is there before the first link is, so no path can lead through one.
    for (entry, target) in &targets {
        fs_err::create_dir_all(if entry.stamp.kind().is_dir() { target } else { target.parent().unwrap_or(folder) })?;
    }
    for (entry, target) in &targets {
        match (&entry.content, &entry.link) {
            (Some(content), _) => write_file(snapshot, entry, content, target)?,
            (None, Some(link)) => fs_err::os::unix::fs::symlink(link.path(), target)?,
            (None, None) => {}
        }
    }
    Ok(())
}

/// It belongs to the user, and has no special bits. Runs of zeros take no space.
fn write_file(snapshot: &Snapshot, entry: &Entry, content: &Content, target: &Path) -> Result<()> {
    let mut file = fs_err::OpenOptions::new().write(true).create_new(true).open(target)?;
    for part in content.parts(&snapshot.store, &Masks::default()) {
        let zeros = match part.map_err(|error| snapshot.unreadable(error))? {
            Part::Hole(length) => length,
            Part::Data(bytes) if bytes.iter().all(|&byte| byte == 0) => bytes.len() as u64,
            Part::Data(bytes) => {
                file.write_all(&bytes)?;
                0
            }
        };
        file.seek(SeekFrom::Current(zeros as i64))?;
    }
    file.set_len(content.size)?;
    file.set_permissions(PermissionsExt::from_mode(entry.stamp.mode & 0o755 | 0o600))?;
    Ok(file.file().set_modified(UNIX_EPOCH + Duration::from_nanos(entry.stamp.mtime))?)
}
