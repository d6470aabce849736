//! One warden in a container, and the conversation with it. A command has ended only when its warden says so.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Buf, BytesMut};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::containers::Containers;
use crate::engine::{Exec, ExecOutput};
use crate::error::{Error, Result};
use crate::sandbox::Process;
use crate::sandbox::run::FOR_EVER;
use crate::warden::{self, Control, Exit, ExitReport, LASTING, Op, PULSE_SEC, Reply, SILENCE_SEC, Wire};

const MAX_MESSAGE_BYTES: usize = 8 << 20;
/// The warden enforces a command's limit. This much later, something has stopped the warden or its stream.
const BACKSTOP: Duration = Duration::from_secs(10);
const KILLED: i32 = 137;
const SILENCE: Duration = Duration::from_secs(SILENCE_SEC);
const HOUSEKEEPING: Duration = Duration::from_secs(120);

/// Dropping it closes the warden's stdin, which ends its command and freezes the agent.
pub struct Session {
    containers: Arc<Containers>,
    container: String,
    exec: Exec,
    received: BytesMut,
    heard_at: Instant,
    /// When the command's own limit passes.
    limit: Instant,
    backstop: Instant,
    /// The inquiry into an ending that may be the machine's doing. It is kept so that `next` can be cancelled.
    inquiry: Option<BoxFuture<'static, Result<ExitReport>>>,
    /// For the debug log: the command's first two words, and when it started.
    command: String,
    started: Instant,
    has_started: bool,
    _pulse: JoinSet<()>,
}

impl Session {
    /// Starts the warden at `program` and gives it `ops`.
    pub(super) async fn open(
        containers: &Arc<Containers>,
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
            Some(Op::Guard { .. } | Op::Outlast | Op::Browse) => (FOR_EVER, BACKSTOP),
            _ => (HOUSEKEEPING, Duration::ZERO),
        };
        let exec = containers.engine.exec(container, &argv, user).await?;
        let started = Instant::now();
        let mut session = Self {
            containers: containers.clone(),
            container: container.to_owned(),
            exec,
            received: BytesMut::new(),
            heard_at: started,
            limit: started + limit,
            backstop: started + limit + margin,
            inquiry: None,
            command: name,
            started,
            has_started: false,
            _pulse: JoinSet::new(),
        };
        session.write(&ops.to_vec().message()).await;
        Ok(session)
    }

    /// Tells the warden that the runner is still there, whatever else the trial is busy with. Nothing else can be sent.
    pub(super) fn with_pulse(mut self) -> Self {
        let mut stdin = std::mem::replace(&mut self.exec.stdin, Box::pin(tokio::io::sink()));
        let beat = async move {
            while stdin.write_all(&Control::Pulse.message()).await.and(stdin.flush().await).is_ok() {
                tokio::time::sleep(Duration::from_secs(PULSE_SEC)).await;
            }
        };
        Self { _pulse: JoinSet::from_iter([beat]), ..self }
    }

    pub(super) fn exec_id(&self) -> String {
        self.exec.id.clone()
    }

    /// A warden that no longer reads shows in its replies, so a failure here is dropped.
    async fn write(&mut self, message: &[u8]) {
        let (stdin, give_up) = (&mut self.exec.stdin, self.backstop.min(Instant::now() + SILENCE));
        let _ = timeout_at(give_up, async { stdin.write_all(message).await.and(stdin.flush().await) }).await;
    }

    async fn receive(&mut self) {
        let give_up = self.backstop.min(self.heard_at + SILENCE);
        match timeout_at(give_up, self.exec.output.next()).await {
            Ok(Some(Ok(ExecOutput::Stdout(bytes)))) => {
                self.heard_at = Instant::now();
                self.received.extend_from_slice(&bytes);
            }
            Ok(Some(Ok(ExecOutput::Stderr(bytes)))) => tracing::debug!(warden = %String::from_utf8_lossy(&bytes)),
            Ok(_) => {
                self.inquiry = Some(confirm_killed(self.containers.clone(), self.exec_id(), self.unheard()).boxed())
            }
            Err(_) => {
                let (containers, container) = (self.containers.clone(), self.container.clone());
                self.inquiry = Some(confirm_stopped(containers, container, self.unheard()).boxed());
            }
        }
    }

    /// The report, if the agent turns out to have silenced the warden.
    fn unheard(&self) -> ExitReport {
        ExitReport::of(if Instant::now() >= self.limit { Exit::TimedOut } else { Exit::WardenLost })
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

#[async_trait]
impl Process for Session {
    async fn send(&mut self, control: Control) {
        let now = Instant::now();
        match control {
            Control::Stop => self.backstop = self.backstop.min(now + BACKSTOP),
            Control::SetLimit { ms } => {
                self.limit = now + Duration::from_millis(ms);
                self.backstop = self.limit + BACKSTOP;
                // Nobody has listened during the pause that this ends.
                self.heard_at = now;
            }
            _ => {}
        }
        self.write(&control.message()).await;
    }

    async fn wait_for_start(&mut self) {
        let pulse = Reply::Alive.message();
        while !self.has_started && self.inquiry.is_none() {
            if self.received.starts_with(&pulse) {
                self.received.advance(pulse.len());
            } else if self.received.len() >= pulse.len() {
                return;
            } else {
                self.receive().await;
            }
        }
    }

    async fn next(&mut self) -> Result<Reply> {
        loop {
            if let Some(inquiry) = &mut self.inquiry {
                let outcome = inquiry.await;
                self.inquiry = Some(std::future::ready(outcome.clone()).boxed());
                return outcome.map(|report| Reply::Ended { report });
            }
            match self.take_reply()? {
                None => self.receive().await,
                Some(Reply::Alive) => {}
                Some(Reply::Started) => (self.started, self.has_started) = (Instant::now(), true),
                Some(Reply::Failed { message }) => return Err(failure_of_warden(message)),
                // The end of a container kills its processes one by one, and a warden may live to report that.
                Some(Reply::Ended { report }) if report.exit.status() == Some(KILLED) => {
                    self.inquiry = Some(confirm_intact(self.containers.clone(), report).boxed());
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
async fn confirm_killed(containers: Arc<Containers>, exec: String, report: ExitReport) -> Result<ExitReport> {
    const FIRST_STATUS_OF_A_SIGNAL: i64 = 129;
    if containers.engine.exec_status(&exec).await?.is_none_or(|status| status < FIRST_STATUS_OF_A_SIGNAL) {
        return Err(Error::failed("the engine's stream to a command broke off"));
    }
    confirm_intact(containers, report).await
}

async fn confirm_intact(containers: Arc<Containers>, report: ExitReport) -> Result<ExitReport> {
    containers.settled_loss().await?.map_or(Ok(report), |loss| Err(loss.to_error()))
}

/// Succeeds if a signal has stopped a warden.
async fn confirm_stopped(containers: Arc<Containers>, container: String, report: ExitReport) -> Result<ExitReport> {
    let stopped = containers.engine.stopped_processes(&container).await?;
    if stopped.iter().any(|command| command.starts_with(warden::FOLDER)) {
        return Ok(report);
    }
    Err(Error::failed("the engine's stream to a command fell silent"))
}
