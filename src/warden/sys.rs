//! The few system calls that std lacks. All of the project's `unsafe` is here.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_short, c_ulong};
use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

pub const SIGINT: c_int = 2;
pub const SIGKILL: c_int = 9;
pub const SIGCONT: c_int = 18;
pub const SIGSTOP: c_int = 19;

const PR_SET_PDEATHSIG: c_int = 1;
const PR_SET_DUMPABLE: c_int = 4;
const PR_SET_CHILD_SUBREAPER: c_int = 36;
const RLIMIT_LOCKS: c_int = 10;

#[repr(C)]
struct PollFd {
    fd: c_int,
    events: c_short,
    revents: c_short,
}

// SAFETY: these are the C library's signatures, and those marked safe take no pointers.
unsafe extern "C" {
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
    safe fn setsid() -> c_int;
    safe fn setfsuid(uid: u32) -> c_int;
    safe fn setfsgid(gid: u32) -> c_int;
    safe fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
    fn setrlimit(resource: c_int, limits: *const [u64; 2]) -> c_int;
    fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;
    fn poll(fds: *mut PollFd, count: c_ulong, timeout_ms: c_int) -> c_int;
}

fn set_option(option: c_int, value: c_ulong) {
    // SAFETY: each option that we use takes one integer.
    unsafe { prctl(option, value, 0 as c_ulong, 0 as c_ulong, 0 as c_ulong) };
}

/// Keeps the container's other processes, root's too, from tracing us or opening our streams, and adopts orphans.
pub fn shield() {
    set_option(PR_SET_DUMPABLE, 0);
    set_option(PR_SET_CHILD_SUBREAPER, 1);
}

/// A negative `pid` is a process group. Callers look at the process table afterwards, so a failure needs no report.
pub fn signal(pid: i32, signal: c_int) {
    kill(pid, signal);
}

/// Gives the child its own session and, if marked, a hard limit that it cannot raise and our own death.
pub fn separate(command: &mut Command, mark: Option<u64>) {
    let prepare = move || {
        setsid();
        let Some(mark) = mark else { return Ok(()) };
        set_option(PR_SET_PDEATHSIG, SIGKILL as c_ulong);
        // SAFETY: two 64-bit limits are the layout of `struct rlimit`.
        if unsafe { setrlimit(RLIMIT_LOCKS, &[mark, mark]) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    // SAFETY: `prepare` makes only system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(prepare) };
}

/// Waits for any child, and returns its pid and wait status. `None` when there is no child.
pub fn reap() -> Option<(i32, i32)> {
    let mut status = 0;
    loop {
        // SAFETY: `status` outlives the call.
        match unsafe { waitpid(-1, &mut status, 0) } {
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            -1 => return None,
            pid => return Some((pid, status)),
        }
    }
}

/// Whether a read would return at once, after waiting up to `timeout_ms` for that.
pub fn readable(fd: RawFd, timeout_ms: c_int) -> bool {
    const POLLIN: c_short = 1;
    // SAFETY: the pointer is to one valid entry.
    unsafe { poll(&mut PollFd { fd, events: POLLIN, revents: 0 }, 1, timeout_ms) > 0 }
}

/// Runs `look` with another user's file identity, which is what `/proc/PID/fd` asks for, even of root.
pub fn as_user<T>(uid: u32, gid: u32, look: impl FnOnce() -> T) -> T {
    let (own_gid, own_uid) = (setfsgid(gid), setfsuid(uid));
    let seen = look();
    setfsuid(own_uid as u32);
    setfsgid(own_gid as u32);
    seen
}

pub fn netfilter_socket() -> io::Result<File> {
    const AF_NETLINK: c_int = 16;
    const SOCK_RAW: c_int = 3;
    const NETLINK_NETFILTER: c_int = 12;
    match socket(AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER) {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new and has no other owner.
        fd => Ok(unsafe { File::from_raw_fd(fd) }),
    }
}
