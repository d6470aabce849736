//! Freezes, kills and thaws the agent's processes. The task's own are never touched.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use crate::link::Link;
use crate::process::{Process, Table};
use crate::protocol::{Census, LASTING, Owner, Spare};
use crate::{descriptors, sys};

const PATIENCE: Duration = Duration::from_secs(20);

/// Returns once nothing of the agent's can run. What a verifier left running is killed too.
pub fn still(kill: bool, spare: &Spare) -> io::Result<Census> {
    // Freezing first keeps a process from forking out of reach, and lets us look at what is about to die.
    let (table, spared) = settle(false, spare)?;
    let mut census = Census::default();
    let of_agent = Vec::from_iter(table.processes.iter().filter(|it| it.owner == Owner::Agent && it.is_alive()));
    let listening = if of_agent.is_empty() { BTreeSet::new() } else { descriptors::listening() };
    for process in of_agent {
        if spared.contains(&process.pid) {
            census.spared.push(process.command_line());
            continue;
        }
        if descriptors::holds_any(process.pid, &listening) {
            census.listeners.push(process.command_line());
        }
        if kill {
            census.killed += 1;
        } else {
            census.frozen.push((process.pid as u64, process.context_switches()));
        }
    }
    if census.killed > 0 {
        settle(true, spare)?;
    }
    // What is spared now may have been frozen when the agent's command or a runner ended.
    spared.iter().for_each(|&pid| sys::signal(pid, sys::SIGCONT));
    // The reply has a size limit, and a hundred names say enough.
    census.spared.truncate(100);
    census.listeners.truncate(100);
    Ok(census)
}

pub fn thaw() -> io::Result<()> {
    let table = Table::read()?;
    table.processes.iter().filter(|it| it.owner == Owner::Agent).for_each(|it| sys::signal(it.pid, sys::SIGCONT));
    Ok(())
}

/// A dead runner's wardens freeze the agent as their last act, which must not come after a new runner's thaw.
pub fn outlast_other_wardens(link: &Link) -> io::Result<()> {
    let give_up = Instant::now() + PATIENCE;
    loop {
        let table = Table::read()?;
        let others = Vec::from_iter(table.processes.iter().filter(|it| it.is_warden() && !it.is_this()));
        if others.is_empty() {
            return Ok(());
        }
        if link.is_closed() {
            return Err(io::Error::other("the runner has gone"));
        }
        for other in others {
            let is_overdue = Instant::now() > give_up && !other.command_line().ends_with(LASTING);
            if is_overdue || other.states.contains('T') {
                sys::signal(other.pid, sys::SIGKILL);
            }
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Signals until a whole pass over the table finds every marked process still and none that is new.
fn settle(kill: bool, spare: &Spare) -> io::Result<(Table, BTreeSet<i32>)> {
    let give_up = Instant::now() + PATIENCE;
    let mut known = BTreeSet::new();
    loop {
        let table = Table::read()?;
        if table.processes.iter().any(|process| process.pid == 1 && process.owner != Owner::Task) {
            return Err(io::Error::other("the container's own `locks` limit hides the agent's mark"));
        }
        let spared = table.family(|process| is_spared(process, spare));
        let protected = |process: &&Process| process.owner == Owner::Task || spared.contains(&process.pid);
        let protected_groups: BTreeSet<_> = table.processes.iter().filter(protected).map(|it| it.group).collect();
        let mut restless = None;
        let mut targets = Vec::from_iter(table.processes.iter().filter(|process| !protected(process)));
        // Parents first, or a shell with job control would see its job stop and put it in the background.
        if known.is_empty() {
            targets.reverse();
        }
        for process in targets {
            let must_die = kill || process.owner == Owner::Verifier;
            // A thread in uninterruptible sleep meets the stop signal of an earlier pass before it runs again.
            let at_rest = if must_die { "ZX" } else { "ZXTtD" };
            if known.insert(process.pid) || !process.states.chars().all(|state| at_rest.contains(state)) {
                let signal = if must_die { sys::SIGKILL } else { sys::SIGSTOP };
                sys::signal(process.pid, signal);
                if process.group > 1 && !protected_groups.contains(&process.group) {
                    sys::signal(-process.group, signal);
                }
                restless = Some(process);
            }
        }
        if restless.is_none() && table.complete {
            return Ok((table, spared));
        }
        if Instant::now() > give_up {
            let culprit = restless.map_or("processes keep appearing".to_owned(), Process::command_line);
            return Err(io::Error::other(format!("the agent cannot be stopped: {culprit}")));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn is_spared(process: &Process, spare: &Spare) -> bool {
    process.owner == Owner::Agent && spare.commands.iter().any(|it| process.command_line().contains(it))
}
