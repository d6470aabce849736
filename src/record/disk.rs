//! Reads and writes the files that a resume depends on.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::while_others_run;
use crate::error::{Context, Result};

/// `None` when the file does not exist.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs_err::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => serde_json::from_slice(&bytes?).map(Some).context(|| format!("cannot read {}", path.display())),
    }
}

/// A reader sees the old content or the new, also after a power cut.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, value, true).context(|| format!("cannot write {}", path.display()))
}

/// A power cut may leave the file empty.
pub fn write_json_unsynced(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, value, false).context(|| format!("cannot write {}", path.display()))
}

/// A crash may leave the start of `bytes` without their end.
pub fn append(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = fs_err::OpenOptions::new().append(true).create(true).open(path)?;
    file.write_all(bytes)?;
    sync(file.file()).context(|| format!("cannot write {}", path.display()))
}

pub fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs_err::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// Whether a relative path is made of names alone, with no root and no `..`.
pub(super) fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}

/// Whether it names an entry of a folder, and nothing deeper or higher.
pub(super) fn is_one_name(name: &str) -> bool {
    Path::new(name).file_name().is_some_and(|last| last == name)
}

/// Copies each place below `from` that `is_wanted`, and enters every folder. Links are copied as links.
pub fn copy_tree(from: &Path, to: &Path, is_wanted: &dyn Fn(&Path) -> bool) -> Result<()> {
    for entry in walkdir::WalkDir::new(from) {
        let entry = entry?;
        let place = entry.path().strip_prefix(from)?;
        let target = to.join(place);
        if entry.depth() == 0 || (entry.file_type().is_dir() && is_wanted(place)) {
            fs_err::create_dir_all(target)?;
        } else if entry.file_type().is_symlink() && is_wanted(place) {
            fs_err::os::unix::fs::symlink(fs_err::read_link(entry.path())?, target)?;
        } else if entry.file_type().is_file() && is_wanted(place) {
            fs_err::copy(entry.path(), target)?;
        }
    }
    Ok(())
}

fn replace(path: &Path, value: &impl Serialize, is_durable: bool) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder)?;
    let mut writer = BufWriter::new(file.as_file());
    serde_json::to_writer_pretty(&mut writer, value)?;
    writer.write_all(b"\n")?;
    writer.flush()?;
    drop(writer);
    if is_durable {
        sync(file.as_file())?;
    }
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

/// For a file whose end may be lost in a power cut.
pub(super) fn write_unsynced(file: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    #[cfg(test)]
    if simulated::IS_FULL.get() {
        file.write_all(&bytes[..bytes.len() / 2])?;
        return Err(ErrorKind::StorageFull.into());
    }
    file.write_all(bytes)
}

pub fn sync(file: &File) -> io::Result<()> {
    #[cfg(test)]
    if let Some(outcome) = simulated::SYNC.with_borrow(|sync| sync.as_ref().map(|sync| sync(file))) {
        return outcome;
    }
    while_others_run(|| file.sync_data())
}

#[cfg(test)]
pub mod simulated {
    type Sync = Box<dyn Fn(&std::fs::File) -> std::io::Result<()>>;

    thread_local! {
        /// Takes the place of each sync on this thread, where it can tear what was written, fail or crash.
        pub static SYNC: std::cell::RefCell<Option<Sync>> = const { std::cell::RefCell::new(None) };
        /// Tears each unsynced write on this thread.
        pub static IS_FULL: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
    }
}
