//! One warden in a container, and the conversation with it. A command has ended only when its warden says so.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout_at};

use super::Sandbox;
use crate::engine::{Exec, ExecOutput};
use crate::error::{Error, Result};
use crate::warden::{self, Blob, Control, Ending, Exit, LASTING, Op, PULSE_SEC, Reply, Wire};

const MAX_MESSAGE_BYTES: usize = 8 << 20;
/// The warden enforces a command's limit. This much later, something has stopped the warden or its stream.
const BACKSTOP: Duration = Duration::from_secs(10);
const KILLED: i32 = 137;
const SILENCE: Duration = Duration::from_secs(12 * PULSE_SEC);
const HOUSEKEEPING: Duration = Duration::from_secs(120);
pub(super) const FOR_EVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Dropping it closes the warden's stdin, which ends its command and freezes the agent.
pub struct Session {
    sandbox: Sandbox,
    container: String,
    exec: Exec,
    received: BytesMut,
    heard_at: Instant,
    /// When the command's own limit passes.
    limit: Instant,
    backstop: Instant,
    /// The inquiry into an ending that may be the machine's doing. It is kept so that `next` can be cancelled.
    inquiry: Option<BoxFuture<'static, Result<Ending>>>,
    /// For the debug log: the command's first two words, and when it started.
    command: String,
    started: Instant,
}

impl Session {
    /// Starts the warden at `program` and gives it `ops`.
    pub(super) async fn open(
        sandbox: &Sandbox,
        (container, program): (&str, &str),
        user: Option<&str>,
        ops: &[Op],
    ) -> Result<Self> {
        let (mut argv, mut name) = (vec![program], String::new());
        let (limit, margin) = match ops.last() {
            Some(Op::Run { command }) => {
                argv.extend(command.is_lasting().then_some(LASTING));
                name = command.argv[..command.argv.len().min(2)].join(" ");
                let margin = if command.scrub_temp { HOUSEKEEPING } else { BACKSTOP };
                (command.limit_ms.map_or(FOR_EVER, Duration::from_millis), margin)
            }
            Some(Op::Guard { .. } | Op::Outlast) => (FOR_EVER, BACKSTOP),
            _ => (HOUSEKEEPING, Duration::ZERO),
        };
        let exec = sandbox.site.engine.exec(container, &argv, user).await?;
        let started = Instant::now();
        let mut session = Self {
            sandbox: sandbox.clone(),
            container: container.to_owned(),
            exec,
            received: BytesMut::new(),
            heard_at: started,
            limit: started + limit,
            backstop: started + limit + margin,
            inquiry: None,
            command: name,
            started,
        };
        session.write(&ops.to_vec().message()).await;
        Ok(session)
    }

    pub(super) fn exec_id(&self) -> String {
        self.exec.id.clone()
    }

    pub async fn send(&mut self, control: Control) {
        self.write(&control.message()).await;
    }

    /// Gives the command `input` and then the end of its stdin.
    pub async fn feed(&mut self, input: &[u8]) {
        let stdin = Control::Stdin { bytes: Blob(input.to_vec()) };
        self.write(&[stdin.message(), Control::CloseStdin.message()].concat()).await;
    }

    /// A warden that no longer reads shows in its replies, so a failure here is dropped.
    async fn write(&mut self, message: &[u8]) {
        let (stdin, give_up) = (&mut self.exec.stdin, self.backstop.min(Instant::now() + SILENCE));
        let _ = timeout_at(give_up, async { stdin.write_all(message).await.and(stdin.flush().await) }).await;
    }

    /// Asks for the command's end, and waits only briefly for it from now on.
    pub async fn stop(&mut self) {
        self.backstop = self.backstop.min(Instant::now() + BACKSTOP);
        self.send(Control::Stop).await;
    }

