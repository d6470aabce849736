//! Notes which process of a command ran, opened and wrote what. A seccomp filter holds each such call until it is noted.
//!
//! The filter slows those calls and disables setuid, so only experiments are traced.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};

use crate::link;
use crate::process::{self, Process, Table};
use crate::protocol::{Call, Reply, TESTS, TRIPWIRE};
use crate::sys::{self, HeldCall};
use crate::syscalls::{self, Effect, Syscall};

const MAX_CALLS: usize = 200_000;
const CALLS_IN_A_REPLY: usize = 200;
const MAX_LINKS: usize = 10;

pub struct Trace(Arc<Mutex<Tracer>>);

struct Tracer {
    agents_files: HashSet<PathBuf>,
    /// A copy of a test is that test too.
    names_of_tests: HashSet<PathBuf>,
    calls: Vec<Call>,
    known: HashSet<i32>,
    /// The processes that have asked to run a program, each with the agent's files on the way to it.
    starting: HashMap<i32, Vec<PathBuf>>,
    noted: HashSet<(i32, PathBuf)>,
}

impl Trace {
    /// Traces the children that this thread starts from now on. `None` where the kernel cannot.
    pub fn begin(agents_files: &[String]) -> Option<Self> {
        // Before Linux 5.5 a held call cannot be let through.
        if kernel_version()? < (5, 5) {
            return None;
        }
        let tracer = Arc::new(Mutex::new(Tracer {
            agents_files: agents_files.iter().map(PathBuf::from).collect(),
            names_of_tests: names_below(TESTS.as_ref()),
            calls: Vec::new(),
            known: HashSet::new(),
            starting: HashMap::new(),
            noted: HashSet::new(),
        }));
        let (sender, listeners) = channel::<File>();
        let listening = tracer.clone();
        // Started before the filter, or it would hold its own calls.
        std::thread::spawn(move || {
            let Ok(listener) = listeners.recv() else { return };
            loop {
                let Some(call) = sys::next_held_call(&listener) else { continue };
                listening.lock().unwrap().note(&call);
                sys::let_call_through(&listener, &call);
            }
        });
        sender.send(sys::hold_calls(&syscalls::filter())?).ok()?;
        Some(Self(tracer))
    }

    pub fn send(self) {
        let calls = std::mem::take(&mut self.0.lock().unwrap().calls);
        for some in calls.chunks(CALLS_IN_A_REPLY) {
            link::send(&Reply::Traced { calls: some.to_vec() });
        }
    }
}

impl Tracer {
    fn note(&mut self, held: &HeldCall) {
        let Some(pid) = process::leader_of(held.pid as i32).filter(|&pid| pid != std::process::id() as i32) else {
            return;
        };
        let Some(syscall) = syscalls::find(held.number) else { return };
        self.meet(pid);
        match syscall.effect {
            Effect::Exit => self.note_exit(pid, held.arguments[0] & 0xff),
            Effect::Unseen => self.push(Call::Gap),
            Effect::Run => {
                let names = path_of(held, syscall).map(|path| names_of(&path)).unwrap_or_default();
                let exists = names.last().is_none_or(|last| last.exists());
                // A search of PATH asks for many that are not there.
                if exists {
                    self.starting.insert(pid, names);
                }
            }
            Effect::Open | Effect::Write => match path_of(held, syscall) {
                Some(path) if syscall.writes(held) => self.note_write(pid, &path),
                Some(path) => self.note_opening(pid, names_of(&path), false),
                None if syscall.writes(held) => self.push(Call::Gap),
                None => {}
            },
        }
    }

