//! What processes hold open: listening sockets, and files.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::sys;

/// The listening TCP and Unix sockets, as `/proc/PID/fd` names them.
pub fn listening() -> BTreeSet<PathBuf> {
    // The table, then the column and value that mean "listening", then the column of the inode.
    let tables = [("tcp", 3, "0A", 9), ("tcp6", 3, "0A", 9), ("unix", 3, "00010000", 6)];
    let mut sockets = BTreeSet::new();
    for (table, state, listens, inode) in tables {
        let text = fs::read(format!("/proc/net/{table}")).unwrap_or_default();
        for line in String::from_utf8_lossy(&text).lines() {
            let columns: Vec<_> = line.split_whitespace().collect();
            if columns.get(state) == Some(&listens) {
                sockets.extend(columns.get(inode).map(|inode| PathBuf::from(format!("socket:[{inode}]"))));
            }
        }
    }
    sockets
}

pub fn holds_any(pid: i32, wanted: &BTreeSet<PathBuf>) -> bool {
    !wanted.is_empty() && open_files(pid).iter().any(|file| wanted.contains(file))
}

pub fn open_files(pid: i32) -> Vec<PathBuf> {
    let folder = format!("/proc/{pid}/fd");
    let Ok(owner) = fs::metadata(&folder) else { return Vec::new() };
    sys::as_user(owner.uid(), owner.gid(), || {
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|fd| fs::read_link(fd.path()).ok()).collect()
    })
}
