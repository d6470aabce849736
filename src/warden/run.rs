//! Runs one command: relays its streams, holds it to its deadline, and ends what may not outlive it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use crate::link::{self, Event, Link};
use crate::pressure::Gauge;
use crate::process::{self, Process, Table};
use crate::protocol::{Blob, Command, Control, Exit, ExitReport, Leave, Owner, Reply, cut_notice};
use crate::trace::Trace;
use crate::{cgroup, descriptors, files, receipt, still, strain, sys};

/// Of a longer log, this much of its start is relayed, and then its end.
const MAX_FOLLOWED_BYTES: u64 = 64 << 20;
const FOLLOWED_END_BYTES: u64 = 1 << 20;

pub fn run(command: &Command, link: &Link) -> io::Result<ExitReport> {
    if let Some(report) = command.receipt.as_deref().and_then(receipt::read) {
        if let Some(log) = followed_log(command) {
            let _ = follow(log, &AtomicBool::new(true));
        }
        return Ok(report);
    }
    let oom_kills = cgroup::oom_kills();
    let mut gauge = (command.owner == Owner::Agent).then(Gauge::start);
    let trace = command.traced_files.as_deref().and_then(Trace::begin);
    let exit = match spawn(command) {
        Ok(child) => {
            link::send(&Reply::Started);
            supervise(command, child, link)?
        }
        Err(error) => {
            Exit::NotStarted { reason: format!("cannot run {} in {}: {error}", command.argv[0], command.cwd) }
        }
    };
    if let Some(trace) = trace {
        trace.send();
    }
    if let Some(gauge) = &mut gauge {
        gauge.report();
    }
    let report = ExitReport {
        exit,
        oom_kills: cgroup::oom_kills().saturating_sub(oom_kills),
        peak_memory_bytes: cgroup::peak_memory_bytes(),
        cpu_ms: cgroup::cpu_ms(),
    };
    if let Some(path) = &command.receipt {
        receipt::write(path, &report);
    }
    Ok(report)
}

fn followed_log(command: &Command) -> Option<&String> {
    if command.owner == Owner::Agent { command.log.as_ref() } else { None }
}

fn spawn(command: &Command) -> io::Result<Child> {
    let mut child = std::process::Command::new(&command.argv[0]);
    child.args(&command.argv[1..]).envs(command.env.iter().cloned()).current_dir(&command.cwd).stdin(Stdio::piped());
    match &command.log {
        Some(path) => {
            let log = files::create(path.as_ref())?;
            child.stdout(log.try_clone()?).stderr(log)
        }
        None => child.stdout(Stdio::piped()).stderr(Stdio::piped()),
    };
    if command.merge_output {
        sys::merge_output(&mut child);
    }
    if let Some((soft, hard)) = command.open_files {
        sys::limit_open_files(soft, hard);
    }
    sys::separate(&mut child, process::mark(command.owner));
    child.spawn()
}

fn supervise(command: &Command, mut child: Child, link: &Link) -> io::Result<Exit> {
    let pid = child.id() as i32;
    let exited = link.sender.clone();
    thread::spawn(move || {
        while let Some((reaped, status)) = sys::reap() {
            if reaped == pid {
                let _ = exited.send(Event::Exited(status));
            }
        }
    });
    let stdin = feed(child.stdin.take().expect("stdin is piped"));
    let over = &AtomicBool::new(false);
    thread::scope(|scope| {
        if let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) {
            scope.spawn(move || relay(stdout, |bytes| Reply::Stdout { bytes }, over));
            scope.spawn(move || relay(stderr, |bytes| Reply::Stderr { bytes }, over));
        }
        strain::apply(command, scope, over);
        let follower = followed_log(command).map(|log| scope.spawn(move || follow(log, over)));
        let exit = watch(command, pid, stdin, link);
        over.store(true, Ordering::SeqCst);
        if let Some(follower) = follower {
            follower.thread().unpark();
        }
        exit
    })
}

fn watch(command: &Command, pid: i32, stdin: Sender<Vec<u8>>, link: &Link) -> io::Result<Exit> {
    let after = |ms: u64| Instant::now().checked_add(Duration::from_millis(ms));
    let mut deadline = command.limit_ms.and_then(after);
    let mut stdin = Some(stdin);
    let (exit, runner_gone) = loop {
        let left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        match link.events.recv_timeout(left) {
            Ok(Event::Control(Control::Stdin { bytes })) => {
                if let Some(stdin) = &stdin {
                    let _ = stdin.send(bytes.0);
                }
            }
            Ok(Event::Control(Control::CloseStdin)) => stdin = None,
            Ok(Event::Control(Control::Stop)) => break (Exit::Stopped, false),
            Ok(Event::Control(Control::SetLimit { ms })) => deadline = after(ms),
            Ok(Event::Control(_)) => {}
            Ok(Event::RunnerGone) if command.is_lasting() => stdin = None,
            Ok(Event::RunnerGone) => break (Exit::Stopped, true),
            Err(_) => break (Exit::TimedOut, false),
            Ok(Event::Exited(status)) => {
                match command.leave {
                    Leave::Everything => {}
                    // A failure is left to the check before grading.
                    Leave::Frozen => drop(still::still(false, &command.spare)),
                    Leave::Detached | Leave::Nothing => {
                        kill_all(command, pid, BTreeSet::new(), &services(command, pid)?)?
                    }
                }
                let status = ExitStatus::from_raw(status);
                let signal = || Exit::Signal { number: status.signal().unwrap_or_default() as u64 };
                return Ok(status.code().map_or_else(signal, |code| Exit::Status { code: code as u64 }));
            }
        }
    };
    // Codex gives each tool command its own session, so its children must be noted while it is still their parent.
    let children = Table::read()?.family(|process| process.pid == pid);
    let services = services(command, pid)?;
    if command.grace_ms > 0 {
        sys::signal(-pid, sys::SIGINT);
        let give_up = Instant::now() + Duration::from_millis(command.grace_ms);
        let next = || link.events.recv_timeout(give_up.saturating_duration_since(Instant::now()));
        while !matches!(next(), Ok(Event::Exited(_)) | Err(_)) {}
    }
    kill_all(command, pid, children, &services)?;
    if runner_gone && command.owner == Owner::Agent {
        still::still(false, &command.spare)?;
    }
    Ok(exit)
}

