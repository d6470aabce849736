//! The kernel's word of what is opened and written. It names no process, and holds none up.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::sys;

pub const READ: u32 = 0x1;
pub const MODIFIED: u32 = 0x2;
pub const CLOSED_WRITING: u32 = 0x8;
pub const CLOSED_READING: u32 = 0x10;
pub const OPENED: u32 = 0x20;
pub const MOVED_FROM: u32 = 0x40;
pub const MOVED_TO: u32 = 0x80;
pub const CREATED: u32 = 0x100;
pub const DELETED: u32 = 0x200;
const ATTRIBUTES: u32 = 0x4;
pub const ANY_CHANGE: u32 = MODIFIED | ATTRIBUTES | CLOSED_WRITING | MOVED_FROM | MOVED_TO | CREATED | DELETED;
pub const OF_FOLDER: u32 = 0x4000_0000;
const OVERFLOW: u32 = 0x4000;
const ADD_TO_MASK: u32 = 0x2000_0000;
const HEAD_BYTES: usize = 16;
const MAX_NOTICE_BYTES: usize = HEAD_BYTES + 256;

pub struct Inotify {
    file: Option<File>,
    /// Links can give one watched file several names.
    paths: HashMap<i32, Vec<PathBuf>>,
    buffer: Vec<u8>,
    pub is_complete: bool,
    /// Whether the last read may have left notices in the kernel's queue.
    pub has_backlog: bool,
}

pub struct Notice {
    pub path: PathBuf,
    mask: u32,
    /// The same in both halves of a rename.
    pub cookie: u32,
}

impl Notice {
    pub fn is(&self, any_of: u32) -> bool {
        self.mask & any_of != 0
    }
}

impl Inotify {
    pub fn open() -> Self {
        let file = sys::open_inotify();
        Self {
            is_complete: file.is_some(),
            has_backlog: false,
            file,
            paths: HashMap::new(),
            buffer: vec![0; 256 << 10],
        }
    }

    /// Watches a file, or a folder's own entries. A link is followed.
    pub fn add(&mut self, path: &Path, mask: u32) {
        let Some(file) = &self.file else { return };
        match sys::add_watch(file, path, mask | ADD_TO_MASK) {
            Ok(watch) => {
                let names = self.paths.entry(watch).or_default();
                // A folder that has been renamed keeps its watch.
                names.retain(|name| name != path && name.exists());
                names.push(path.to_owned());
            }
            Err(error) if error.kind() == std::io::ErrorKind::StorageFull => self.is_complete = false,
            Err(_) => {}
        }
    }

    /// Watches the folder and those below it, the shallowest first. Returns the other entries.
    pub fn add_tree(&mut self, root: &Path, mask: u32, is_left_out: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        let mut folders = VecDeque::from([root.to_owned()]);
        let mut files = Vec::new();
        while let Some(folder) = folders.pop_front() {
            self.add(&folder, mask);
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    files.push(entry.path());
                } else if !is_left_out(&entry.path()) {
                    folders.push_back(entry.path());
                }
            }
        }
        files
    }

    /// Waits up to `timeout_ms` for the first.
    pub fn read(&mut self, timeout_ms: i32) -> Vec<Notice> {
        // Polling no descriptor only waits.
        let descriptor = self.file.as_ref().map_or(-1, File::as_raw_fd);
        let is_ready = sys::readable(descriptor, timeout_ms);
        self.has_backlog = false;
        if !is_ready {
            return Vec::new();
        }
        let Some(mut file) = self.file.as_ref() else { return Vec::new() };
        let length = file.read(&mut self.buffer).unwrap_or(0);
        self.has_backlog = length + MAX_NOTICE_BYTES > self.buffer.len();
        let mut notices = Vec::new();
        let mut rest = &self.buffer[..length];
        while let Some((head, tail)) = rest.split_at_checked(HEAD_BYTES) {
            let word = |index: usize| u32::from_ne_bytes(head[4 * index..][..4].try_into().expect("it has four bytes"));
            let (padded_name, tail) = tail.split_at(word(3) as usize);
            rest = tail;
            self.is_complete &= word(1) & OVERFLOW == 0;
            let name = padded_name.split(|&byte| byte == 0).next().unwrap_or_default();
            for watched in self.paths.get(&(word(0) as i32)).into_iter().flatten() {
                let path = if name.is_empty() { watched.clone() } else { watched.join(OsStr::from_bytes(name)) };
                notices.push(Notice { path, mask: word(1), cookie: word(2) });
            }
        }
        notices
    }
}
