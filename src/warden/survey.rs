//! What a checkpoint has to know of a container besides its files: its mounts and its processes.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::process::{self, Process, Table};
use crate::protocol::{Blob, Survey};

const MAX_PROCESSES: usize = 100;
const ENGINES_FILES: [&[u8]; 3] = [b"/etc/hosts", b"/etc/hostname", b"/etc/resolv.conf"];

pub struct Mounts {
    pub points: BTreeSet<PathBuf>,
    private: BTreeSet<Blob>,
    root_is_overlay: bool,
}

impl Mounts {
    pub fn read() -> io::Result<Self> {
        let mut mounts = Self { points: BTreeSet::new(), private: BTreeSet::new(), root_is_overlay: false };
        for line in fs::read("/proc/self/mounts")?.split(|&byte| byte == b'\n') {
            let [_, point, kind, options, ..] = Vec::from_iter(line.split(|&byte| byte == b' '))[..] else { continue };
            let is_of_kernel = point.starts_with(b"/proc/") || point.starts_with(b"/sys/");
            if options.starts_with(b"rw") && !is_of_kernel && (kind == b"tmpfs" || ENGINES_FILES.contains(&point)) {
                mounts.private.insert(Blob(unescape(point)));
            }
            if point == b"/" {
                mounts.root_is_overlay = kind == b"overlay";
            } else {
                mounts.points.insert(OsString::from_vec(unescape(point)).into());
            }
        }
        Ok(mounts)
    }
}

/// The kernel writes a space, a tab, a line end and a backslash as `\` and three octal digits.
fn unescape(escaped: &[u8]) -> Vec<u8> {
    let mut pieces = escaped.split(|&byte| byte == b'\\');
    let mut plain = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        plain.push(digits.iter().fold(0, |byte, digit| byte << 3 | (digit & 7)));
        plain.extend(rest);
    }
    plain
}

pub fn survey(mounts: &Mounts) -> io::Result<Survey> {
    let table = Table::read()?;
    let alive = Vec::from_iter(table.processes.iter().rev().filter(|it| it.is_alive() && !it.is_warden()));
    let busy = alive.iter().filter(|process| !is_idle(process, &alive));
    Ok(Survey {
        changes_reach_the_root: mounts.root_is_overlay,
        processes: busy.take(MAX_PROCESSES).map(|process| (process.owner, process.command_line())).collect(),
        mapped_files: alive.iter().flat_map(|process| mapped_files(process.pid)).collect(),
        private_mounts: mounts.private.iter().cloned().collect(),
    })
}

/// Whether it only keeps the container running: an endless sleep, or a shell or an init that waits for one.
pub fn is_idle(process: &Process, all: &[&Process]) -> bool {
    let command = process.command_line();
    let (program, arguments) = command.split_once(' ').unwrap_or((&command, ""));
    match program.rsplit('/').next().unwrap_or_default() {
        "sleep" => arguments.parse::<u64>().map_or(arguments.starts_with("inf"), |seconds| seconds >= 3600),
        "tail" => arguments == "-f /dev/null",
        "sh" | "bash" | "dash" | "ash" | "docker-init" | "tini" | "dumb-init" => {
            // The first process also adopts what others have left, and those speak for themselves.
            let is_own_child = |other: &&&Process| other.parent == process.pid && other.session == process.session;
            let is_init = program.ends_with("init") || program.ends_with("tini");
            let mut children = all.iter().filter(is_own_child).peekable();
            is_init || (children.peek().is_some() && children.all(|child| is_idle(child, all)))
        }
        _ => false,
    }
}

pub fn mapped_files(pid: i32) -> BTreeSet<Blob> {
    let maps = process::as_owner(pid, || fs::read(format!("/proc/{pid}/maps")).ok()).flatten().unwrap_or_default();
    let path_if_shared = |line: &[u8]| {
        let permissions = line.split(|&byte| byte == b' ').nth(1)?;
        let start = line.iter().position(|&byte| byte == b'/')?;
        matches!(permissions, [_, b'w', _, b's']).then(|| Blob(line[start..].to_vec()))
    };
    maps.split(|&byte| byte == b'\n').filter_map(path_if_shared).collect()
}
