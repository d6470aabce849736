//! Freezes, kills and thaws the agent's processes. The task's own are never touched.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use crate::link::Link;
use crate::process::{Process, Table};
use crate::protocol::{Census, LASTING, Owner, Spare};
use crate::{descriptors, sys};

const PATIENCE: Duration = Duration::from_secs(20);
/// After so long, a job is stopped although its shell still runs.
const PATIENCE_WITH_SHELLS: Duration = Duration::from_secs(2);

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
    let mut processes = Table::read()?.processes;
    // Children first, so that no shell finds its job stopped.
    processes.sort_by_key(|process| std::cmp::Reverse(process.began_ms));
    processes.iter().filter(|it| it.owner == Owner::Agent).for_each(|it| sys::signal(it.pid, sys::SIGCONT));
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
    let began = Instant::now();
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
        let is_gentle = !kill && began.elapsed() < PATIENCE_WITH_SHELLS;
        let waiting = if is_gentle { jobs_of_running_shells(&targets) } else { BTreeSet::new() };
        // Parents first, or one might act on its child's stop.
        if known.is_empty() {
            targets.reverse();
        }
        for process in targets {
            if waiting.contains(&process.group) {
                restless = Some(process);
                continue;
            }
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
        if began.elapsed() > PATIENCE {
            let culprit = restless.map_or("processes keep appearing".to_owned(), Process::command_line);
            return Err(io::Error::other(format!("the agent cannot be stopped: {culprit}")));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// By their process groups. A shell that sees its job stop takes the terminal back, and on a busy machine it can see that
/// even after it has been sent its own signal.
fn jobs_of_running_shells(targets: &[&Process]) -> BTreeSet<i32> {
    let running = targets.iter().filter(|it| it.is_alive() && !it.is_frozen());
    let groups = BTreeMap::from_iter(running.map(|process| (process.pid, process.group)));
    let is_job = |it: &&&Process| it.has_terminal && groups.get(&it.parent).is_some_and(|&group| group != it.group);
    targets.iter().filter(is_job).map(|process| process.group).collect()
}

fn is_spared(process: &Process, spare: &Spare) -> bool {
    process.owner == Owner::Agent && spare.commands.iter().any(|it| process.command_line().contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminals_job_is_stopped_only_after_its_shell_and_any_other_process_at_once() {
        let process = |pid, parent, group, has_terminal, state: &str| Process {
            pid,
            parent,
            group,
            session: 0,
            owner: Owner::Agent,
            has_terminal,
            ignores_hangup: false,
            began_ms: 0,
            states: state.to_owned(),
        };
        for (of_tmux, of_shell, waiting) in [("S", "S", &[3, 4][..]), ("T", "R", &[4]), ("T", "T", &[])] {
            let processes = [
                process(2, 1, 2, false, of_tmux),
                process(3, 2, 3, true, of_shell),
                process(4, 3, 4, true, "R"),
                process(5, 4, 4, true, "R"),
                process(6, 5, 6, false, "R"),
            ];
            assert_eq!(Vec::from_iter(jobs_of_running_shells(&Vec::from_iter(&processes))), waiting);
        }
    }
}