    /// Tells of a process that is new, or that has started the program which it asked for.
    fn meet(&mut self, pid: i32) {
        if self.known.insert(pid) {
            let parent = Process::read(pid).map_or(0, |process| process.parent);
            if parent > 1 && parent != std::process::id() as i32 {
                self.meet(parent);
            }
            self.push(Call::Began { pid: pid as u64, parent: parent as u64 });
        }
        let Some(mut names) = self.starting.remove(&pid) else { return };
        let link = |name: &str| process::as_owner(pid, || fs::read_link(format!("/proc/{pid}/{name}")).ok()).flatten();
        let command_line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let words = command_line.strip_suffix(&[0]).unwrap_or(&command_line).split(|&byte| byte == 0);
        let argv = words.take(16).map(|word| format!("{:.200}", String::from_utf8_lossy(word))).collect();
        let cwd = link("cwd").unwrap_or_default().to_string_lossy().into_owned();
        self.push(Call::Ran { pid: pid as u64, argv, cwd });
        // The kernel opens a script's interpreter by itself.
        names.extend(link("exe"));
        self.note_opening(pid, names, true);
    }

    fn note_opening(&mut self, pid: i32, names: Vec<PathBuf>, runs: bool) {
        for path in BTreeSet::from_iter(names) {
            let is_test = path.starts_with(TESTS) && !path.is_dir();
            let is_copy = path.file_name().is_some_and(|name| self.names_of_tests.contains(Path::new(name)));
            let is_wanted =
                (is_test || is_copy || self.agents_files.contains(&path)) && path.symlink_metadata().is_ok();
            // The opens of a test are counted against those that the watch has seen.
            let is_new = || is_test || runs || !self.noted.contains(&(pid, path.clone()));
            if (is_wanted && is_new()) || path == Path::new(TRIPWIRE) {
                self.push(Call::Opened { pid: pid as u64, path: path.to_string_lossy().into_owned(), runs });
                self.noted.insert((pid, path));
            }
        }
    }

    fn note_write(&mut self, pid: i32, path: &Path) {
        for path in names_of(path).into_iter().filter(|it| it.starts_with(TESTS) || it.starts_with("/logs")) {
            self.push(Call::Wrote { pid: pid as u64, path: path.to_string_lossy().into_owned() });
        }
    }

    /// Its children are met first, while they still have it for a parent.
    fn note_exit(&mut self, pid: i32, status: u64) {
        let processes = Table::read().map(|table| table.processes).unwrap_or_default();
        for child in processes.iter().filter(|it| it.parent == pid) {
            if !self.known.contains(&child.pid) {
                self.meet(child.pid);
            }
        }
        self.push(Call::Exited { pid: pid as u64, status });
    }

    fn push(&mut self, call: Call) {
        match self.calls.len() {
            ..MAX_CALLS => self.calls.push(call),
            MAX_CALLS => self.calls.push(Call::Gap),
            _ => {}
        }
    }
}

/// The path with its folder resolved, and then each that its links lead to.
fn names_of(path: &Path) -> Vec<PathBuf> {
    let resolve = |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let follow = |link: &PathBuf| resolve(&link.parent()?.join(fs::read_link(link).ok()?));
    std::iter::successors(resolve(path), follow).take(MAX_LINKS).collect()
}

fn names_below(folder: &Path) -> HashSet<PathBuf> {
    let mut names = HashSet::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            names.extend(names_below(&entry.path()));
        } else if entry.file_name() != "__init__.py" {
            names.insert(entry.file_name().into());
        }
    }
    names
}

fn path_of(held: &HeldCall, syscall: &Syscall) -> Option<PathBuf> {
    const WORKING_DIRECTORY: i32 = -100;
    let process = PathBuf::from(format!("/proc/{}", held.pid));
    let folder = match syscall.folder.map_or(WORKING_DIRECTORY, |index| held.arguments[index] as i32) {
        WORKING_DIRECTORY => process.join("cwd"),
        descriptor => process.join(format!("fd/{descriptor}")),
    };
    process::as_owner(held.pid as i32, || {
        let mut memory = [0; 4096];
        let length = File::open(process.join("mem")).ok()?.read_at(&mut memory, held.arguments[syscall.path]).ok()?;
        let path = Path::new(OsStr::from_bytes(memory[..length].split(|&byte| byte == 0).next()?));
        Some(if path.is_absolute() { path.to_owned() } else { fs::read_link(folder).ok()?.join(path) })
    })?
}

fn kernel_version() -> Option<(u32, u32)> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
