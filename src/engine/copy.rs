//! Copies tar streams into and out of containers. Neither direction is held in memory.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use bollard::errors::Error as ApiError;
use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use futures::{StreamExt, TryStreamExt};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::archive::{CHUNK_BYTES, streamed};
use super::{Archive, Engine, classify, repeat};
use crate::error::{Error, Kind, Result};

impl Engine {
    /// Unpacks what `fill` writes into `directory`, which must exist. The container need not run.
    pub async fn upload(
        &self,
        container: &str,
        directory: &str,
        fill: impl Fn(&mut Archive) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let fill = Arc::new(fill);
        let docker = self.patient();
        repeat(|| async {
            let fill = fill.clone();
            let (body, filling) = streamed(move |archive| fill(archive));
            let options = UploadToContainerOptions { path: directory.to_owned(), ..Default::default() };
            let upload = docker.upload_to_container(container, Some(options), bollard::body_try_stream(body));
            upload.await.map_err(classify_copy)?;
            filling.await?
        })
        .await
    }

    /// Hands `read` a tar of `path`, whose entries start with the path's last part. A missing path is `NotFound`.
    /// If the stream ends before the archive does, `read` is called again with a new one.
    pub async fn download<T: Send + 'static>(
        &self,
        container: &str,
        path: &str,
        read: impl Fn(&mut dyn Read) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let read = Arc::new(read);
        repeat(|| async {
            let options = DownloadFromContainerOptions { path: path.to_owned() };
            let mut chunks = self.patient().download_from_container(container, Some(options)).boxed();
            let first = chunks.next().await.transpose().map_err(classify_copy)?;
            let chunks = futures::stream::iter(first.map(Ok)).chain(chunks.map_err(io::Error::other));
            let stream = BufReader::with_capacity(CHUNK_BYTES, SyncIoBridge::new(StreamReader::new(chunks)));
            let read = read.clone();
            let path = path.to_owned();
            let reading = tokio::task::spawn_blocking(move || {
                let mut tar = WholeTar { stream, is_cut: false };
                let outcome = read(&mut tar);
                if tar.is_cut { Err(Error::failed(format!("the download of {path} was cut short"))) } else { outcome }
            });
            reading.await?
        })
        .await
    }
}

/// The engine answers 404 for a missing container as for a missing path, and 500 for some paths that lead nowhere.
fn classify_copy(error: ApiError) -> Error {
    let error = classify(error);
    let says = |words: &str| error.message.contains(words);
    let kind = match error.kind {
        Kind::NotFound if says("No such container") => Kind::Failed,
        Kind::Failed if says("not a directory") || says("too many links") => Kind::NotFound,
        kind => kind,
    };
    error.with_kind(kind)
}

/// A tar's reader stops at its closing block, so one that meets the end of the stream has not got all of it.
struct WholeTar<R> {
    stream: R,
    is_cut: bool,
}

impl<R: Read> Read for WholeTar<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let outcome = match self.stream.read(buffer) {
            Ok(0) if !buffer.is_empty() => Err(io::ErrorKind::UnexpectedEof.into()),
            outcome => outcome,
        };
        self.is_cut |= outcome.is_err();
        outcome
    }
}

#[cfg(test)]
mod tests {
    use tar::EntryType;

    use super::*;
    use crate::engine::archive::header;

    #[test]
    fn a_tar_that_is_cut_anywhere_before_its_closing_block_is_not_whole() {
        let mut builder = tar::Builder::new(Vec::new());
        for (name, size) in [("zeros", 1024), ("odd", 5)] {
            builder.append_data(&mut header(EntryType::Regular, 0o644, size), name, io::repeat(0).take(size)).unwrap();
        }
        let bytes = builder.into_inner().unwrap();
        for length in 0..=bytes.len() {
            let mut tar = WholeTar { stream: &bytes[..length], is_cut: false };
            tar::Archive::new(&mut tar).entries().unwrap().for_each(drop);
            assert_eq!(tar.is_cut, length < bytes.len() - 512, "{length} of {}", bytes.len());
        }
    }
}
