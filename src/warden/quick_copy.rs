//! Carries a few plain files in or out, which is much quicker than the engine's copying.
//!
//! Anything else fails here and is left to the engine: links, special files, much data, and mounts, some of which the
//! engine sees differently.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use crate::files;
use crate::protocol::{Blob, Item, QUICK_COPY_BYTES};
use crate::survey::Mounts;

/// What an item counts for, besides its name and its content.
const ITEM_BYTES: usize = 512;

pub fn put(quick_copy: &[Item]) -> io::Result<()> {
    let mounts = Mounts::read()?;
    let path_of = |item: &Item| Path::new("/").join(OsStr::from_bytes(&item.path.0));
    for item in quick_copy {
        let path = path_of(item);
        refuse_mounts(&path, &mounts)?;
        match &item.content {
            Some(content) => files::create(&path)?.write_all(&content.0)?,
            None => files::directory(&path, item.mode as u32)?,
        }
    }
    // Afterwards, because writing into a folder changes its time.
    for item in quick_copy {
        let file = files::open_without_following(&path_of(item))?;
        fchown(&file, Some(0), Some(0))?;
        file.set_permissions(Permissions::from_mode(item.mode as u32))?;
        file.set_modified(UNIX_EPOCH + Duration::from_secs(item.mtime))?;
    }
    Ok(())
}

pub fn pack(folder: &Path) -> io::Result<Vec<Item>> {
    let mounts = Mounts::read()?;
    let mut quick_copy = Vec::new();
    let mut bytes_left = QUICK_COPY_BYTES;
    let top = folder.file_name().filter(|_| folder.is_dir()).ok_or_else(not_plain)?;
    let mut waiting = vec![(folder.to_owned(), PathBuf::from(top))];
    while let Some((path, name)) = waiting.pop() {
        refuse_mounts(&path, &mounts)?;
        let (item, is_folder) = read_item(&path, &name, bytes_left)?;
        let bytes = ITEM_BYTES + item.path.0.len() + item.content.as_ref().map_or(0, |content| content.0.len());
        bytes_left = bytes_left.checked_sub(bytes).ok_or_else(not_plain)?;
        quick_copy.push(item);
        if is_folder {
            for entry in fs::read_dir(&path)?.take(bytes_left / ITEM_BYTES + 1) {
                let entry = entry?;
                waiting.push((entry.path(), name.join(entry.file_name())));
            }
        }
    }
    Ok(quick_copy)
}

/// Also says whether it is a folder.
fn read_item(path: &Path, name: &Path, most_bytes: usize) -> io::Result<(Item, bool)> {
    // Looked at first, because merely opening a device can do something.
    let metadata = fs::symlink_metadata(path)?;
    let content = match metadata.is_dir() {
        true => None,
        false if metadata.is_file() && metadata.nlink() == 1 => {
            let mut content = Vec::new();
            File::take(files::open_without_following(path)?, most_bytes as u64).read_to_end(&mut content)?;
            Some(Blob(content))
        }
        false => return Err(not_plain()),
    };
    let mode = u64::from(metadata.mode() & 0o7777);
    let mtime = metadata.mtime().max(0).unsigned_abs();
    Ok((Item { path: Blob(name.as_os_str().as_bytes().to_vec()), mode, mtime, content }, metadata.is_dir()))
}

/// Also refuses a path whose folder is missing or is reached through a link.
fn refuse_mounts(path: &Path, mounts: &Mounts) -> io::Result<()> {
    let parent = path.parent().ok_or_else(not_plain)?;
    let is_mounted = mounts.points.iter().any(|point| path.starts_with(point));
    if is_mounted || parent.canonicalize()? != parent { Err(not_plain()) } else { Ok(()) }
}

fn not_plain() -> io::Error {
    io::Error::other("it is not a few plain files")
}
