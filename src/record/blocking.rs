//! Keeps blocking work from holding up the runner's other tasks.

use tokio::runtime::{Handle, RuntimeFlavor};

/// For work on many files or large ones, or waiting for the disk, which would hold up the answers that stream.
pub fn while_others_run<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|handle| handle.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
