//! The few system calls that std lacks. All of the project's `unsafe` is here.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_short, c_ulong};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

pub const SIGINT: c_int = 2;
pub const SIGKILL: c_int = 9;
pub const SIGCONT: c_int = 18;
pub const SIGSTOP: c_int = 19;

const PR_SET_PDEATHSIG: c_int = 1;
const PR_SET_DUMPABLE: c_int = 4;
const PR_SET_CHILD_SUBREAPER: c_int = 36;
const PR_SET_NO_NEW_PRIVS: c_int = 38;
const RLIMIT_NOFILE: c_int = 7;
const RLIMIT_LOCKS: c_int = 10;
const NS_IN_A_SECOND: u64 = 1_000_000_000;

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
    safe fn dup2(from: c_int, to: c_int) -> c_int;
    safe fn setfsuid(uid: u32) -> c_int;
    safe fn setfsgid(gid: u32) -> c_int;
    safe fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int;
    safe fn inotify_init1(flags: c_int) -> c_int;
    fn inotify_add_watch(fd: c_int, path: *const c_char, mask: u32) -> c_int;
    fn clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int;
    fn mkfifo(path: *const c_char, mode: u32) -> c_int;
    fn utimensat(folder: c_int, path: *const c_char, times: *const [[i64; 2]; 2], flags: c_int) -> c_int;
    fn lsetxattr(path: *const c_char, name: *const c_char, value: *const u8, size: usize, flags: c_int) -> c_int;
    fn lremovexattr(path: *const c_char, name: *const c_char) -> c_int;
    fn fork() -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
    fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
    fn setrlimit(resource: c_int, limits: *const [u64; 2]) -> c_int;
    fn statvfs(path: *const c_char, facts: *mut [u64; 32]) -> c_int;
    fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;
    fn poll(fds: *mut PollFd, count: c_ulong, timeout_ms: c_int) -> c_int;
    fn llistxattr(path: *const c_char, names: *mut u8, size: usize) -> isize;
    fn lgetxattr(path: *const c_char, name: *const c_char, value: *mut u8, size: usize) -> isize;
}

fn set_option(option: c_int, value: c_ulong) {
    // SAFETY: each option that we use takes one integer.
    unsafe { prctl(option, value, 0 as c_ulong, 0 as c_ulong, 0 as c_ulong) };
}

/// Keeps the container's other processes, root's too, from tracing us or opening our streams.
pub fn shield() {
    set_option(PR_SET_DUMPABLE, 0);
}

pub fn adopt_orphans() {
    set_option(PR_SET_CHILD_SUBREAPER, 1);
}

/// Returns true in the copy, which dies with this process. The caller must have started no thread.
pub fn fork_worker() -> io::Result<bool> {
    // SAFETY: with one thread, the copy can go on as any program does.
    match unsafe { fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            set_option(PR_SET_PDEATHSIG, SIGKILL as c_ulong);
            Ok(true)
        }
        _ => Ok(false),
    }
}

/// A negative `pid` is a process group. Callers look at the process table afterwards, so a failure needs no report.
pub fn signal(pid: i32, signal: c_int) {
    kill(pid, signal);
}

