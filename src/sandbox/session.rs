//! One warden in a container, and the conversation with it.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout_at};

use super::{ROOT, Sandbox, WARDEN, WARDEN_DIR};
use crate::engine::{Exec, ExecOutput};
use crate::error::{Error, Result};
use crate::task::MAIN_SERVICE;
use crate::warden::{self, Blob, Command, Control, Ending, Exit, Op, Reply, Wire};

const MAX_MESSAGE_BYTES: usize = 8 << 20;
const MAX_CAPTURED_BYTES: usize = 4 << 20;
/// The warden enforces a command's limit. This much later, we take it that the agent has stopped the warden.
const BACKSTOP: Duration = Duration::from_secs(10);
const HOUSEKEEPING: Duration = Duration::from_secs(120);
const FOR_EVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Dropping it closes the warden's stdin, which ends its command and freezes the agent.
pub struct Session {
    exec: Exec,
    received: BytesMut,
    /// When the command's own limit passes.
    limit: Instant,
    backstop: Instant,
    /// For the debug log: the command's first two words, and when it started.
    command: String,
    started: Instant,
}

pub struct Captured {
    pub ending: Ending,
    /// The first 4 MiB of each stream.
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Session {
    pub async fn send(&mut self, control: Control) {
        self.write(&control.message()).await;
    }

    /// A warden that no longer reads shows in its replies, so a failure here is dropped.
    async fn write(&mut self, message: &[u8]) {
        let stdin = &mut self.exec.stdin;
        let _ = timeout_at(self.backstop, async { stdin.write_all(message).await.and(stdin.flush().await) }).await;
    }

    /// Asks for the command's end, and waits only briefly for it from now on.
    pub async fn stop(&mut self) {
        self.backstop = self.backstop.min(Instant::now() + BACKSTOP);
        self.send(Control::Stop).await;
    }

    /// The next reply. A warden that vanishes or falls silent reads as an `Ended` that says so. Cancel safe.
    pub async fn next(&mut self) -> Result<Reply> {
        loop {
            if let Some(reply) = self.take_reply()? {
                match reply {
                    Reply::Started => self.started = Instant::now(),
                    Reply::Failed { message } => return Err(Error::failed(message)),
                    Reply::Ended { .. } => {
                        tracing::debug!(ran_sec = self.started.elapsed().as_secs_f64(), command = self.command);
                        return Ok(reply);
                    }
                    reply => return Ok(reply),
                }
                continue;
            }
            match timeout_at(self.backstop, self.exec.output.next()).await {
                Ok(Some(Ok(ExecOutput::Stdout(bytes)))) => self.received.extend_from_slice(&bytes),
                Ok(Some(Ok(ExecOutput::Stderr(bytes)))) => tracing::debug!(warden = %String::from_utf8_lossy(&bytes)),
                _ => {
                    let exit = if Instant::now() >= self.limit { Exit::TimedOut } else { Exit::WardenLost };
                    return Ok(Reply::Ended { ending: Ending::of(exit) });
                }
            }
        }
    }

    fn take_reply(&mut self) -> Result<Option<Reply>> {
        let Some((length, rest)) = self.received.split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(*length) as usize;
        // When the engine cannot start the warden, it says why on stdout.
        let garbled = || Error::failed(format!("{:.500}", String::from_utf8_lossy(&self.received).trim()));
        if length > MAX_MESSAGE_BYTES {
            return Err(garbled());
        }
        let Some(mut body) = rest.get(..length) else { return Ok(None) };
        let reply = Reply::take(&mut body).ok_or_else(garbled)?;
        self.received.advance(4 + length);
        Ok(Some(reply))
    }

    /// Gives the command `input` and then the end of its stdin.
    pub async fn feed(&mut self, input: &[u8]) {
        let stdin = Control::Stdin { bytes: Blob(input.to_vec()) };
        self.write(&[stdin.message(), Control::CloseStdin.message()].concat()).await;
    }

    async fn capture(mut self) -> Result<Captured> {
        self.feed(&[]).await;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        loop {
            let (stream, bytes) = match self.next().await? {
                Reply::Stdout { bytes } => (&mut stdout, bytes.0),
                Reply::Stderr { bytes } => (&mut stderr, bytes.0),
                Reply::Ended { ending } => return Ok(Captured { ending, stdout, stderr }),
                _ => continue,
            };
            stream.extend(bytes.into_iter().take(MAX_CAPTURED_BYTES - stream.len()));
        }
    }
}

impl Captured {
    pub fn succeeded(&self) -> bool {
        self.ending.exit == Exit::Status { code: 0 }
    }

