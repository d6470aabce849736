//! Tar streams into and out of containers. Neither direction is held in memory.

use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use futures::{StreamExt, TryStreamExt};
use tar::{EntryType, Header};
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use super::{Engine, classify};
use crate::error::{Error, Result};

const CHUNK_BYTES: usize = 256 << 10;

/// Writes a tar whose entries belong to root and can be read by anyone, whatever the host's owners and umask.
pub struct Archive(pub(super) tar::Builder<Box<dyn Write + Send>>);

impl Archive {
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
            header.set_mtime(std::os::unix::fs::MetadataExt::mtime(&metadata).max(0).unsigned_abs());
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
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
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
    let filling = tokio::task::spawn_blocking(move || {
        let mut archive = Archive(tar::Builder::new(Box::new(writer)));
        fill(&mut archive)?;
        Ok(archive.0.into_inner()?.flush()?)
    });
    (ReaderStream::with_capacity(reader, CHUNK_BYTES), filling)
}

impl Engine {
    /// Unpacks what `fill` writes into `directory`, which must exist. The container need not run.
    pub async fn upload(
        &self,
        container: &str,
        directory: &str,
        fill: impl FnOnce(&mut Archive) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (body, filling) = streamed(fill);
        let options = UploadToContainerOptions { path: directory.to_owned(), ..Default::default() };
        let docker = self.patient();
        docker.upload_to_container(container, Some(options), bollard::body_try_stream(body)).await.map_err(classify)?;
        filling.await?
    }

    /// Hands `read` a tar of `path`, whose entries start with the path's last part. A missing path is `NotFound`.
    pub async fn download<T: Send + 'static>(
        &self,
        container: &str,
        path: &str,
        read: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let options = DownloadFromContainerOptions { path: path.to_owned() };
        let mut chunks = self.patient().download_from_container(container, Some(options)).boxed();
        let first = chunks.next().await.ok_or_else(|| Error::failed(format!("the engine sent nothing for {path}")))?;
        let chunks = futures::stream::iter([Ok(first.map_err(classify)?)]).chain(chunks.map_err(io::Error::other));
        let mut reader = SyncIoBridge::new(StreamReader::new(chunks));
        tokio::task::spawn_blocking(move || read(&mut reader)).await?
    }
}