/// Does nothing in a process that leads its group.
pub fn new_session() {
    setsid();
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

/// Gives the command one pipe for both of its output streams.
pub fn merge_output(command: &mut Command) {
    let prepare = || if dup2(1, 2) < 0 { Err(io::Error::last_os_error()) } else { Ok(()) };
    // SAFETY: `prepare` makes only a system call, which is safe between fork and exec.
    unsafe { command.pre_exec(prepare) };
}

/// For this process and its children. runc's own start-up races with the limit that it gives an exec, and now and then
/// leaves the soft limit as high as the hard one. A limit that cannot be had leaves the present one.
pub fn limit_open_files(soft: u64, hard: u64) {
    // SAFETY: two 64-bit limits are the layout of `struct rlimit`.
    unsafe { setrlimit(RLIMIT_NOFILE, &[soft, hard]) };
}

/// What a user other than root may still write to the folder's disk.
pub fn free_disk_bytes(folder: &str) -> Option<u64> {
    let path = CString::new(folder).ok()?;
    let mut facts = [0; 32];
    // SAFETY: the buffer is larger than `struct statvfs`, which on a 64-bit machine starts with 64-bit numbers.
    let is_known = unsafe { statvfs(path.as_ptr(), &mut facts) } == 0;
    let [_, block_bytes, _, _, available_blocks, ..] = facts;
    is_known.then(|| available_blocks.saturating_mul(block_bytes))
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

/// Runs `look` with another user's file identity.
pub fn as_user<T>(uid: u32, gid: u32, look: impl FnOnce() -> T) -> T {
    let own_gid = setfsgid(gid);
    let own_uid = setfsuid(uid);
    let seen = look();
    setfsuid(own_uid as u32);
    setfsgid(own_gid as u32);
    seen
}

/// The extended attributes that can be read, without following a link.
pub fn xattrs(path: &CStr) -> Vec<(Vec<u8>, Vec<u8>)> {
    /// The kernel's limit, for the list of names as for one value.
    const MAX_BYTES: usize = 64 << 10;
    let filled = |call: &dyn Fn(*mut u8) -> isize| {
        let mut buffer = Vec::with_capacity(MAX_BYTES);
        let length = usize::try_from(call(buffer.as_mut_ptr())).ok()?;
        // SAFETY: the call has written so many bytes.
        unsafe { buffer.set_len(length) };
        Some(buffer.to_vec())
    };
    // SAFETY: the strings end in NUL, and the buffer has the size that is given.
    let names = filled(&|buffer| unsafe { llistxattr(path.as_ptr(), buffer, MAX_BYTES) }).unwrap_or_default();
    let with_value = |name: &[u8]| {
        let name = CStr::from_bytes_with_nul(name).ok()?;
        // SAFETY: as above.
        let value = filled(&|buffer| unsafe { lgetxattr(path.as_ptr(), name.as_ptr(), buffer, MAX_BYTES) })?;
        Some((name.to_bytes().to_vec(), value))
    };
    names.split_inclusive(|&byte| byte == 0).filter_map(with_value).collect()
}

/// With no value, removes it. What may not be set is passed over.
pub fn set_xattr(path: &CStr, name: &CStr, value: Option<&[u8]>) {
    // SAFETY: the strings end in NUL, and the value has the size that is given.
    match value {
        Some(value) => unsafe { lsetxattr(path.as_ptr(), name.as_ptr(), value.as_ptr(), value.len(), 0) },
        None => unsafe { lremovexattr(path.as_ptr(), name.as_ptr()) },
    };
}

/// Sets the times of the last access and the last change, without following a link.
pub fn set_times(path: &CStr, nanoseconds: u64) {
    const WORKING_DIRECTORY: c_int = -100;
    const NO_FOLLOW: c_int = 0x100;
    let time = [(nanoseconds / NS_IN_A_SECOND) as i64, (nanoseconds % NS_IN_A_SECOND) as i64];
    // SAFETY: the string ends in NUL, and two 64-bit numbers are the layout of `struct timespec`.
    unsafe { utimensat(WORKING_DIRECTORY, path.as_ptr(), &[time, time], NO_FOLLOW) };
}

pub fn make_pipe(path: &CStr) -> io::Result<()> {
    // SAFETY: the string ends in NUL.
    if unsafe { mkfifo(path.as_ptr(), 0o600) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn read_clock(clock: c_int) -> Option<u64> {
    let mut time = [0; 2];
    // SAFETY: two 64-bit numbers are the layout of `struct timespec`.
    (unsafe { clock_gettime(clock, &mut time) } == 0).then(|| time[0] as u64 * NS_IN_A_SECOND + time[1] as u64)
}

/// The CPU time of all of a process's threads. `None` once it is gone.
pub fn cpu_ns(pid: i32) -> Option<u64> {
    const OF_SCHEDULER: c_int = 2;
    read_clock(!pid << 3 | OF_SCHEDULER)
}

pub fn uptime_ns() -> u64 {
    const SINCE_BOOT: c_int = 7;
    read_clock(SINCE_BOOT).unwrap_or_default()
}

pub fn open_inotify() -> Option<File> {
    const CLOSE_ON_EXEC: c_int = 0o2_000_000;
    match inotify_init1(CLOSE_ON_EXEC) {
        -1 => None,
        // SAFETY: the descriptor is new and has no other owner.
        fd => Some(unsafe { File::from_raw_fd(fd) }),
    }
}

/// Returns the number that its events carry.
pub fn add_watch(inotify: &File, path: &Path, mask: u32) -> io::Result<i32> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the string ends in NUL.
    match unsafe { inotify_add_watch(inotify.as_raw_fd(), path.as_ptr(), mask) } {
        -1 => Err(io::Error::last_os_error()),
        watch => Ok(watch),
    }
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

/// One instruction of a seccomp filter: its code, where it jumps if true and if false, and its operand.
#[repr(C)]
pub struct Instruction(pub u16, pub u8, pub u8, pub u32);

/// A system call that waits for its listener: the kernel's `struct seccomp_notif`.
#[repr(C)]
#[derive(Default)]
pub struct HeldCall {
    id: u64,
    pub pid: u32,
    flags: u32,
    pub number: u32,
    architecture: u32,
    address: u64,
    pub arguments: [u64; 6],
}

/// Puts this thread and its future children under `filter`, and returns the listener for the calls that it holds.
pub fn hold_calls(filter: &[Instruction]) -> Option<File> {
    const SECCOMP: c_long = if cfg!(target_arch = "x86_64") { 317 } else { 277 };
    const SET_FILTER: c_ulong = 1;
    const NEW_LISTENER: c_ulong = 8;
    /// Without it, older kernels slow the filtered processes down.
    const KEEP_SPECULATION: c_ulong = 4;
    #[repr(C)]
    struct Program(u16, *const Instruction);
    set_option(PR_SET_NO_NEW_PRIVS, 1);
    let program = Program(filter.len() as u16, filter.as_ptr());
    // SAFETY: the program outlives the call, and a descriptor that is returned has no other owner.
    match unsafe { syscall(SECCOMP, SET_FILTER, NEW_LISTENER | KEEP_SPECULATION, &program) } {
        -1 => None,
        fd => Some(unsafe { File::from_raw_fd(fd as RawFd) }),
    }
}

/// `None` when the caller died while it waited.
pub fn next_held_call(listener: &File) -> Option<HeldCall> {
    const RECEIVE: c_ulong = 0xc050_2100;
    let mut call = HeldCall::default();
    // SAFETY: `call` has the size that the request encodes.
    (unsafe { ioctl(listener.as_raw_fd(), RECEIVE, &mut call) } == 0).then_some(call)
}

pub fn let_call_through(listener: &File, call: &HeldCall) {
    const SEND: c_ulong = 0xc018_2101;
    const CONTINUE: u32 = 1;
    #[repr(C)]
    struct Answer(u64, i64, i32, u32);
    // SAFETY: the answer has the size that the request encodes.
    unsafe { ioctl(listener.as_raw_fd(), SEND, &Answer(call.id, 0, 0, CONTINUE)) };
}