    /// How the command ended, with the end of its output.
    pub fn failure(&self) -> Error {
        let output = String::from_utf8_lossy(&[&self.stdout[..], &self.stderr].concat()).trim().to_owned();
        let mut error = Error::failed(self.ending.exit.to_string());
        error.causes.extend((!output.is_empty()).then(|| crate::record::tail(&output)));
        error
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Status { code } => write!(f, "exited with status {code}"),
            Self::Signal { number } => write!(f, "was killed by signal {number}"),
            Self::TimedOut => f.write_str("ran out of time"),
            Self::Stopped => f.write_str("was stopped"),
            Self::NotStarted { reason } => f.write_str(reason),
            Self::WardenLost => f.write_str("lost its warden"),
        }
    }
}

impl Ending {
    /// An end that no warden reported, and so comes without counters.
    pub fn of(exit: Exit) -> Self {
        Self { exit, oom_kills: 0, peak_memory_bytes: None, cpu_ms: None }
    }
}

impl Exit {
    /// As a shell would give it.
    pub fn status(&self) -> Option<i32> {
        match self {
            Self::Status { code } => Some(*code as i32),
            Self::Signal { number } => Some(128 + *number as i32),
            _ => None,
        }
    }
}

impl Sandbox {
    /// A command in the working directory, with a limit.
    pub fn command<S: ToString>(&self, argv: impl IntoIterator<Item = S>, limit: Duration) -> Command {
        Command {
            argv: argv.into_iter().map(|word| word.to_string()).collect(),
            cwd: self.workdir.clone(),
            limit_ms: Some(limit.min(FOR_EVER).as_micros().div_ceil(1000) as u64),
            ..Command::default()
        }
    }

    async fn open(&self, container: &str, user: Option<&str>, ops: Vec<Op>) -> Result<Session> {
        let (limit, margin) = match ops.last() {
            Some(Op::Run { command }) => {
                let margin = if command.scrub_temp { HOUSEKEEPING } else { BACKSTOP };
                (command.limit_ms.map_or(FOR_EVER, Duration::from_millis), margin)
            }
            Some(Op::Guard { .. }) => (FOR_EVER, BACKSTOP),
            _ => (HOUSEKEEPING, Duration::ZERO),
        };
        let exec = self.site.engine.exec(container, WARDEN, user).await?;
        let command = match ops.last() {
            Some(Op::Run { command }) => command.argv[..command.argv.len().min(2)].join(" "),
            _ => String::new(),
        };
        let started = Instant::now();
        let (limit, backstop) = (started + limit, started + limit + margin);
        let mut session = Session { exec, received: BytesMut::new(), limit, backstop, command, started };
        session.write(&ops.message()).await;
        Ok(session)
    }

    /// Does `before` and then starts `command` in the main container, as `user` or else the container's user.
    pub async fn start(&self, user: Option<&str>, mut before: Vec<Op>, command: Command) -> Result<Session> {
        before.push(Op::Run { command });
        self.open(self.project.main(), user, before).await
    }

    /// Runs `command` to its end, with nothing on its stdin.
    pub async fn run(&self, user: Option<&str>, before: Vec<Op>, command: Command) -> Result<Captured> {
        self.start(user, before, command).await?.capture().await
    }

    /// Runs `command` in a sidecar, which gets its warden only now.
    pub async fn run_in(&self, service: &str, user: Option<&str>, mut command: Command) -> Result<Captured> {
        let container = self.container(Some(service))?;
        let upload = self.site.engine.upload(container, "/", |archive| {
            archive.directory(&WARDEN_DIR[1..], 0o755)?;
            archive.file(&WARDEN[1..], 0o755, warden::BINARY)
        });
        upload.await?;
        command.cwd = self.site.engine.container_state(container).await?.map_or("/".to_owned(), |state| state.workdir);
        self.open(container, user, vec![Op::Run { command }]).await?.capture().await
    }

    /// Does `ops` as root in the main container, and returns their answers.
    pub async fn housekeep(&self, ops: Vec<Op>) -> Result<Vec<Reply>> {
        self.perform(Some(ROOT), ops).await
    }

    pub async fn perform(&self, user: Option<&str>, ops: Vec<Op>) -> Result<Vec<Reply>> {
        let mut session = self.open(self.project.main(), user, ops).await?;
        let mut replies = Vec::new();
        loop {
            match session.next().await? {
                Reply::Done => return Ok(replies),
                Reply::Ended { .. } => return Err(Error::failed("the warden did not finish its work")),
                reply => replies.push(reply),
            }
        }
    }

    /// Starts a warden that freezes the agent as soon as the session is dropped, or this runner dies.
    pub async fn guard(&self, spare: warden::Spare) -> Result<Session> {
        self.open(self.project.main(), Some(ROOT), vec![Op::Guard { spare }]).await
    }

    pub(super) fn container(&self, service: Option<&str>) -> Result<&str> {
        let service = service.unwrap_or(MAIN_SERVICE);
        self.project.container(service).ok_or_else(|| Error::failed(format!("the task has no service {service}")))
    }
}
