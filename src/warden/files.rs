//! Housekeeping that follows no link which the agent may have planted.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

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
    const NO_FOLLOW: i32 = if cfg!(target_arch = "x86_64") { 0o400_000 } else { 0o100_000 };
    // Something else may have taken the file's place, and opening a pipe would wait.
    const NO_WAIT: i32 = 0o4000;
    File::options().read(true).custom_flags(NO_FOLLOW | NO_WAIT).open(path)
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
