//! Housekeeping that follows no link which the agent may have planted.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use crate::protocol::Blob;

const NO_FOLLOW: i32 = if cfg!(target_arch = "x86_64") { 0o400_000 } else { 0o100_000 };
/// Something else may have taken a file's place, and opening a pipe would wait.
const NO_WAIT: i32 = 0o4000;

pub fn path_of(blob: &Blob) -> &Path {
    Path::new(OsStr::from_bytes(&blob.0))
}

/// Whether a folder above the path is a link.
pub fn leads_elsewhere(path: &Path) -> io::Result<bool> {
    let Some(parent) = path.parent() else { return Ok(false) };
    Ok(parent.canonicalize()? != parent)
}

pub fn remove(path: &Path) -> io::Result<()> {
    let outcome = match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        _ => fs::remove_file(path),
    };
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::ResourceBusy && fs::read_dir(path)?.next().is_none() => Ok(()),
        other => other,
    }
}

pub fn directory(path: &Path, mode: u32) -> io::Result<()> {
    if !fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir()) {
        remove(path)?;
        fs::create_dir_all(path)?;
    }
    fs::set_permissions(path, Permissions::from_mode(mode))
}

pub fn open_up(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(fs::metadata(path)?.permissions().mode() | 0o777))
}

pub fn create(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    remove(path)?;
    let file = File::options().append(true).create_new(true).open(path)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    Ok(file)
}

/// For reading.
pub fn open_without_following(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(NO_FOLLOW | NO_WAIT).open(path)
}

/// Empties a file and opens it for writing. It keeps its inode.
pub fn overwrite(path: &Path) -> io::Result<File> {
    File::options().write(true).truncate(true).custom_flags(NO_FOLLOW | NO_WAIT).open(path)
}

/// `None` for anything but a regular file of at most that size.
pub fn read_small(path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
    let metadata = fs::symlink_metadata(path).ok()?;
    if !metadata.is_file() || metadata.len() > max_bytes {
        return None;
    }
    let mut content = Vec::new();
    open_without_following(path).ok()?.take(max_bytes).read_to_end(&mut content).ok()?;
    Some(content)
}

pub fn substitute(path: &Path, from: &[u8], to: &[u8]) -> io::Result<()> {
    const MAX_BYTES: u64 = 32 << 20;
    let Some(mut content) = read_small(path, MAX_BYTES) else { return Ok(()) };
    let starts = Vec::from_iter((0..content.len()).filter(|&start| content[start..].starts_with(from)));
    for &start in &starts {
        content[start..][..to.len()].copy_from_slice(to);
    }
    if starts.is_empty() { Ok(()) } else { io::Write::write_all(&mut overwrite(path)?, &content) }
}

pub fn link_to_warden(link: &Path) -> io::Result<()> {
    let this = std::env::current_exe()?;
    // A new link would pass for the agent's work, which the tests load whenever a warden starts them.
    if fs::read_link(link).is_ok_and(|target| target == this) {
        return Ok(());
    }
    fs::create_dir_all(link.parent().unwrap_or(link))?;
    remove(link)?;
    std::os::unix::fs::symlink(this, link)
}

pub fn make_executable(path: &Path) -> io::Result<()> {
    match fs::metadata(path)?.permissions().mode() {
        mode if mode & 0o111 == 0o111 => Ok(()),
        mode => fs::set_permissions(path, Permissions::from_mode(mode | 0o111)),
    }
}

pub fn is_bare(path: &Path, except: &str) -> bool {
    let is_excepted = |entry: io::Result<fs::DirEntry>| entry.is_ok_and(|it| it.file_name() == except);
    !path.is_symlink() && fs::read_dir(path).is_ok_and(|mut entries| entries.all(is_excepted))
}
