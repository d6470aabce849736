//! Keeps a trial from using other files than those whose digest its job recorded.

use std::path::PathBuf;

use super::{Fingerprint, Needs, Task};
use crate::error::{Error, Result};

pub struct TaskFiles<'a> {
    pub task: &'a Task,
    pub fingerprint: &'a Fingerprint,
    pub needs: Needs,
    /// The folders that the task's own containers may write to.
    pub writable: Vec<PathBuf>,
}

impl TaskFiles<'_> {
    pub fn check(&self) -> Result<()> {
        self.fingerprint.check(self.task, self.needs, &self.writable)
    }

    /// Does something that reads the task's files, and fails in its place if they differ before or after.
    pub async fn read<T, E: From<Error>>(&self, reading: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        self.check()?;
        let outcome = reading.await;
        self.check()?;
        outcome
    }
}
