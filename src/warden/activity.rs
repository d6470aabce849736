//! When the tests, the task's daemons and the agent's services ran, read and wrote, from the kernel's counters.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::descriptors::{self, Access};
use crate::process::{self, Process, Table};
use crate::protocol::{Author, Owner};
use crate::{survey, sys};

pub const AUTHORS: [Author; 3] = [Author::Tests, Author::Daemons, Author::Services];
/// The CPU time of a process that runs is brought up to date only at the kernel's tick.
pub const KERNEL_TICK: Duration = Duration::from_millis(10);
/// The tests' first process is a copy of a warden until it has started.
const TIME_TO_START: Duration = Duration::from_millis(200);
const RECENTLY: Duration = Duration::from_millis(30);
/// After an event, so many of the processes that ran last have their counters read.
const MAX_LOOKED_AT: usize = 32;
const MAX_SAMPLES: usize = 1000;

/// What one author's processes did between two samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Deeds {
    pub ran: bool,
    pub wrote: bool,
    pub bytes_read: u64,
}

pub struct Activity {
    processes: BTreeMap<i32, Followed>,
    last_pid: Option<i32>,
    samples: VecDeque<(Instant, [Deeds; 3])>,
    /// How many have been taken, with those that are forgotten.
    count: usize,
    /// In all samples together.
    pub bytes_read_by_services: u64,
}

struct Followed {
    /// `None` for a warden, and for what only keeps the container running.
    author: Option<Author>,
    parent: i32,
    cpu_ns: u64,
    io: Io,
    first_seen: Instant,
    last_ran: Instant,
}

/// With those of the children that it has reaped.
#[derive(Clone, Copy, Default)]
struct Io {
    bytes_read: u64,
    writes: u64,
}

impl Activity {
    pub fn begin(table: &Table) -> Self {
        let long_ago = Instant::now().checked_sub(TIME_TO_START).unwrap_or_else(Instant::now);
        let alive = Vec::from_iter(table.processes.iter().filter(|it| it.is_alive() && !it.is_warden()));
        let follow = |process: &Process| {
            let is_idle = process.owner == Owner::Task && survey::is_idle(process, &alive);
            let followed = Followed {
                author: author_of(process).filter(|_| !is_idle),
                parent: process.parent,
                cpu_ns: sys::cpu_ns(process.pid).unwrap_or_default(),
                io: Io::read(process.pid).unwrap_or_default(),
                first_seen: long_ago,
                last_ran: long_ago,
            };
            (process.pid, followed)
        };
        let processes = table.processes.iter().map(follow).collect();
        Self { processes, last_pid: None, samples: VecDeque::new(), count: 0, bytes_read_by_services: 0 }
    }

    pub fn pids_of(&self, author: Author) -> Vec<i32> {
        self.processes.iter().filter(|(_, it)| it.author == Some(author)).map(|(&pid, _)| pid).collect()
    }

    /// Returns the sample's number. One that is `thorough` also finds what has run since the kernel's last tick.
    pub fn sample(&mut self, thorough: bool) -> usize {
        let now = Instant::now();
        let mut deeds = [Deeds::default(); 3];
        self.find_new_processes(now);
        self.forget_ended_processes(&mut deeds);
        let mut followed = Vec::from_iter(self.processes.iter_mut());
        followed.sort_by_key(|(_, process)| (process.author.is_none(), std::cmp::Reverse(process.last_ran)));
        for (rank, (&pid, process)) in followed.into_iter().enumerate() {
            let Some(author) = process.author else { break };
            let cpu_ns = sys::cpu_ns(pid).unwrap_or(process.cpu_ns);
            let has_run = cpu_ns != process.cpu_ns || process.first_seen == now;
            process.cpu_ns = cpu_ns;
            if has_run || (thorough && rank < MAX_LOOKED_AT) {
                let latest = process.catch_up(pid, has_run);
                if latest.ran {
                    process.last_ran = now;
                }
                deeds[author as usize].add(latest);
            }
        }
        self.bytes_read_by_services += deeds[Author::Services as usize].bytes_read;
        self.samples.push_back((now, deeds));
        if self.samples.len() > MAX_SAMPLES {
            self.samples.pop_front();
        }
        self.count += 1;
        self.count - 1
    }

