//! Copies a stranger's task as plain files and folders, within limits.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::error::{Error, Result};

/// Of one task, packed or unpacked.
pub const MAX_BYTES: u64 = 10 << 30;
const MAX_FILES: u64 = 200_000;
const MAX_POINTER_BYTES: u64 = 1024;

/// How much an archive or a folder may hold.
pub struct Allowance {
    most_bytes: u64,
    most_files: u64,
    bytes: u64,
    files: u64,
}

impl Allowance {
    pub fn new(most_bytes: u64, most_files: u64) -> Self {
        Self { most_bytes, most_files, bytes: 0, files: 0 }
    }

    pub(super) fn of_task() -> Self {
        Self::new(MAX_BYTES, MAX_FILES)
    }

    /// For one more file or folder.
    pub(super) fn take(&mut self, bytes: u64) -> Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        self.files += 1;
        if self.bytes > self.most_bytes || self.files > self.most_files {
            let limit = format!("{} GiB or {} files", self.most_bytes >> 30, self.most_files);
            return Err(Error::input(format!("it passes the limit of {limit}")));
        }
        Ok(())
    }
}

/// A link becomes a copy of its target, which must be inside `from`.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let root = fs_err::canonicalize(from)?;
    let mut allowance = Allowance::of_task();
    let walk = walkdir::WalkDir::new(&root).follow_links(true).into_iter();
    for entry in walk.filter_entry(|entry| entry.path() != root.join(".git")) {
        let entry = entry.map_err(|error| match error.path().filter(|path| path.is_symlink()) {
            Some(link) => leads_out(link.strip_prefix(&root).unwrap_or(link)),
            None => error.into(),
        })?;
        let place = entry.path().strip_prefix(&root)?;
        if entry.path_is_symlink() && !stays_inside(entry.path(), &root) {
            return Err(leads_out(place));
        }
        let metadata = entry.metadata()?;
        allowance.take(metadata.len())?;
        if metadata.is_dir() {
            fs_err::create_dir_all(to.join(place))?;
            continue;
        }
        if !metadata.is_file() {
            return Err(Error::input(format!("{place:?} is no file, folder or link")));
        }
        if metadata.len() < MAX_POINTER_BYTES && is_lfs_pointer(&fs_err::read(entry.path())?) {
            return Err(Error::input(format!("{place:?} is a Git LFS pointer, and not the file itself"))
                .hint("for a task from a repository, install git-lfs; any other has to be published again"));
        }
        fs_err::copy(entry.path(), to.join(place))?;
        let is_program = metadata.permissions().mode() & 0o111 != 0;
        fs_err::set_permissions(to.join(place), PermissionsExt::from_mode(if is_program { 0o755 } else { 0o644 }))?;
    }
    Ok(())
}

fn stays_inside(link: &Path, root: &Path) -> bool {
    let is_inside = |target: std::path::PathBuf| target.starts_with(root) && !target.starts_with(root.join(".git"));
    fs_err::read_link(link).is_ok_and(|target| target.is_relative()) && fs_err::canonicalize(link).is_ok_and(is_inside)
}

fn leads_out(link: &Path) -> Error {
    Error::input(format!("the link {link:?} leads out of its folder, to nothing or in a circle"))
}

fn is_lfs_pointer(content: &[u8]) -> bool {
    let text = String::from_utf8_lossy(content);
    text.starts_with("version https://git-lfs.") && text.contains("\noid sha256:") && text.contains("\nsize ")
}