    /// The next reply. A warden that was killed or stopped reads as an `Ended` that says so, and a stream that was
    /// lost in any other way is an error. Cancel safe.
    pub async fn next(&mut self) -> Result<Reply> {
        loop {
            if let Some(inquiry) = &mut self.inquiry {
                let outcome = inquiry.await;
                self.inquiry = Some(std::future::ready(outcome.clone()).boxed());
                return outcome.map(|ending| Reply::Ended { ending });
            }
            match self.take_reply()? {
                None => self.receive().await,
                Some(Reply::Alive) => {}
                Some(Reply::Started) => self.started = Instant::now(),
                Some(Reply::Failed { message }) => return Err(failure_of_warden(message)),
                // The end of a container kills its processes one by one, and a warden may live to report that.
                Some(Reply::Ended { ending }) if ending.exit.status() == Some(KILLED) => {
                    self.inquiry = Some(confirm_intact(self.sandbox.clone(), ending).boxed());
                }
                Some(reply) => {
                    if matches!(reply, Reply::Ended { .. }) {
                        tracing::debug!(ran_sec = self.started.elapsed().as_secs_f64(), command = self.command);
                    }
                    return Ok(reply);
                }
            }
        }
    }

    async fn receive(&mut self) {
        let give_up = self.backstop.min(self.heard_at + SILENCE);
        match timeout_at(give_up, self.exec.output.next()).await {
            Ok(Some(Ok(ExecOutput::Stdout(bytes)))) => {
                self.heard_at = Instant::now();
                self.received.extend_from_slice(&bytes);
            }
            Ok(Some(Ok(ExecOutput::Stderr(bytes)))) => tracing::debug!(warden = %String::from_utf8_lossy(&bytes)),
            Ok(_) => self.inquiry = Some(confirm_killed(self.sandbox.clone(), self.exec_id(), self.unheard()).boxed()),
            Err(_) => {
                let (sandbox, container) = (self.sandbox.clone(), self.container.clone());
                self.inquiry = Some(confirm_stopped(sandbox, container, self.unheard()).boxed());
            }
        }
    }

    /// The ending, if the agent turns out to have silenced the warden.
    fn unheard(&self) -> Ending {
        Ending::of(if Instant::now() >= self.limit { Exit::TimedOut } else { Exit::WardenLost })
    }

    fn take_reply(&mut self) -> Result<Option<Reply>> {
        let Some((length, rest)) = self.received.split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(*length) as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(failure_to_start(&self.received));
        }
        let Some(mut body) = rest.get(..length) else { return Ok(None) };
        let reply = Reply::take(&mut body).ok_or_else(|| failure_to_start(&self.received))?;
        self.received.advance(4 + length);
        Ok(Some(reply))
    }
}

fn failure_of_warden(message: String) -> Error {
    if message.contains("No space left on device") { Error::failed(message) } else { Error::rejected(message) }
}

/// When the engine cannot start the warden, it says why on stdout.
fn failure_to_start(stdout: &[u8]) -> Error {
    let message = format!("{:.500}", String::from_utf8_lossy(stdout).trim());
    let lacks_user = message.contains("unable to find user") || message.contains("unable to find group");
    if lacks_user { Error::rejected(message) } else { Error::failed(message) }
}

/// Succeeds if a signal ended the warden in a container that runs on, which is the doing of what runs there.
async fn confirm_killed(sandbox: Sandbox, exec: String, ending: Ending) -> Result<Ending> {
    const FIRST_STATUS_OF_A_SIGNAL: i64 = 129;
    if sandbox.site.engine.exec_status(&exec).await?.is_none_or(|status| status < FIRST_STATUS_OF_A_SIGNAL) {
        return Err(Error::failed("the engine's stream to a command broke off"));
    }
    confirm_intact(sandbox, ending).await
}

async fn confirm_intact(sandbox: Sandbox, ending: Ending) -> Result<Ending> {
    sandbox.settled_loss().await?.map_or(Ok(ending), |loss| Err(loss.to_error()))
}

/// Succeeds if a signal has stopped a warden.
async fn confirm_stopped(sandbox: Sandbox, container: String, ending: Ending) -> Result<Ending> {
    let stopped = sandbox.site.engine.stopped_processes(&container).await?;
    if stopped.iter().any(|command| command.starts_with(warden::FOLDER)) {
        return Ok(ending);
    }
    Err(Error::failed("the engine's stream to a command fell silent"))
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