/// What an agent's command has put in the background to stay: what listens, and what `nohup` started.
fn services(command: &Command, pid: i32) -> io::Result<BTreeSet<i32>> {
    if command.owner != Owner::Agent || command.leave == Leave::Nothing {
        return Ok(BTreeSet::new());
    }
    let table = Table::read()?;
    let is_inherited = table.processes.iter().any(|it| it.pid == pid && it.ignores_hangup);
    let others = Vec::from_iter(table.processes.iter().filter(|it| it.owner == Owner::Agent && it.pid != pid));
    let listening = if others.is_empty() { BTreeSet::new() } else { descriptors::listening() };
    let stays = |it: &&&Process| (it.ignores_hangup && !is_inherited) || descriptors::holds_any(it.pid, &listening);
    let roots = BTreeSet::from_iter(others.iter().filter(stays).map(|process| process.pid));
    Ok(table.family(|process| roots.contains(&process.pid)))
}

/// Kills `doomed`, the command's session and their descendants. A survivor is left to the check before grading.
fn kill_all(command: &Command, session: i32, mut doomed: BTreeSet<i32>, services: &BTreeSet<i32>) -> io::Result<()> {
    let warden = std::process::id() as i32;
    let give_up = Instant::now() + Duration::from_millis(900);
    loop {
        let table = Table::read()?;
        let adopted = |process: &Process| command.leave == Leave::Nothing && process.parent == warden;
        doomed =
            table.family(|process| process.session == session || doomed.contains(&process.pid) || adopted(process));
        doomed = &doomed - &table.family(|process| services.contains(&process.pid));
        let alive: Vec<_> = table.processes.iter().filter(|it| doomed.contains(&it.pid) && it.is_alive()).collect();
        if (alive.is_empty() && table.complete) || Instant::now() > give_up {
            return Ok(());
        }
        // Parents first, or a shell would go on to its next line when its child dies.
        alive.iter().rev().for_each(|process| sys::signal(process.pid, sys::SIGSTOP));
        alive.iter().for_each(|process| sys::signal(process.pid, sys::SIGKILL));
        thread::sleep(Duration::from_millis(2));
    }
}

/// Writes on its own thread, so that a command which does not read cannot hold up its deadline.
fn feed(mut stdin: impl Write + Send + 'static) -> Sender<Vec<u8>> {
    let (sender, chunks) = channel::<Vec<u8>>();
    thread::spawn(move || chunks.iter().try_for_each(|chunk| stdin.write_all(&chunk)));
    sender
}

fn relay(mut pipe: impl Read + AsRawFd, reply: fn(Blob) -> Reply, over: &AtomicBool) {
    let mut buffer = vec![0; 64 << 10];
    // A detached child may hold the pipe for ever. Once the command is over, read only what the pipe can have held.
    let mut last_reads = 16;
    while last_reads > 0 {
        let is_over = over.load(Ordering::SeqCst);
        last_reads -= i32::from(is_over);
        if sys::readable(pipe.as_raw_fd(), if is_over { 0 } else { 50 }) {
            let Ok(length @ 1..) = pipe.read(&mut buffer) else { return };
            link::send(&reply(Blob(buffer[..length].to_vec())));
        }
    }
}

/// Relays a log as it grows, up to the length that it has when the command is over.
fn follow(path: &str, over: &AtomicBool) -> io::Result<()> {
    let log = File::open(path)?;
    let mut sent = 0;
    loop {
        let is_over = over.load(Ordering::SeqCst);
        let length = log.metadata()?.len();
        let start_length = length.min(MAX_FOLLOWED_BYTES);
        send_part(&log, sent..start_length)?;
        sent = sent.max(start_length);
        if is_over {
            let end_begins = length.saturating_sub(FOLLOWED_END_BYTES).max(sent);
            if end_begins > sent {
                link::send(&Reply::Stdout { bytes: Blob(cut_notice(end_begins - sent).into()) });
            }
            return send_part(&log, end_begins..length);
        }
        thread::park_timeout(Duration::from_millis(200));
    }
}

fn send_part(log: &File, part: Range<u64>) -> io::Result<()> {
    const CHUNK_BYTES: u64 = 64 << 10;
    for start in part.clone().step_by(CHUNK_BYTES as usize) {
        let mut chunk = vec![0; (part.end - start).min(CHUNK_BYTES) as usize];
        log.read_exact_at(&mut chunk, start)?;
        link::send(&Reply::Stdout { bytes: Blob(chunk) });
    }
    Ok(())
}
