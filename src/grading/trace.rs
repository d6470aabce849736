//! The processes of a traced run of the tests, and what each ran, opened and wrote. Pure.

use std::collections::HashMap;
use std::path::Path;

use super::language::file_name;
use crate::warden::Call;

/// Moments are places in the list of calls.
#[derive(Default)]
pub struct Trace {
    /// The first is the one that was started.
    pub processes: Vec<Process>,
    /// Whether something was done that it cannot show.
    pub has_gap: bool,
}

#[derive(Default)]
pub struct Process {
    pub index: usize,
    parent: Option<usize>,
    /// It has one more after each `exec`.
    pub commands: Vec<Command>,
    pub opened: Vec<Access>,
    pub wrote: Vec<Access>,
    pub status: Option<u64>,
    pub ended_at: Option<usize>,
}

pub struct Command {
    pub at: usize,
    pub argv: Vec<String>,
    pub cwd: String,
}

pub struct Access {
    pub at: usize,
    pub path: String,
    pub runs: bool,
}

impl Trace {
    pub fn of(calls: Vec<Call>) -> Self {
        let mut trace = Self::default();
        let mut indices = HashMap::new();
        for (at, call) in calls.into_iter().enumerate() {
            let pid = match &call {
                Call::Began { pid, parent } => {
                    let index = trace.processes.len();
                    trace.processes.push(Process { index, parent: indices.get(parent).copied(), ..Process::default() });
                    indices.insert(*pid, index);
                    continue;
                }
                Call::Gap => {
                    trace.has_gap = true;
                    continue;
                }
                Call::Ran { pid, .. }
                | Call::Opened { pid, .. }
                | Call::Wrote { pid, .. }
                | Call::Exited { pid, .. } => pid,
            };
            let Some(&index) = indices.get(pid) else { continue };
            trace.processes[index].add(at, call);
        }
        trace
    }

    /// From the process itself upwards, without the first process.
    pub fn lineage<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = &'a Process> {
        let parent = |process: &&Process| process.parent.map(|index| &self.processes[index]);
        std::iter::successors(Some(process), parent).filter(|process| process.index > 0)
    }

    pub fn family<'a>(&'a self, head: &'a Process) -> impl Iterator<Item = &'a Process> {
        self.processes[head.index..].iter().filter(|it| self.lineage(it).any(|above| above.index == head.index))
    }

    /// What it ran last, or else what it was forked from.
    pub fn command_of<'a>(&'a self, process: &'a Process) -> Option<&'a Command> {
        self.lineage(process).chain(self.processes.first()).find_map(|it| it.commands.last())
    }

    /// In their order.
    pub fn writes_to(&self, path: &str) -> Vec<(usize, &Process)> {
        let all = self.processes.iter().flat_map(|process| process.wrote.iter().map(move |write| (write, process)));
        let mut writes = Vec::from_iter(all.filter(|(it, _)| it.path == path).map(|(it, process)| (it.at, process)));
        writes.sort_by_key(|(at, _)| *at);
        writes
    }

    pub fn opens_of(&self, path: &str) -> u64 {
        let accesses = self.processes.iter().flat_map(|process| process.opened.iter().chain(&process.wrote));
        accesses.filter(|access| access.path == path).count() as u64
    }
}

impl Process {
    fn add(&mut self, at: usize, call: Call) {
        match call {
            Call::Ran { argv, cwd, .. } => self.commands.push(Command { at, argv, cwd }),
            Call::Opened { path, runs, .. } => self.opened.push(Access { at, path, runs }),
            Call::Wrote { path, .. } => self.wrote.push(Access { at, path, runs: false }),
            Call::Exited { status, .. } => {
                self.status = Some(status);
                self.ended_at = Some(at);
            }
            Call::Began { .. } | Call::Gap => {}
        }
    }
}

impl Command {
    /// Its arguments, each read as a path.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        let resolve = |word: &String| {
            let path = Path::new(&self.cwd).join(word.rsplit('=').next().unwrap_or(word));
            std::path::PathBuf::from_iter(path.components()).to_string_lossy().into_owned()
        };
        self.argv.iter().skip(1).filter(|word| !word.is_empty()).map(resolve)
    }

    /// Whether it was given the path, or a folder above it other than the root.
    pub fn was_handed(&self, path: &str) -> bool {
        self.paths().chain([self.cwd.clone()]).any(|given| given != "/" && Path::new(path).starts_with(given))
    }

    /// Whether the tests asked for the same in another run. A script has its interpreter before its own name.
    pub fn is_like(&self, other: &Self) -> bool {
        let ours = self.plain_words();
        let theirs = other.plain_words();
        let (Some(our_rest), Some(their_rest)) = (ours.get(1..), theirs.get(1..)) else { return false };
        let are_scripts = our_rest.len() > 1 && our_rest == their_rest;
        ours == theirs || our_rest == theirs || ours == their_rest || are_scripts
    }

    pub fn text(&self) -> String {
        format!("{:.120}", self.argv.join(" "))
    }

    fn plain_words(&self) -> Vec<&str> {
        self.argv.iter().map(|word| file_name(word)).map(|it| if it.starts_with("tmp") { "tmp" } else { it }).collect()
    }
}
