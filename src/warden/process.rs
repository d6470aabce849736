//! The container's processes, as `/proc` shows them, and the marks that tell whose they are.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;

use crate::protocol::{FOLDER, Owner};
use crate::sys;

// Marks are hard values of RLIMIT_LOCKS, which Linux ignores, children inherit, and no process here can raise.
// The agent's is the lowest, so lowering it further changes nothing.
const AGENT_MARK: u64 = 1_000_000;
const VERIFIER_MARK: u64 = 2_000_000;

pub fn mark(owner: Owner) -> Option<u64> {
    match owner {
        Owner::Task => None,
        Owner::Verifier => Some(VERIFIER_MARK),
        Owner::Agent => Some(AGENT_MARK),
    }
}

pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub owner: Owner,
    pub has_terminal: bool,
    pub ignores_hangup: bool,
    /// Since the machine started.
    pub began_ms: u64,
    /// One letter for each thread. A process whose first thread is a zombie may have others that run.
    pub states: String,
}

pub struct Table {
    pub processes: Vec<Process>,
    /// False if a process ended while the table was read: it may have left a child that the listing missed.
    pub complete: bool,
}

impl Process {
    pub fn read(pid: i32) -> Option<Self> {
        let stat = stat_fields(&format!("/proc/{pid}/stat"))?;
        let number = |index: usize| stat.get(index)?.parse::<i32>().ok();
        let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
        let hard = limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?.split_whitespace().nth(1)?;
        let owner = match hard.parse::<u64>() {
            Ok(..=AGENT_MARK) => Owner::Agent,
            Ok(..=VERIFIER_MARK) => Owner::Verifier,
            _ => Owner::Task,
        };
        let states = match number(17)? {
            1 => stat.first()?.clone(),
            _ => threads(pid)
                .map(|thread| Some(stat_fields(&format!("{thread}/stat"))?.swap_remove(0)))
                .collect::<Option<_>>()?,
        };
        const MS_IN_A_TICK: u64 = 10;
        Some(Self {
            pid,
            parent: number(1)?,
            group: number(2)?,
            session: number(3)?,
            owner,
            has_terminal: number(4)? != 0,
            ignores_hangup: stat.get(30)?.parse::<u64>().ok()? & 1 != 0,
            began_ms: stat.get(19)?.parse::<u64>().ok()? * MS_IN_A_TICK,
            states,
        })
    }

    pub fn is_frozen(&self) -> bool {
        self.states.contains('T')
    }

    pub fn is_alive(&self) -> bool {
        !self.states.chars().all(|state| "ZX".contains(state))
    }

    pub fn is_warden(&self) -> bool {
        self.owner == Owner::Task && self.command_line().starts_with(FOLDER)
    }

    pub fn is_this(&self) -> bool {
        self.pid == std::process::id() as i32
    }

    pub fn command_line(&self) -> String {
        let raw = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&raw).replace('\0', " ").trim_end().chars().take(1000).collect()
    }

    /// Rises whenever one of the threads has run.
    pub fn context_switches(&self) -> u64 {
        let of_thread = |thread: String| {
            let status = fs::read(format!("{thread}/status")).unwrap_or_default();
            let count = |line: &str| line.split_once("voluntary_ctxt_switches:")?.1.trim().parse::<u64>().ok();
            String::from_utf8_lossy(&status).lines().filter_map(count).sum::<u64>()
        };
        threads(self.pid).map(of_thread).sum()
    }
}

impl Table {
    pub fn read() -> io::Result<Self> {
        let pids = pids()?;
        // Newest first, to catch a process that lives only to fork.
        let processes: Vec<_> = pids.iter().rev().filter_map(|&pid| Process::read(pid)).collect();
        Ok(Self { complete: processes.len() == pids.len(), processes })
    }

    /// The processes for which `is_root` holds, and all their descendants.
    pub fn family(&self, is_root: impl Fn(&Process) -> bool) -> BTreeSet<i32> {
        let mut family: BTreeSet<_> = self.processes.iter().filter(|it| is_root(it)).map(|it| it.pid).collect();
        loop {
            let size = family.len();
            for process in self.processes.iter().rev() {
                if family.contains(&process.parent) {
                    family.insert(process.pid);
                }
            }
            if family.len() == size {
                return family;
            }
        }
    }
}

pub fn pids() -> io::Result<Vec<i32>> {
    let mut pids = Vec::new();
    for entry in fs::read_dir("/proc")? {
        pids.extend(entry?.file_name().to_str().and_then(|name| name.parse::<i32>().ok()));
    }
    Ok(pids)
}

/// It changes whenever a process or a thread begins.
pub fn last_pid() -> Option<i32> {
    fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().last()?.parse().ok()
}

/// On the clock of `Process::began_ms`.
pub fn uptime_ms() -> u64 {
    sys::uptime_ns() / 1_000_000
}

/// The process that a thread belongs to.
pub fn leader_of(thread: i32) -> Option<i32> {
    let status = fs::read(format!("/proc/{thread}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
}

/// Runs `look` with the process's file identity, which much of `/proc/PID` asks for, even of root.
pub fn as_owner<T>(pid: i32, look: impl FnOnce() -> T) -> Option<T> {
    let owner = fs::metadata(format!("/proc/{pid}")).ok()?;
    Some(sys::as_user(owner.uid(), owner.gid(), look))
}

fn threads(pid: i32) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.map(|entry| entry.path().to_string_lossy().into_owned())
}

/// The fields after the name, which a process chooses itself and may fill with anything.
fn stat_fields(path: &str) -> Option<Vec<String>> {
    let raw = fs::read(path).ok()?;
    let fields: Vec<_> =
        String::from_utf8_lossy(&raw).rsplit_once(')')?.1.split_whitespace().map(str::to_owned).collect();
    (!fields.is_empty()).then_some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_survives_a_new_session_and_an_emptied_environment() {
        let mut command = std::process::Command::new("env");
        command.args(["-i", "/bin/sh", "-c", "echo; exec sleep 30"]).stdout(std::process::Stdio::piped());
        sys::separate(&mut command, mark(Owner::Agent));
        let mut child = command.spawn().unwrap();
        io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        let seen = Process::read(child.id() as i32).unwrap();
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!((seen.owner, seen.session), (Owner::Agent, seen.pid));
        // A read fails if another test's thread ends during it.
        let ourselves = (0..100).find_map(|_| Process::read(std::process::id() as i32));
        assert_eq!(ourselves.unwrap().owner, Owner::Task);
    }
}