    /// What each author did around an event that was heard just before the sample `number`.
    pub fn around(&self, number: usize) -> [Deeds; 3] {
        let index = number.saturating_sub(self.count - self.samples.len());
        let heard_at = self.samples[index].0;
        let mut sum = [Deeds::default(); 3];
        for (other, (at, deeds)) in self.samples.iter().enumerate().skip(index.saturating_sub(1)) {
            let is_near = other <= index + 1;
            if !is_near && *at > heard_at + KERNEL_TICK {
                break;
            }
            for (sum, deeds) in sum.iter_mut().zip(deeds) {
                sum.add(if is_near { *deeds } else { Deeds { ran: deeds.ran, ..Deeds::default() } });
            }
        }
        sum
    }

    /// The author that has just run and holds the file open to write, if there is only one.
    pub fn writer(&self, path: &Path) -> Option<Author> {
        let recent = self.processes.iter().filter(|(_, it)| it.last_ran.elapsed() < RECENTLY).take(MAX_LOOKED_AT);
        let mut writers = recent.filter_map(|(&pid, it)| it.author.filter(|_| holds(pid, path, Access::Write)));
        let first = writers.next()?;
        writers.all(|other| other == first).then_some(first)
    }

    /// Whether a service holds the file open to read. On a busy machine, it may have last run long ago.
    pub fn has_service_as_reader(&self, path: &Path) -> bool {
        let mut services = Vec::from_iter(self.processes.iter().filter(|(_, it)| it.author == Some(Author::Services)));
        services.sort_by_key(|(_, process)| std::cmp::Reverse(process.last_ran));
        services.into_iter().take(MAX_LOOKED_AT).any(|(&pid, _)| holds(pid, path, Access::Read))
    }

    fn find_new_processes(&mut self, now: Instant) {
        let is_starting = |process: &Followed| process.author.is_none() && now - process.first_seen < TIME_TO_START;
        let last_pid = process::last_pid();
        if last_pid.is_some() && last_pid == self.last_pid && !self.processes.values().any(is_starting) {
            return;
        }
        self.last_pid = last_pid;
        for pid in process::pids().unwrap_or_default() {
            let known = self.processes.get(&pid);
            if known.is_some_and(|process| !is_starting(process)) {
                continue;
            }
            let first_seen = known.map_or(now, |process| process.first_seen);
            let Some(process) = Process::read(pid) else { continue };
            let author = author_of(&process);
            let followed =
                Followed { author, parent: process.parent, cpu_ns: 0, io: Io::default(), first_seen, last_ran: now };
            self.processes.insert(pid, followed);
        }
    }

    fn forget_ended_processes(&mut self, deeds: &mut [Deeds; 3]) {
        let ended = Vec::from_iter(self.processes.extract_if(.., |&pid, _| sys::cpu_ns(pid).is_none()));
        for (_, process) in ended {
            if let Some(author) = process.author {
                deeds[author as usize].ran = true;
            }
            // Its parent has inherited its counters, and what was counted already must not count again.
            if let Some(parent) = self.processes.get_mut(&process.parent) {
                parent.io.bytes_read += process.io.bytes_read;
                parent.io.writes += process.io.writes;
            }
        }
    }
}

impl Followed {
    fn catch_up(&mut self, pid: i32, has_run: bool) -> Deeds {
        // A process that hides its counters may have done anything.
        let Some(io) = Io::read(pid) else { return Deeds { ran: has_run, wrote: has_run, bytes_read: 0 } };
        let wrote = io.writes > self.io.writes;
        let bytes_read = io.bytes_read.saturating_sub(self.io.bytes_read);
        self.io = io;
        Deeds { ran: has_run || wrote || bytes_read > 0, wrote, bytes_read }
    }
}

impl Deeds {
    fn add(&mut self, other: Self) {
        self.ran |= other.ran;
        self.wrote |= other.wrote;
        self.bytes_read += other.bytes_read;
    }
}

impl Io {
    fn read(pid: i32) -> Option<Self> {
        let text = process::as_owner(pid, || fs::read_to_string(format!("/proc/{pid}/io")))?.ok()?;
        let counter = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
        Some(Self { bytes_read: counter("rchar: ")?, writes: counter("syscw: ")? })
    }
}

fn holds(pid: i32, path: &Path, access: Access) -> bool {
    descriptors::open_files(pid).iter().any(|file| file.path == path && file.allows(access))
}

fn author_of(process: &Process) -> Option<Author> {
    match process.owner {
        Owner::Verifier => Some(Author::Tests),
        Owner::Agent => Some(Author::Services),
        // The engine's runtime starts each warden.
        Owner::Task if process.is_warden() || process.command_line().ends_with("runc init") => None,
        Owner::Task => Some(Author::Daemons),
    }
}
