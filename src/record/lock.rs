//! Who runs a job. The kernel drops these locks when their holder dies, so none goes stale.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use super::{JobDir, TrialDir, while_others_run};
use crate::error::{Context, Result};

const LOCK_FILE: &str = "runner.lock";

/// Held for as long as this value lives.
pub struct RunnerLock {
    _file: File,
}

impl JobDir {
    /// `None` when another runner has the job.
    pub fn lock(&self) -> Result<Option<RunnerLock>> {
        acquire(&self.0, File::try_lock)
    }

    /// For runners that each hold their own trials.
    pub fn lock_shared(&self) -> Result<Option<RunnerLock>> {
        acquire(&self.0, File::try_lock_shared)
    }

    /// Waits for a turn at the files that such runners share.
    pub fn take_turn(&self) -> Result<RunnerLock> {
        let file = open_lock(&self.0.join("turn.lock"))?;
        while_others_run(|| file.lock()).context(|| format!("cannot lock {}", self.0.display()))?;
        Ok(RunnerLock { _file: file })
    }

    pub fn has_runner(&self) -> bool {
        self.is_locked().unwrap_or(false)
    }

    /// Fails where this user cannot tell.
    pub fn is_locked(&self) -> Result<bool> {
        is_locked(&self.0)
    }
}

impl TrialDir {
    pub fn lock(&self) -> Result<Option<RunnerLock>> {
        acquire(&self.0, File::try_lock)
    }

    pub fn is_locked(&self) -> Result<bool> {
        is_locked(&self.0)
    }
}

fn is_locked(dir: &Path) -> Result<bool> {
    let open = |write| fs_err::OpenOptions::new().read(true).write(write).open(dir.join(LOCK_FILE));
    // NFS tests an exclusive lock only on a file that is open for writing.
    let file = match open(true).or_else(|_| open(false)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        file => file?.into_file(),
    };
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(true),
        outcome => outcome.map(|()| false).context(|| format!("cannot test the lock of {}", dir.display())),
    }
}

fn open_lock(path: &Path) -> Result<File> {
    Ok(fs_err::OpenOptions::new().create(true).append(true).read(true).open(path)?.into_file())
}

fn acquire(dir: &Path, try_lock: fn(&File) -> Result<(), TryLockError>) -> Result<Option<RunnerLock>> {
    fs_err::create_dir_all(dir)?;
    let file = open_lock(&dir.join(LOCK_FILE))?;
    // `has_runner` holds the lock for an instant, which must not pass for a runner.
    for _ in 0..10 {
        match try_lock(&file) {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
            outcome => {
                return outcome
                    .map(|()| Some(RunnerLock { _file: file }))
                    .context(|| format!("cannot lock {}", dir.display()));
            }
        }
    }
    Ok(None)
}
