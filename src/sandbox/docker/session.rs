//! One warden in a container, and the conversation with it. A command has ended only when its warden says so.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::containers::Containers;
use super::residents::ReturnSlot;
use super::stream::WardenStream;
use crate::error::{Error, Result};
use crate::sandbox::Process;
use crate::sandbox::run::FOR_EVER;
use crate::warden::{self, Control, Exit, ExitReport, LASTING, Op, PULSE_SEC, RESIDENT, Reply, SILENCE_SEC, Wire};

/// The warden enforces a command's limit. This much later, something has stopped the warden or its stream.
const BACKSTOP: Duration = Duration::from_secs(10);
const KILLED: i32 = 137;
const SILENCE: Duration = Duration::from_secs(SILENCE_SEC);
/// A timer that fires so late shows that the runner was suspended. What has come meanwhile takes a moment to be seen.
const LATE: Duration = Duration::from_secs(2);
const HOUSEKEEPING: Duration = Duration::from_secs(120);

/// Dropping it early closes the warden's stdin, which ends its command and freezes the agent.
pub struct Session {
    containers: Arc<Containers>,
    container: String,
    /// Absent only while this is dropped.
    stream: Option<WardenStream>,
    /// Present if the warden is resident.
    return_slot: Option<ReturnSlot>,
    /// Whether the warden has said that its work is done.
    is_over: bool,
    heard_at: Instant,
    /// When the command's own limit passes.
    limit: Instant,
    backstop: Instant,
    /// How long it may take to end, once it is told to.
    margin: Duration,
    /// The inquiry into an ending that may be the machine's doing. It is kept so that `next` can be cancelled.
    inquiry: Option<BoxFuture<'static, Result<ExitReport>>>,
    /// For the debug log: the command's first two words, and when it started.
    command: String,
    started: Instant,
    has_started: bool,
    _pulse: JoinSet<()>,
}

/// How long a warden may take, and how much longer to end.
struct Patience {
    limit: Duration,
    margin: Duration,
}

impl Patience {
    const HOUSEKEEPING: Self = Self { limit: HOUSEKEEPING, margin: Duration::ZERO };

    /// Each kind is named, so that a new one which lasts cannot pass for housekeeping.
    fn with(op: &Op) -> Self {
        match op {
            Op::Run { command } => {
                Self { limit: command.limit_ms.map_or(FOR_EVER, Duration::from_millis), margin: BACKSTOP }
            }
            Op::Guard { .. } | Op::Sentinel { .. } | Op::Outlast | Op::Browse | Op::Desk | Op::Relay { .. } => {
                Self { limit: FOR_EVER, margin: BACKSTOP }
            }
            Op::Watch { .. } => Self { limit: FOR_EVER, margin: HOUSEKEEPING },
            Op::Directory { .. } | Op::Workdir { .. } | Op::OpenUp { .. } | Op::Remove { .. } | Op::Write { .. } => {
                Self::HOUSEKEEPING
            }
            Op::MakeExecutable { .. } | Op::Link { .. } | Op::Put { .. } | Op::Pack { .. } | Op::Substitute { .. } => {
                Self::HOUSEKEEPING
            }
            Op::CheckBare { .. } | Op::CheckExists { .. } | Op::Measure { .. } | Op::Reach { .. } => Self::HOUSEKEEPING,
            Op::Still { .. } | Op::Thaw | Op::WarmUp { .. } | Op::Fence { .. } => Self::HOUSEKEEPING,
        }
    }
}

impl Session {
    /// Starts the warden at `program` and gives it `ops`.
    pub(super) async fn open(
        containers: &Arc<Containers>,
        container: &str,
        program: &str,
        user: Option<&str>,
        ops: &[Op],
    ) -> Result<Self> {
        let argv = if is_lasting(ops) { &[program, LASTING][..] } else { &[program] };
        let stream = WardenStream::new(containers.engine.exec(container, argv, user).await?);
        Ok(Self::begin(containers, container, stream, None, ops).await)
    }

