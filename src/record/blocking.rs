//! Keeps blocking work from holding up the runner's other tasks.

use std::sync::Mutex;

use tokio::runtime::{Handle, RuntimeFlavor};

/// For work on many files or large ones, or waiting for the disk, which would hold up the answers that stream.
pub fn while_others_run<T>(work: impl FnOnce() -> T) -> T {
    if has_other_threads() { tokio::task::block_in_place(work) } else { work() }
}

/// The same for work that holds a trial's whole conversation. Trials with equal budgets end together, so they take turns.
pub fn in_turn<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    if !has_other_threads() {
        return work();
    }
    let outcome = tokio::task::block_in_place(|| {
        let _turn = TURN.lock();
        // The C library keeps a heap for each living thread. A new thread takes over that of the one before it.
        std::thread::scope(|scope| scope.spawn(work).join())
    });
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn has_other_threads() -> bool {
    Handle::try_current().is_ok_and(|handle| handle.runtime_flavor() == RuntimeFlavor::MultiThread)
}
