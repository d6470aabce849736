//! A trial's `checkpoints` folder as a whole: where things are in it, and sharing or removing it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::store::Store;
use crate::error::{Error, Result};
use crate::record::TrialDir;

/// False for one that the record lists and `clean` has removed.
pub fn is_stored(dir: &TrialDir, name: &str) -> bool {
    header_path(dir, name).is_ok_and(|path| path.is_file())
}

/// Whether `test` holds for any chunk of the trial's checkpoints and rounds.
pub fn any_chunk(dir: &TrialDir, test: impl Fn(&[u8]) -> bool) -> Result<bool> {
    let store = open_store(dir)?;
    for id in store.ids() {
        if test(&store.read(id)?) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Gives another trial these checkpoints, each under the second name. Hard links keep that from taking space.
pub fn share(from: &TrialDir, to: &TrialDir, names: &[(&str, &str)]) -> Result<()> {
    fs_err::create_dir_all(content_folder(to))?;
    for pack in open_store(from)?.packs() {
        let target = content_folder(to).join(pack.file_name().unwrap_or_default());
        if !target.exists() {
            fs_err::hard_link(pack, &target).or_else(|_| copy_whole(pack, &target))?;
        }
    }
    for (name, new_name) in names {
        // One that is gone is reported by whatever needs it.
        if is_stored(from, name) {
            fs_err::copy(header_path(from, name)?, header_path(to, new_name)?)?;
        }
    }
    Ok(())
}

/// A copy that was cut short must not pass for the pack.
fn copy_whole(pack: &Path, target: &Path) -> std::io::Result<()> {
    let unfinished = target.with_extension("copy");
    fs_err::copy(pack, &unfinished)?;
    fs_err::rename(unfinished, target)
}

/// Removes a `checkpoints` folder, unless `is_dry_run`. Returns the bytes that no other job shares.
pub fn remove_all(folder: &Path, is_dry_run: bool) -> Result<u64> {
    let mut freed = 0;
    for entry in walkdir::WalkDir::new(folder).follow_root_links(false) {
        let metadata = entry?.metadata()?;
        freed += if metadata.is_file() && metadata.nlink() == 1 { metadata.len() } else { 0 };
    }
    if !is_dry_run {
        fs_err::remove_dir_all(folder)?;
    }
    Ok(freed)
}

pub(super) fn open_store(dir: &TrialDir) -> Result<Store> {
    Store::open(content_folder(dir))
}

fn content_folder(dir: &TrialDir) -> PathBuf {
    dir.checkpoints().join("content")
}

pub(super) fn header_path(dir: &TrialDir, name: &str) -> Result<PathBuf> {
    if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(Error::input(format!("{} lists a checkpoint named {name:?}", dir.0.display())));
    }
    Ok(dir.checkpoints().join(format!("{name}.json")))
}
