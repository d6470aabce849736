//! A command in a container in memory, as its warden would run it.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::shell::{self, Effect, Statement};
use super::world::{Container, RunningProcess};
use super::{Call, Machine, Run, World};
use crate::error::{Error, Result};
use crate::sandbox::Process;
use crate::sandbox::paths::RECEIPTS;
use crate::sandbox::run::FOR_EVER;
use crate::warden::{Blob, Command, Control, Exit, ExitReport, Leave, Reply, Wire};

/// A sleep is cut into pieces, so that a lost container shows during it.
const PULSE: Duration = Duration::from_secs(2);

pub struct MemoryProcess {
    running: BoxFuture<'static, Result<VecDeque<Reply>>>,
    replies: VecDeque<Reply>,
    stop: CancellationToken,
    deadline: watch::Sender<Instant>,
}

impl MemoryProcess {
    pub async fn start(machine: &Machine, container: &str, command: Command) -> Result<Self> {
        let call = Call::Other(Some(container));
        let (pid, trial, script) = machine
            .call(call, |world| {
                let pid = world.next_number();
                let found = world.running(container)?;
                Ok((pid, found.trial.clone(), shell::parse(&script_of(found, &command))))
            })
            .await?;
        let mut warden = Warden {
            machine: machine.clone(),
            container: container.to_owned(),
            trial,
            command,
            pid,
            script: script.into(),
            status: 0,
            stdout: Vec::new(),
            started: Instant::now(),
            stood_before: Duration::ZERO,
            is_over: false,
        };
        let earlier_exit = warden.begin()?;
        let limit = warden.command.limit_ms.map_or(FOR_EVER, Duration::from_millis);
        let stop = CancellationToken::new();
        let deadline = watch::Sender::new(Instant::now() + limit);
        let running = warden.run(earlier_exit, stop.clone(), deadline.subscribe()).boxed();
        Ok(Self { running, replies: VecDeque::new(), stop, deadline })
    }

    pub fn guard(machine: &Machine, container: &str) -> Self {
        let guard = Guard { machine: machine.clone(), container: container.to_owned() };
        let running = async move {
            loop {
                sleep(PULSE).await;
                guard
                    .machine
                    .call(Call::Other(Some(&guard.container)), |it| it.running(&guard.container).map(drop))
                    .await?;
            }
        };
        let stop = CancellationToken::new();
        let deadline = watch::Sender::new(Instant::now());
        Self { running: running.boxed(), replies: VecDeque::new(), stop, deadline }
    }
}

#[async_trait]
impl Process for MemoryProcess {
    async fn send(&mut self, control: Control) {
        match control {
            Control::Stop => self.stop.cancel(),
            Control::SetLimit { ms } => drop(self.deadline.send_replace(Instant::now() + Duration::from_millis(ms))),
            _ => {}
        }
    }

    async fn next(&mut self) -> Result<Reply> {
        if self.replies.is_empty() {
            self.replies = (&mut self.running).await?;
        }
        Ok(self.replies.pop_front().expect("a command's replies have an end"))
    }
}

async fn passing(mut deadline: watch::Receiver<Instant>) {
    loop {
        let present = *deadline.borrow_and_update();
        if !matches!(timeout_at(present, deadline.changed()).await, Ok(Ok(()))) {
            return;
        }
    }
}

/// For `sh -c CODE`, `sh -c FILE` and `sh FILE`.
fn script_of(container: &Container, command: &Command) -> String {
    let last = command.argv.last().expect("a command has a program");
    container.read(Path::new(&command.cwd).join(last)).map_or(last.clone(), |file| String::from_utf8_lossy(file).into())
}

struct Guard {
    machine: Machine,
    container: String,
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.machine.change(|world| world.running(&self.container).map(Container::freeze_agent).ok());
    }
}

struct Warden {
    machine: Machine,
    container: String,
    trial: String,
    command: Command,
    pid: u64,
    /// What is left of it.
    script: VecDeque<Statement>,
    status: u64,
    stdout: Vec<u8>,
    started: Instant,
    /// What the container's agent had stood by the start.
    stood_before: Duration,
    is_over: bool,
}

impl Warden {
    /// Starts the process, unless a receipt says how the command ended.
    fn begin(&mut self) -> Result<Option<Exit>> {
        let receipt = self.receipt_path();
        self.machine.clone().change(|world| {
            let container = world.running(&self.container)?;
            let earlier = receipt.and_then(|path| Exit::take(&mut container.read(path)?));
            self.is_over = earlier.is_some();
            self.stood_before = container.stood_by_now();
            if earlier.is_none() {
                container.processes.push(self.process(self.pid, false));
            }
            Ok(earlier)
        })
    }

