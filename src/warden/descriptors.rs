//! What processes hold open: sockets, and files.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::process;

const TABLES: [&str; 5] = ["tcp", "tcp6", "udp", "udp6", "unix"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    Read = 0o400,
    Write = 0o200,
}

pub struct OpenFile {
    pub number: u32,
    /// As `/proc/PID/fd` names it.
    pub path: PathBuf,
    mode: u32,
}

#[derive(Clone)]
pub struct Socket {
    table: &'static str,
    pub inode: u64,
    /// A port, or a path.
    place: String,
    pub listens: bool,
    /// Connections that have not been accepted, or bytes that have not been received.
    pub waiting: u64,
}

impl OpenFile {
    pub fn allows(&self, access: Access) -> bool {
        self.mode & access as u32 != 0
    }

    pub fn socket_inode(&self) -> Option<u64> {
        self.path.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    }
}

impl Socket {
    fn parse(table: &'static str, line: &str) -> Option<Self> {
        let columns = Vec::from_iter(line.split_whitespace());
        if table == "unix" {
            let place = columns.get(7)?.to_string();
            return Some(Self {
                table,
                inode: columns[6].parse().ok()?,
                place,
                listens: columns[3] == "00010000",
                waiting: 0,
            });
        }
        let inode = columns.get(9)?.parse().ok()?;
        let place = columns[1].rsplit(':').next()?.to_owned();
        let waiting = u64::from_str_radix(columns[4].rsplit(':').next()?, 16).ok()?;
        // A UDP socket that is connected to nobody shows as closed.
        let listens = columns[3] == if table.starts_with("tcp") { "0A" } else { "07" };
        Some(Self { table, inode, place, listens, waiting })
    }

    /// Whether `other` is its end of a connection to this one.
    pub fn serves(&self, other: &Self) -> bool {
        !other.listens && self.table == other.table && self.place == other.place
    }
}

pub fn sockets() -> Vec<Socket> {
    with_waiting_counted(TABLES.into_iter().flat_map(table).collect())
}

/// The present state of these listeners. A table lists them first, and reading on makes the kernel search the host.
pub fn sockets_among<'a>(wanted: impl Iterator<Item = &'a Socket>) -> Vec<Socket> {
    let wanted = Vec::from_iter(wanted);
    let mut found = Vec::new();
    for name in TABLES {
        let mut missing = BTreeSet::from_iter(wanted.iter().filter(|it| it.table == name).map(|it| it.inode));
        if missing.is_empty() {
            continue;
        }
        for socket in table(name) {
            missing.remove(&socket.inode);
            found.push(socket);
            if missing.is_empty() && name != "unix" {
                break;
            }
        }
    }
    with_waiting_counted(found)
}

fn table(name: &'static str) -> impl Iterator<Item = Socket> {
    const LINE_BYTES: usize = 150;
    let reader = fs::File::open(format!("/proc/net/{name}")).map(|file| BufReader::with_capacity(LINE_BYTES, file));
    let lines = reader.into_iter().flat_map(|reader| reader.split(b'\n').map_while(Result::ok));
    lines.filter_map(move |line| Socket::parse(name, &String::from_utf8_lossy(&line)))
}

/// A connection that waits at a Unix socket is listed under that one's path, with no inode.
fn with_waiting_counted(mut sockets: Vec<Socket>) -> Vec<Socket> {
    let unaccepted = Vec::from_iter(sockets.iter().filter(|it| it.table == "unix" && it.inode == 0).cloned());
    for socket in sockets.iter_mut().filter(|it| it.table == "unix" && it.listens) {
        socket.waiting = unaccepted.iter().filter(|other| socket.serves(other)).count() as u64;
    }
    sockets
}

/// The inodes of the sockets that listen.
pub fn listening() -> BTreeSet<u64> {
    sockets().iter().filter(|socket| socket.listens).map(|socket| socket.inode).collect()
}

pub fn holds_any(pid: i32, sockets: &BTreeSet<u64>) -> bool {
    !sockets.is_empty() && open_files(pid).iter().filter_map(OpenFile::socket_inode).any(|it| sockets.contains(&it))
}

pub fn open_files(pid: i32) -> Vec<OpenFile> {
    let describe = |entry: fs::DirEntry| {
        let number = entry.file_name().to_str()?.parse().ok()?;
        Some(OpenFile { number, path: fs::read_link(entry.path()).ok()?, mode: entry.metadata().ok()?.mode() })
    };
    let list =
        || fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().filter_map(describe).collect();
    process::as_owner(pid, list).unwrap_or_default()
}