    /// Gives `ops` to a warden in the main container: to one that waits there, unless they need a fresh one.
    pub(super) async fn in_main(containers: &Arc<Containers>, user: Option<&str>, ops: &[Op]) -> Result<Self> {
        let main = containers.project.main();
        let program = &*containers.warden;
        let residents = &containers.residents;
        let outlasts = ops.contains(&Op::Outlast);
        if outlasts || ops.iter().any(|op| matches!(op, Op::Still { .. })) {
            residents.dismiss_all();
        }
        if outlasts || is_lasting(ops) {
            return Self::open(containers, main, program, user, ops).await;
        }
        if let Some(session) = Self::of_resident(containers, user, ops).await {
            return Ok(session);
        }
        let user = containers.plainest(user);
        let return_slot = residents.return_slot(user);
        let stream = WardenStream::new(containers.engine.exec(main, &[program, RESIDENT], user).await?);
        Ok(Self::begin(containers, main, stream, Some(return_slot), ops).await)
    }

    /// `None` if no warden of this user's waits in the main container.
    pub(super) async fn of_resident(containers: &Arc<Containers>, user: Option<&str>, ops: &[Op]) -> Option<Self> {
        let user = containers.plainest(user);
        let return_slot = containers.residents.return_slot(user);
        let stream = containers.residents.take(user).await?;
        Some(Self::begin(containers, containers.project.main(), stream, Some(return_slot), ops).await)
    }

    async fn begin(
        containers: &Arc<Containers>,
        container: &str,
        stream: WardenStream,
        return_slot: Option<ReturnSlot>,
        ops: &[Op],
    ) -> Self {
        let name = match ops.last() {
            Some(Op::Run { command }) => command.argv[..command.argv.len().min(2)].join(" "),
            _ => String::new(),
        };
        let Patience { limit, margin } = ops.last().map_or(Patience::HOUSEKEEPING, Patience::with);
        let started = Instant::now();
        let mut session = Self {
            containers: containers.clone(),
            container: container.to_owned(),
            stream: Some(stream),
            return_slot,
            is_over: false,
            heard_at: started,
            limit: started + limit,
            backstop: started + limit + margin,
            margin,
            inquiry: None,
            command: name,
            started,
            has_started: false,
            _pulse: JoinSet::new(),
        };
        session.write(&ops.to_vec().message()).await;
        session
    }

    /// Tells the warden that the runner is still there, whatever else the trial is busy with. Nothing else can be sent.
    pub(super) fn with_pulse(mut self) -> Self {
        let mut stdin = std::mem::replace(&mut self.stream().exec.stdin, Box::pin(tokio::io::sink()));
        let beat = async move {
            while stdin.write_all(&Control::Pulse.message()).await.and(stdin.flush().await).is_ok() {
                tokio::time::sleep(Duration::from_secs(PULSE_SEC)).await;
            }
        };
        self._pulse = JoinSet::from_iter([beat]);
        self.return_slot = None;
        self
    }

    /// The replies to housekeeping, once it is done.
    pub(super) async fn answers(mut self) -> Result<Vec<Reply>> {
        let mut replies = Vec::new();
        loop {
            match self.next().await? {
                Reply::Done => return Ok(replies),
                Reply::Ended { .. } => return Err(Error::rejected("the warden was killed or stopped at its work")),
                reply => replies.push(reply),
            }
        }
    }

    pub(super) fn exec_id(&mut self) -> String {
        self.stream().exec.id.clone()
    }

    fn stream(&mut self) -> &mut WardenStream {
        self.stream.as_mut().expect("it is not being dropped")
    }

    /// A warden that no longer reads shows in its replies, so a failure here is dropped.
    async fn write(&mut self, message: &[u8]) {
        let _ = timeout_at(self.backstop.min(Instant::now() + SILENCE), self.stream().write(message)).await;
    }

