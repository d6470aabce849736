//! Writes a tar as a stream, entry by entry.

use std::collections::HashMap;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tar::{EntryType, Header};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use crate::config::Redactor;
use crate::error::Result;

pub(super) const CHUNK_BYTES: usize = 256 << 10;

/// Writes a tar whose entries belong to root and can be read by anyone, whatever the host's owners and umask.
pub struct Archive(pub(super) tar::Builder<Box<dyn Write + Send>>);

/// All that a tar can say of an entry besides its name and content.
pub struct Attributes {
    pub kind: EntryType,
    pub mode: u32,
    pub uid: u64,
    pub gid: u64,
    /// Since 1970.
    pub mtime: Duration,
    pub xattrs: Vec<(String, Vec<u8>)>,
}

impl Archive {
    /// Has `fill` write a whole tar to `writer`.
    pub fn write(writer: impl Write + Send + 'static, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut archive = Self(tar::Builder::new(Box::new(writer)));
        fill(&mut archive)?;
        Ok(archive.0.into_inner()?.flush()?)
    }

    pub fn directory(&mut self, name: impl AsRef<Path>, mode: u32) -> Result<()> {
        Ok(self.0.append_data(&mut header(EntryType::Directory, mode, 0), name, io::empty())?)
    }

    pub fn file(&mut self, name: impl AsRef<Path>, mode: u32, content: &[u8]) -> Result<()> {
        Ok(self.0.append_data(&mut header(EntryType::Regular, mode, content.len() as u64), name, content)?)
    }

    pub fn symlink(&mut self, name: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
        Ok(self.0.append_link(&mut header(EntryType::Symlink, 0o777, 0), name, target)?)
    }

    /// Adds the one entry at `source`. A link is not followed, and a special file is left out.
    pub fn entry(&mut self, name: impl AsRef<Path>, source: &Path) -> Result<()> {
        let metadata = fs_err::symlink_metadata(source)?;
        if metadata.is_dir() {
            self.directory(name, 0o755)
        } else if metadata.is_symlink() {
            self.symlink(name, fs_err::read_link(source)?)
        } else if metadata.is_file() {
            let mode = if metadata.permissions().mode() & 0o111 == 0 { 0o644 } else { 0o755 };
            let mut header = header(EntryType::Regular, mode, metadata.len());
            header.set_mtime(metadata.mtime().max(0).unsigned_abs());
            Ok(self.0.append_data(&mut header, name, fs_err::File::open(source)?.take(metadata.len()))?)
        } else {
            Ok(())
        }
    }

    /// Adds everything below `source`, under `name`.
    pub fn tree(&mut self, name: impl AsRef<Path>, source: &Path) -> Result<()> {
        for entry in walkdir::WalkDir::new(source).min_depth(1).sort_by_file_name() {
            let entry = entry?;
            self.entry(name.as_ref().join(entry.path().strip_prefix(source)?), entry.path())?;
        }
        Ok(())
    }

    /// Adds `source` and all below it as `name`, with the modes, times and hard links that they have on the host.
    /// `redactor` must keep the length of what it replaces.
    pub fn exact_copy(&mut self, name: &Path, source: &Path, redactor: &Redactor) -> Result<()> {
        let mut first_names = HashMap::<u64, PathBuf>::new();
        // The caller makes the folder at the top, and gives it its mode.
        for entry in walkdir::WalkDir::new(source).min_depth(source.is_dir().into()).sort_by_file_name() {
            let entry = entry?;
            let name: PathBuf = name.join(redactor.path(entry.path().strip_prefix(source)?)).components().collect();
            let metadata = entry.metadata()?;
            let header = |kind, size| {
                let mut header = header(kind, metadata.mode() & 0o777, size);
                header.set_mtime(metadata.mtime().max(0).unsigned_abs());
                header
            };
            if metadata.is_dir() {
                self.0.append_data(&mut header(EntryType::Directory, 0), name, io::empty())?;
            } else if metadata.is_symlink() {
                self.0.append_link(
                    &mut header(EntryType::Symlink, 0),
                    name,
                    redactor.path(&fs_err::read_link(entry.path())?),
                )?;
            } else if let Some(first) = first_names.get(&metadata.ino()) {
                self.0.append_link(&mut header(EntryType::Link, 0), name, first)?;
            } else {
                let content = redactor.reader(fs_err::File::open(entry.path())?.take(metadata.len()));
                self.0.append_data(&mut header(EntryType::Regular, metadata.len()), &name, content)?;
                if metadata.nlink() > 1 {
                    first_names.insert(metadata.ino(), name);
                }
            }
        }
        Ok(())
    }

    /// Adds an entry with exactly these attributes. `link` is the target of a link of either kind.
    pub fn exact_entry(
        &mut self,
        name: &Path,
        attributes: &Attributes,
        link: Option<&Path>,
        size: u64,
        content: impl Read,
    ) -> Result<()> {
        let Attributes { kind, mode, uid, gid, mtime, xattrs } = attributes;
        let time = format!("{}.{:09}", mtime.as_secs(), mtime.subsec_nanos());
        let mut records = vec![("path".to_owned(), name.as_os_str().as_bytes()), ("mtime".to_owned(), time.as_bytes())];
        if let Some(target) = link {
            records.push(("linkpath".to_owned(), target.as_os_str().as_bytes()));
        }
        records.extend(xattrs.iter().map(|(name, value)| (format!("SCHILY.xattr.{name}"), &value[..])));
        self.0.append_pax_extensions(records.iter().map(|(key, value)| (key.as_str(), *value)))?;

        let mut header = header(*kind, *mode, size);
        header.set_uid(*uid);
        header.set_gid(*gid);
        header.set_device_major(0)?;
        header.set_device_minor(0)?;
        Ok(self.0.append_data(&mut header, "named-above", content)?)
    }

    /// Adds the entries of another tar as they are.
    pub fn splice(&mut self, tar: impl Read) -> Result<()> {
        Ok(copy_entries(tar, &mut self.0)?)
    }
}

pub fn copy_entries(from: impl Read, to: &mut tar::Builder<impl Write>) -> io::Result<()> {
    for entry in tar::Archive::new(from).entries()?.raw(true) {
        let entry = entry?;
        to.append(&entry.header().clone(), entry)?;
    }
    Ok(())
}

pub(super) fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(chrono::Utc::now().timestamp().unsigned_abs());
    header
}

/// The request body that `fill` writes on another thread, and that thread's outcome.
pub(super) fn streamed(
    fill: impl FnOnce(&mut Archive) -> Result<()> + Send + 'static,
) -> (ReaderStream<tokio::io::DuplexStream>, tokio::task::JoinHandle<Result<()>>) {
    let (writer, reader) = tokio::io::duplex(CHUNK_BYTES);
    let writer = BufWriter::with_capacity(CHUNK_BYTES, SyncIoBridge::new(writer));
    let filling = tokio::task::spawn_blocking(move || Archive::write(writer, fill));
    (ReaderStream::with_capacity(reader, CHUNK_BYTES), filling)
}
