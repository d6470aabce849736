//! Removes what a verifier left in the temporary folders, where the agent would look for it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::descriptors;
use crate::process::Table;
use crate::protocol::{Command, Owner};

pub struct Snapshot {
    roots: BTreeSet<PathBuf>,
    entries: BTreeMap<PathBuf, Stamp>,
}

#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Snapshot {
    pub fn take(command: &Command) -> Self {
        let own = command.env.iter().rev().find(|(name, _)| name == "TMPDIR").map(|(_, value)| PathBuf::from(value));
        let roots =
            ["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from).into_iter().chain([std::env::temp_dir()]).chain(own);
        let roots: BTreeSet<_> = roots.filter_map(|root| root.canonicalize().ok()).collect();
        let entries = walk(&roots, &command.cwd).into_iter().map(|(path, metadata)| (path, stamp(&metadata))).collect();
        Self { roots, entries }
    }

    /// Sockets, and files that the task's daemons hold open, stay.
    pub fn restore(&self, command: &Command) {
        let daemons = Table::read().map(|table| table.processes).unwrap_or_default();
        let daemons = daemons.iter().filter(|process| process.owner == Owner::Task);
        let in_use: BTreeSet<_> = daemons.flat_map(|process| descriptors::open_files(process.pid)).collect();
        for (path, metadata) in walk(&self.roots, &command.cwd).into_iter().rev() {
            let before = self.entries.get(&path);
            if in_use.contains(&path) || metadata.file_type().is_socket() {
                continue;
            }
            if metadata.is_dir() {
                if before.is_none() {
                    let _ = fs::remove_dir(&path);
                }
            } else if before != Some(&stamp(&metadata)) {
                // The agent may have made this file beforehand, and still hold it open or under another name.
                if metadata.is_file() && before.is_some_and(|before| before.inode == metadata.ino()) {
                    let _ = fs::File::create(&path);
                }
                let _ = fs::remove_file(&path);
            }
        }
    }
}

fn stamp(metadata: &Metadata) -> Stamp {
    Stamp { inode: metadata.ino(), size: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
}

/// Parents come before their children. A workspace inside a temporary folder is the agent's work, and is left out.
fn walk(roots: &BTreeSet<PathBuf>, workspace: &str) -> Vec<(PathBuf, Metadata)> {
    let mut found = Vec::new();
    let mut folders: Vec<_> = roots.iter().cloned().collect();
    while let Some(folder) = folders.pop() {
        if folder == Path::new(workspace) {
            continue;
        }
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            if metadata.is_dir() {
                folders.push(entry.path());
            }
            found.push((entry.path(), metadata));
        }
    }
    found
}