    async fn receive(&mut self) {
        let containers = self.containers.clone();
        let give_up = self.backstop.min(self.heard_at + SILENCE);
        let mut heard = timeout_at(give_up, self.stream().receive()).await;
        if heard.is_err() && give_up.elapsed() > LATE {
            heard = timeout_at(Instant::now() + LATE, self.stream().receive()).await;
        }
        match heard {
            Ok(true) => self.heard_at = Instant::now(),
            Ok(false) => {
                let inquiry = confirm_killed(containers, self.exec_id(), self.unheard());
                self.inquire_unless_full(inquiry);
            }
            Err(_) => self.inquiry = Some(confirm_stopped(containers, self.container.clone(), self.unheard()).boxed()),
        }
    }

    /// What fills a container to its limit of processes keeps its own commands from starting.
    fn inquire_unless_full(&mut self, inquiry: impl Future<Output = Result<ExitReport>> + Send + 'static) {
        let containers = self.containers.clone();
        let may_be_full = !self.has_started && self.container == containers.project.main();
        let inquiry = async move {
            if may_be_full && containers.is_full().await {
                return Err(Error::rejected("the container is at its limit of processes"));
            }
            inquiry.await
        };
        self.inquiry = Some(inquiry.boxed());
    }

    /// The report, if the agent turns out to have silenced the warden.
    fn unheard(&self) -> ExitReport {
        ExitReport::of(if Instant::now() >= self.limit { Exit::TimedOut } else { Exit::WardenLost })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.is_over
            && let Some(return_slot) = self.return_slot.take()
            && let Some(stream) = self.stream.take()
        {
            self.containers.residents.give_back(return_slot, stream);
        }
    }
}

#[async_trait]
impl Process for Session {
    async fn send(&mut self, control: Control) {
        let now = Instant::now();
        match control {
            Control::Stop => {
                self.backstop = self.backstop.min(now + self.margin);
                // Nobody listens to a watch while the tests run.
                self.heard_at = now;
            }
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
        while !self.has_started && self.inquiry.is_none() && !self.stream().has_news() {
            self.receive().await;
        }
    }

    async fn next(&mut self) -> Result<Reply> {
        loop {
            if let Some(inquiry) = &mut self.inquiry {
                let outcome = inquiry.await;
                self.inquiry = Some(std::future::ready(outcome.clone()).boxed());
                return outcome.map(|report| Reply::Ended { report });
            }
            let reply = match self.stream().take_reply() {
                Ok(reply) => reply,
                Err(error) => {
                    self.inquire_unless_full(std::future::ready(Err(error)));
                    continue;
                }
            };
            match reply {
                None => self.receive().await,
                Some(Reply::Alive) => {}
                Some(Reply::Started) => {
                    self.started = Instant::now();
                    self.has_started = true;
                }
                Some(Reply::Failed { message }) => {
                    self.is_over = true;
                    return Err(failure_of_warden(message));
                }
                // The end of a container kills its processes one by one, and a warden may live to report that.
                Some(Reply::Ended { report }) if report.exit.status() == Some(KILLED) => {
                    self.inquiry = Some(confirm_intact(self.containers.clone(), report).boxed());
                }
                Some(reply) => {
                    if matches!(reply, Reply::Ended { .. }) {
                        tracing::debug!(ran_sec = self.started.elapsed().as_secs_f64(), command = self.command);
                    }
                    self.is_over |= matches!(reply, Reply::Ended { .. } | Reply::Done);
                    return Ok(reply);
                }
            }
        }
    }
}

fn is_lasting(ops: &[Op]) -> bool {
    matches!(ops.last(), Some(Op::Run { command }) if command.is_lasting())
}

fn failure_of_warden(message: String) -> Error {
    if message.contains("No space left on device") { Error::failed(message) } else { Error::rejected(message) }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_desk_for_submissions_outlasts_the_longest_trial() {
        assert!(Patience::with(&Op::Desk).limit > Duration::from_secs(24 * 3600));
    }
}
