//! Keeps a command's ending in the container, so that a runner which did not hear it need not run the command again.

use std::fs;
use std::io::Write;

use crate::files;
use crate::protocol::{Exit, ExitReport};
use crate::wire::Wire;

/// What a shell reports when its child is killed.
const KILLED: u64 = 137;

pub fn read(path: &str) -> Option<ExitReport> {
    ExitReport::take(&mut fs::read(path).ok()?.as_slice())
}

/// A command that was cut short gets none. Without a receipt it only runs again, so a failure here is dropped.
pub fn write(path: &str, report: &ExitReport) {
    if matches!(report.exit, Exit::Status { code } if code != KILLED) || report.exit == Exit::TimedOut {
        let mut bytes = Vec::new();
        report.put(&mut bytes);
        let _ = files::create(path.as_ref()).and_then(|mut file| file.write_all(&bytes));
    }
}
