//! Lets the agent's frozen processes run during a grading: all of them, or each service once it is called.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::descriptors::{self, Socket};
use crate::process::{Process, Table};
use crate::protocol::{Owner, Release, WatchPlan};
use crate::sys;

const LOOK_FOR_CALLS: Duration = Duration::from_millis(20);
/// About what Harbor takes from the agent's end to the tests' start, which is all the time that a server gets there.
const LEAST_WARM_UP: Duration = Duration::from_millis(1500);
const MOST_WARM_UP: Duration = Duration::from_secs(4);
const MAX_NAMED: usize = 100;

pub struct Services {
    on_call: Vec<OnCall>,
    /// Whether any was asleep or awake at all.
    pub may_run: bool,
    /// If present, only a process with one of these words in its command may run to read a terminal.
    terminal_readers: Option<Vec<String>>,
    looked_at: Instant,
    /// With their command lines.
    pub released: Vec<(u64, String)>,
}

/// A frozen process that listens.
struct OnCall {
    pid: i32,
    /// As they were before the tests: a connection that waited then is not the tests'.
    sockets: Vec<Socket>,
    /// Whether it has a client already, as a database has the server in front of it.
    has_client: bool,
}

impl Services {
    pub fn new(plan: &WatchPlan, table: &Table) -> Self {
        let of_agent = Vec::from_iter(table.processes.iter().filter(|it| it.owner == Owner::Agent && it.is_alive()));
        let mut on_call = Vec::new();
        if matches!(plan.services, Release::OnCall | Release::WithinWake) && !of_agent.is_empty() {
            let sockets = descriptors::sockets();
            let frozen = of_agent.iter().filter(|it| it.is_frozen() && !is_helper(it, &plan.helpers));
            on_call.extend(frozen.filter_map(|process| OnCall::of(process.pid, &sockets)));
        }
        let runs = |process: &&Process| plan.services == Release::All || !process.is_frozen();
        let may_run = !on_call.is_empty() || of_agent.iter().any(runs);
        let terminal_readers = (plan.services == Release::WithinWake).then(|| plan.helpers.clone());
        Self { on_call, may_run, terminal_readers, looked_at: Instant::now(), released: Vec::new() }
    }

    pub fn release_all(&mut self, table: &Table) {
        self.release(table.processes.iter().filter(|it| it.owner == Owner::Agent));
    }

    /// Wakes the services that somebody has connected to.
    pub fn answer_calls(&mut self) -> io::Result<()> {
        if self.on_call.is_empty() || self.looked_at.elapsed() < LOOK_FOR_CALLS {
            return Ok(());
        }
        let sockets = descriptors::sockets_among(self.on_call.iter().flat_map(|service| &service.sockets));
        self.looked_at = Instant::now();
        let is_called = |service: &OnCall| {
            let has_more =
                |now: &Socket| service.sockets.iter().any(|it| it.inode == now.inode && now.waiting > it.waiting);
            sockets.iter().any(has_more)
        };
        if !self.on_call.iter().any(is_called) {
            return Ok(());
        }
        let called = self.on_call.extract_if(.., |service| is_called(service) || service.has_client);
        let called = BTreeSet::from_iter(called.map(|service| service.pid));
        let table = Table::read()?;
        let mut family = table.family(|process| called.contains(&process.pid));
        family.extend(readers_of_output(&family, &table, self.terminal_readers.as_deref()));
        self.on_call.retain(|service| !family.contains(&service.pid));
        self.release(table.processes.iter().filter(|it| it.owner == Owner::Agent && family.contains(&it.pid)));
        Ok(())
    }

    /// Children first, or a shell with job control would find its job stopped.
    fn release<'a>(&mut self, processes: impl Iterator<Item = &'a Process>) {
        for process in processes.filter(|process| process.is_alive()) {
            let name = if self.released.len() < MAX_NAMED { process.command_line() } else { String::new() };
            self.released.push((process.pid as u64, name));
            sys::signal(process.pid, sys::SIGCONT);
        }
    }
}

impl OnCall {
    fn of(pid: i32, all: &[Socket]) -> Option<Self> {
        let held = BTreeSet::from_iter(descriptors::open_files(pid).iter().filter_map(|file| file.socket_inode()));
        let sockets = Vec::from_iter(all.iter().filter(|it| it.listens && held.contains(&it.inode)).cloned());
        let is_accepted = |other: &Socket| !other.listens && other.inode != 0;
        let has_client = sockets.iter().any(|own| all.iter().any(|other| is_accepted(other) && own.serves(other)));
        (!sockets.is_empty()).then_some(Self { pid, sockets, has_client })
    }
}

/// A service whose pipe or terminal nobody reads comes to a halt.
fn readers_of_output(family: &BTreeSet<i32>, table: &Table, terminal_readers: Option<&[String]>) -> Vec<i32> {
    let is_output = |file: &descriptors::OpenFile| [1, 2].contains(&file.number);
    let files = family.iter().flat_map(|&pid| descriptors::open_files(pid)).filter(is_output);
    let outputs = BTreeSet::<PathBuf>::from_iter(files.map(|file| file.path));
    let has_terminal = outputs.iter().any(|path| path.starts_with("/dev/pts"));
    let is_reader = |process: &&Process| {
        let reads_terminals = has_terminal && terminal_readers.is_none_or(|words| is_helper(process, words));
        descriptors::open_files(process.pid).iter().any(|file| {
            let is_pipe = file.number == 0 && file.path.to_string_lossy().starts_with("pipe:");
            (is_pipe && outputs.contains(&file.path)) || (reads_terminals && file.path.ends_with("ptmx"))
        })
    };
    table.processes.iter().filter(|it| it.owner == Owner::Agent).filter(is_reader).map(|it| it.pid).collect()
}

fn is_helper(process: &Process, helpers: &[String]) -> bool {
    let command = process.command_line();
    helpers.iter().any(|word| command.contains(word))
}

/// Lets what the agent has just started get ready, as the time until the tests' start does under Harbor.
pub fn warm_up(helpers: &[String]) -> io::Result<()> {
    const PAUSE: Duration = Duration::from_millis(100);
    let began = Instant::now();
    let mut cpu_before = None;
    loop {
        let table = Table::read()?;
        let of_agent = Vec::from_iter(table.processes.iter().filter(|it| it.owner == Owner::Agent && it.is_alive()));
        let is_shell_at_rest = |process: &Process| process.has_terminal && process.session == process.pid;
        let mut left = of_agent.iter().filter(|it| !is_helper(it, helpers) && !is_shell_at_rest(it)).peekable();
        if left.peek().is_none() {
            return Ok(());
        }
        let cpu_ns = Some(left.filter_map(|process| sys::cpu_ns(process.pid)).sum::<u64>());
        if began.elapsed() > MOST_WARM_UP || (began.elapsed() > LEAST_WARM_UP && cpu_ns == cpu_before) {
            return Ok(());
        }
        if cpu_before.is_none() {
            of_agent.iter().for_each(|process| sys::signal(process.pid, sys::SIGCONT));
        }
        cpu_before = cpu_ns;
        std::thread::sleep(PAUSE);
    }
}