    async fn run(
        mut self,
        earlier_exit: Option<Exit>,
        stop: CancellationToken,
        deadline: watch::Receiver<Instant>,
    ) -> Result<VecDeque<Reply>> {
        let exit = match earlier_exit {
            Some(exit) => exit,
            None => tokio::select! {
                biased;
                () = stop.cancelled() => Exit::Stopped,
                () = passing(deadline) => Exit::TimedOut,
                status = self.run_script() => Exit::Status { code: status? },
            },
        };
        self.end(Some(&exit));
        self.disturb()?;
        let stdout = Reply::Stdout { bytes: Blob(std::mem::take(&mut self.stdout)) };
        Ok([stdout, Reply::Ended { report: ExitReport::of(exit) }].into())
    }

    async fn run_script(&mut self) -> Result<u64> {
        loop {
            self.disturb()?;
            match self.machine.clone().change(|world| self.step(world))? {
                Effect::Status(_) => {}
                Effect::Exit(status) => return Ok(status),
                Effect::Program => self.status = self.machine.hooks.run_program(&self.trial, &self.command.env).await,
                Effect::Sleep(length) => {
                    let end = Instant::now() + length;
                    while Instant::now() < end {
                        sleep(PULSE.min(end - Instant::now())).await;
                        self.disturb()?;
                        self.machine.change(|world| self.own_container(world).map(drop))?;
                    }
                }
            }
        }
    }

    /// Does the next statement.
    fn step(&mut self, world: &mut World) -> Result<Effect> {
        let child = world.next_number();
        let container = self.own_container(world)?;
        let Some(statement) = self.script.pop_front() else { return Ok(Effect::Exit(self.status)) };
        let effect = if statement.needs_success.is_some_and(|needed| needed != (self.status == 0)) {
            Effect::Status(self.status)
        } else if statement.in_background {
            container.processes.push(self.process(child, statement.words[0] == "setsid"));
            Effect::Status(0)
        } else {
            shell::execute(container, &self.command.cwd, &statement.words, &mut self.stdout)
        };
        self.status = if let Effect::Status(status) = effect { status } else { 0 };
        Ok(effect)
    }

    /// With no `exit`, the runner has gone.
    fn end(&mut self, exit: Option<&Exit>) {
        if std::mem::replace(&mut self.is_over, true) {
            return;
        }
        let has_exited = matches!(exit, Some(Exit::Status { .. }));
        self.machine.change(|world| {
            let earlier = world.note_run(&self.container);
            let stood = world.containers.get(&self.container).map(Container::stood_by_now);
            world.runs.push(Run {
                earlier,
                trial: self.trial.clone(),
                container: self.container.clone(),
                command: self.command.argv.join(" "),
                owner: self.command.owner,
                has_receipt: self.command.receipt.is_some(),
                length: self.started.elapsed(),
                frozen: stood.unwrap_or(Duration::MAX).saturating_sub(self.stood_before),
                has_exited,
            });
            let Ok(container) = self.own_container(world) else { return };
            let is_left = |process: &RunningProcess| match self.command.leave {
                Leave::Everything | Leave::Frozen => process.pid != self.pid,
                Leave::Detached => process.is_detached,
                Leave::Nothing => false,
            };
            container.processes.retain(|process| process.leader != self.pid || is_left(process));
            if exit.is_none() || self.command.leave == Leave::Frozen {
                container.freeze_agent();
            }
            if let (Some(path), Some(exit @ (Exit::Status { .. } | Exit::TimedOut))) = (self.receipt_path(), exit) {
                let mut bytes = Vec::new();
                exit.put(&mut bytes);
                container.write(path, Some(bytes));
            }
            if let Some(log) = &self.command.log {
                container.write(log, Some(self.stdout.clone()));
            }
        });
    }

    fn own_container<'a>(&self, world: &'a mut World) -> Result<&'a mut Container> {
        let container = world.running(&self.container)?;
        let has_us = container.processes.iter().any(|process| process.pid == self.pid);
        if has_us { Ok(container) } else { Err(Error::failed("the stream to a command broke off")) }
    }

    fn process(&self, pid: u64, is_detached: bool) -> RunningProcess {
        RunningProcess { pid, leader: self.pid, owner: self.command.owner, is_detached, is_frozen: false, thaws: 0 }
    }

    fn receipt_path(&self) -> Option<String> {
        self.command.receipt.as_ref().map(|name| format!("{RECEIPTS}/{name}"))
    }

    fn disturb(&self) -> Result<()> {
        self.machine.hooks.disturb(Call::Other(Some(&self.container)), &self.machine.world)
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        while self.command.is_lasting() && !self.is_over {
            match self.machine.clone().change(|world| self.step(world)) {
                Ok(Effect::Exit(code)) => self.end(Some(&Exit::Status { code })),
                Ok(_) => {}
                Err(_) => break,
            }
        }
        self.end(None);
    }
}
