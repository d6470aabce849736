//! The user's cache folder: verified downloads, locks, and room to assemble things.

use std::fs::TryLockError;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Progress, blocking};
use crate::error::{Context, Error, Result};
use crate::syntax::sha256_of;

const HINT: &str = "set XDG_CACHE_HOME to a writable folder with 2 GB free";

#[derive(Clone)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn open() -> Result<Self> {
        let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let home = configured
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))
            .ok_or_else(|| Error::failed("this user has no home folder for the download cache").hint(HINT))?;
        let root = home.join(env!("CARGO_PKG_NAME"));
        for folder in ["downloads", "locks", "work"] {
            fs_err::create_dir_all(root.join(folder))
                .context(|| "cannot create the download cache")
                .map_err(|error| error.hint(HINT))?;
        }
        Ok(Self { root })
    }

    pub(super) fn downloads(&self) -> PathBuf {
        self.root.join("downloads")
    }

    /// For pulls and builds that belong to no trial.
    pub fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    /// For tasks and agents that were put together from what a job keeps.
    pub fn copies(&self) -> PathBuf {
        self.root.join("copies")
    }

    /// For tasks that were named, and downloaded.
    pub fn tasks(&self) -> PathBuf {
        self.root.join("tasks")
    }

    pub fn demos(&self) -> PathBuf {
        self.root.join("demos")
    }

    /// A download that is there and has the right sum. A damaged one counts as missing and is overwritten.
    pub(super) async fn verified(&self, file_name: &str, sha256: &'static str) -> Result<Option<PathBuf>> {
        let path = self.downloads().join(file_name);
        blocking(move || Ok((path.is_file() && sha256_of(&path)? == sha256).then_some(path))).await
    }

    /// Waits until no other runner or task is making `name`. The kernel releases the lock of one that crashed.
    pub async fn workshop(&self, name: &str, progress: Progress<'_>) -> Result<Workshop> {
        let lock = fs_err::File::create(self.root.join("locks").join(name))
            .map_err(|error| Error::from(error).hint(HINT))?
            .into_file();
        let mut announced = false;
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => {
                    if !announced {
                        announced = true;
                        progress(&format!("waiting for another runner that is making {name}"));
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                Err(TryLockError::Error(error)) => return Err(Error::from(error).context("cannot lock the cache")),
            }
        }
        let folder = self.root.join("work").join(name);
        if folder.exists() {
            fs_err::remove_dir_all(&folder)?;
        }
        fs_err::create_dir(&folder)?;
        Ok(Workshop { folder, _lock: lock })
    }
}

/// The sole right to make one thing, and an empty folder to make it in.
pub struct Workshop {
    folder: PathBuf,
    _lock: std::fs::File,
}

impl Workshop {
    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

impl Drop for Workshop {
    fn drop(&mut self) {
        // What stays is removed by the next holder of the lock.
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}
