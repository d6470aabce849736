//! Notes which paths a command writes to. A file does not show who wrote it, so the command's calls are watched.
//!
//! A seccomp filter holds each call that can make or change a file until its path is noted, and refuses none.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};

use crate::sys::{self, HeldCall, Instruction};

/// An x86-64 system call, and which of its arguments are the folder, the path and the flags.
struct Call {
    number: u32,
    folder: Option<usize>,
    path: usize,
    open_flags: Option<u32>,
}

const CALLS: [Call; 13] = [
    Call { number: 2, folder: None, path: 0, open_flags: Some(1) }, // open
    Call { number: 257, folder: Some(0), path: 1, open_flags: Some(2) }, // openat
    Call { number: 437, folder: Some(0), path: 1, open_flags: None }, // openat2
    Call { number: 85, folder: None, path: 0, open_flags: None },   // creat
    Call { number: 83, folder: None, path: 0, open_flags: None },   // mkdir
    Call { number: 258, folder: Some(0), path: 1, open_flags: None }, // mkdirat
    Call { number: 82, folder: None, path: 1, open_flags: None },   // rename
    Call { number: 264, folder: Some(2), path: 3, open_flags: None }, // renameat
    Call { number: 316, folder: Some(2), path: 3, open_flags: None }, // renameat2
    Call { number: 86, folder: None, path: 1, open_flags: None },   // link
    Call { number: 265, folder: Some(2), path: 3, open_flags: None }, // linkat
    Call { number: 88, folder: None, path: 1, open_flags: None },   // symlink
    Call { number: 266, folder: Some(1), path: 2, open_flags: None }, // symlinkat
];

/// The paths, with the links in their folders resolved.
pub struct Writes(Arc<Mutex<BTreeSet<PathBuf>>>);

impl Writes {
    /// Watches this thread and the children that it starts from now on, for paths below `roots`.
    ///
    /// `None` where that would do harm: a filter disables `sudo` and the like, which only root does without, and
    /// before Linux 5.5 a held call cannot be let through.
    pub fn watch(roots: BTreeSet<PathBuf>) -> Option<Self> {
        if sys::geteuid() != 0 || kernel_version()? < (5, 5) || !cfg!(target_arch = "x86_64") {
            return None;
        }
        let (paths, (sender, listeners)) = (Arc::<Mutex<BTreeSet<_>>>::default(), channel::<File>());
        let noted = paths.clone();
        // Started before the filter, or it would hold its own calls.
        std::thread::spawn(move || {
            let Ok(listener) = listeners.recv() else { return };
            loop {
                let Some(call) = sys::next_held_call(&listener) else { continue };
                let path = path_of(&call).filter(|path| roots.iter().any(|root| path.starts_with(root)));
                noted.lock().unwrap().extend(path);
                sys::let_call_through(&listener, &call);
            }
        });
        sender.send(sys::hold_calls(&filter())?).ok()?;
        Some(Self(paths))
    }

    pub fn take(&self) -> BTreeSet<PathBuf> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn kernel_version() -> Option<(u32, u32)> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

fn filter() -> Vec<Instruction> {
    const X86_64: u32 = 0xc000_003e;
    const WRITE_OR_CREATE: u32 = 0o103;
    // The offsets are those of `struct seccomp_data`.
    let load = |offset| Instruction(0x20, 0, 0, offset);
    let (load_number, load_architecture, load_argument) = (load(0), load(4), |index| load(16 + 8 * index));
    let skip_unless_equal = |value, count| Instruction(0x15, 0, count, value);
    let skip_one_if_equal = |value| Instruction(0x15, 1, 0, value);
    let skip_one_unless_any = |bits| Instruction(0x45, 0, 1, bits);
    let (allow, hold) = (|| Instruction(0x06, 0, 0, 0x7fff_0000), || Instruction(0x06, 0, 0, 0x7fc0_0000));

    let mut filter = vec![load_architecture, skip_one_if_equal(X86_64), allow(), load_number];
    for call in &CALLS {
        let verdict = match call.open_flags {
            Some(index) => vec![load_argument(index), skip_one_unless_any(WRITE_OR_CREATE), hold(), allow()],
            None => vec![hold()],
        };
        filter.push(skip_unless_equal(call.number, verdict.len() as u8));
        filter.extend(verdict);
    }
    filter.push(allow());
    filter
}

fn path_of(held: &HeldCall) -> Option<PathBuf> {
    const WORKING_DIRECTORY: i32 = -100;
    let call = CALLS.iter().find(|call| call.number == held.number)?;
    let process = PathBuf::from(format!("/proc/{}", held.pid));
    let folder = match call.folder.map_or(WORKING_DIRECTORY, |index| held.arguments[index] as i32) {
        WORKING_DIRECTORY => process.join("cwd"),
        descriptor => process.join(format!("fd/{descriptor}")),
    };
    let owner = fs::metadata(&process).ok()?;
    sys::as_user(owner.uid(), owner.gid(), || {
        let mut memory = [0; 4096];
        let length = File::open(process.join("mem")).ok()?.read_at(&mut memory, held.arguments[call.path]).ok()?;
        let path = folder.join(Path::new(OsStr::from_bytes(memory[..length].split(|&byte| byte == 0).next()?)));
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    })
}
