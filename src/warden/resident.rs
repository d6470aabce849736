//! A warden that serves one request after another on one stream, which saves the engine an exec for each.
//!
//! Each request gets a process of its own, so nothing that a command changes in its warden reaches the next.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use crate::link::{self, Link};
use crate::protocol::{Op, RESIDENT_IDLE_SEC, Reply};
use crate::sys;

const STDIN: i32 = 0;

/// Ends as a warden without workers would: if a signal ends a worker, with the status that stands for that signal.
pub fn serve(request: fn(Vec<Op>) -> Link) -> ExitCode {
    let accounts = accounts();
    let mut is_first = true;
    loop {
        match sys::fork_worker() {
            Ok(true) => return work(request, is_first || answer_call(accounts)),
            Ok(false) => is_first = false,
            Err(error) => {
                link::send(&Reply::Failed { message: format!("the warden cannot start a process: {error}") });
                return ExitCode::FAILURE;
            }
        }
        let status = sys::reap().map(|(_, status)| ExitStatus::from_raw(status));
        if let Some(signal) = status.and_then(|status| status.signal()) {
            return ExitCode::from(128 + signal as u8);
        }
        if !status.is_some_and(|status| status.success()) {
            return ExitCode::SUCCESS;
        }
    }
}

/// Succeeds if the stream is ready for another request.
fn work(request: fn(Vec<Op>) -> Link, is_wanted: bool) -> ExitCode {
    let ops = if is_wanted { link::receive() } else { None };
    if ops.is_some_and(|ops| request(ops).await_release()) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The runner asks whether we are there before it entrusts us with a request.
fn answer_call(accounts_at_start: Accounts) -> bool {
    let is_called = sys::readable(STDIN, RESIDENT_IDLE_SEC as i32 * 1000) && link::receive::<Vec<Op>>().is_some();
    // A new exec would get another home, or other groups.
    let is_ready = is_called && accounts() == accounts_at_start;
    if is_ready {
        link::send(&Reply::Ready);
    }
    is_ready
}

type Accounts = [Option<(u64, u64, i64, i64)>; 2];

/// Changes when a user or a group does.
fn accounts() -> Accounts {
    let stamp = |path| std::fs::metadata(path).ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
    ["/etc/passwd", "/etc/group"].map(stamp)
}
