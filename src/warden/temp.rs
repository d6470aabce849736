//! Takes back what the tests wrote in the temporary folders, where the agent would look for it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::process::{Process, Table};
use crate::protocol::{Command, Owner};
use crate::writes::Writes;
use crate::{descriptors, sys};

/// How much earlier content is kept to be put back. It counts against the container's memory.
const MAX_KEPT_FILE_BYTES: u64 = 1 << 20;
const MAX_KEPT_BYTES: u64 = 16 << 20;

pub struct Snapshot {
    roots: BTreeSet<PathBuf>,
    entries: BTreeMap<PathBuf, Entry>,
    /// Whether anything but the tests can write meanwhile.
    has_daemons: bool,
    writes: Option<Writes>,
}

struct Entry {
    stamp: Stamp,
    /// Of a small file, with its time.
    content: Option<(Vec<u8>, SystemTime)>,
}

#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Snapshot {
    /// The command must be started next, from this thread.
    pub fn take(command: &Command) -> Self {
        let own = command.env.iter().rev().find(|(name, _)| name == "TMPDIR").map(|(_, value)| PathBuf::from(value));
        let roots =
            ["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from).into_iter().chain([std::env::temp_dir()]).chain(own);
        let roots: BTreeSet<_> = roots.filter_map(|root| root.canonicalize().ok()).collect();
        let (mut entries, mut room) = (BTreeMap::new(), MAX_KEPT_BYTES);
        for (path, metadata) in walk(&roots, &command.cwd) {
            let is_kept = metadata.is_file() && metadata.len() <= MAX_KEPT_FILE_BYTES.min(room);
            room -= if is_kept { metadata.len() } else { 0 };
            let content = is_kept.then(|| fs::read(&path).ok().zip(metadata.modified().ok())).flatten();
            entries.insert(path, Entry { stamp: stamp(&metadata), content });
        }
        let has_daemons = !daemons().is_empty();
        let writes = has_daemons.then(|| Writes::watch(roots.clone())).flatten();
        Self { roots, entries, has_daemons, writes }
    }

    /// Removes the tests' new files, and puts back those that they changed. What a daemon holds open stays.
    pub fn restore(&self, command: &Command) {
        let written = self.writes.as_ref().map(Writes::take);
        let in_use: BTreeSet<_> = daemons().iter().flat_map(|daemon| descriptors::open_files(daemon.pid)).collect();
        for (path, metadata) in walk(&self.roots, &command.cwd).into_iter().rev() {
            let before = self.entries.get(&path);
            let is_the_tests = match &written {
                _ if !self.has_daemons => true,
                Some(written) => written.contains(&path) || self.is_in_new_folder(&path, written),
                None => before.is_none() && metadata.uid() == sys::geteuid(),
            };
            if !is_the_tests || in_use.contains(&path) || metadata.file_type().is_socket() {
                continue;
            }
            let _ = match before {
                None if metadata.is_dir() => fs::remove_dir(&path),
                None => fs::remove_file(&path),
                Some(Entry { stamp: earlier, content: Some((bytes, modified)) })
                    if metadata.is_file() && *earlier != stamp(&metadata) =>
                {
                    put_back(&path, bytes, *modified)
                }
                Some(_) => Ok(()),
            };
        }
    }

    /// Whether the tests made a folder above `path`, which they may have filled under another name.
    fn is_in_new_folder(&self, path: &Path, written: &BTreeSet<PathBuf>) -> bool {
        let is_new = |folder: &Path| !self.entries.contains_key(folder) && !self.roots.contains(folder);
        path.ancestors().any(|folder| written.contains(folder) && is_new(folder))
    }
}

/// In place, because the agent may still hold the file open or under another name.
fn put_back(path: &Path, bytes: &[u8], modified: SystemTime) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(bytes)?;
    file.set_modified(modified)
}

/// The processes that run on during the tests: the task's own, and those of the agent's that are spared.
fn daemons() -> Vec<Process> {
    const IDLE: [&str; 2] = ["sleep infinity", "sh -c sleep infinity"];
    let is_daemon = |process: &Process| {
        let runs = process.is_alive() && !process.states.contains('T') && process.owner != Owner::Verifier;
        runs && !process.is_warden() && !IDLE.contains(&process.command_line().as_str())
    };
    Table::read().map(|table| table.processes).unwrap_or_default().into_iter().filter(is_daemon).collect()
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
