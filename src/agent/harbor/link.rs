//! The runner's end of a bridge. To a wake it is a program, whose output is events and whose end is that of one order.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{RwLock, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::calls::{Calls, Served};
use super::protocol::{About, Answer, Call, Order, Report};
use crate::agent::Clock;
use crate::agent::dialogue::Lines;
use crate::agent::events::Event;
use crate::agent::shell::Shell;
use crate::error::{Error, Kind, Result};
use crate::sandbox::{Process, Sandbox};
use crate::warden::{Blob, Control, Exit, ExitReport, Op, Reply, Spare};

/// For a class that has been cancelled to write its record.
const PATIENCE: Duration = Duration::from_secs(10);
/// Replies that wait between two wakes. A class that prints more then is held up.
const WAITING_REPLIES: usize = 256;
const KILLED: i32 = 137;

pub struct Link {
    pub token: String,
    pub about: About,
    /// Why the last order failed.
    pub error: Option<String>,
    /// False once the class has ended its process, or has not answered a cancel.
    pub is_usable: bool,
    calls: Calls,
    spare: Spare,
    controls: mpsc::UnboundedSender<Control>,
    replies: mpsc::Receiver<Result<Reply>>,
    /// Dropping it ends the bridge's process.
    _carrier: JoinSet<()>,
    lines: Lines,
    output: VecDeque<Reply>,
    deadline: watch::Sender<Instant>,
    /// Each call holds it for reading while it starts.
    starts: Arc<RwLock<()>>,
    /// Dropping it ends their commands.
    serving: JoinSet<Result<Option<(u64, Served)>>>,
    stops: HashMap<u64, CancellationToken>,
    order_state: OrderState,
}

/// How far the present order has come.
#[derive(Default)]
struct OrderState {
    /// How it was cut short, and until when the class may still say that it is done.
    cut: Option<(Exit, Instant)>,
    has_frozen_agent: bool,
    exit: Option<Exit>,
    /// Of its commands.
    oom_kills: u64,
    last_report: Option<ExitReport>,
}

/// How the class's commands run in the task's container.
pub struct CommandTarget {
    pub sandbox: Arc<dyn Sandbox>,
    pub shell: Shell,
    pub spare: Spare,
    pub ends_with_result: bool,
}

impl Link {
    pub fn new(bridge: Box<dyn Process>, place: CommandTarget, token: String) -> Self {
        let (controls, to_send) = mpsc::unbounded_channel();
        let (heard, replies) = mpsc::channel(WAITING_REPLIES);
        let CommandTarget { sandbox, shell, spare, ends_with_result } = place;
        let clock = Clock::unlimited();
        let (deadline, deadline_of_calls) = watch::channel(Instant::now() + clock.left());
        Self {
            token,
            about: About::default(),
            error: None,
            is_usable: true,
            calls: Calls { sandbox, shell, clock, deadline: deadline_of_calls, ends_with_result },
            spare,
            controls,
            replies,
            _carrier: JoinSet::from_iter([carry(bridge, to_send, heard)]),
            lines: Lines::default(),
            output: VecDeque::new(),
            deadline,
            starts: Arc::default(),
            serving: JoinSet::new(),
            stops: HashMap::new(),
            order_state: OrderState::default(),
        }
    }

    /// The clock of the orders that follow.
    pub fn use_clock(&mut self, clock: &Clock) {
        self.calls.clock = clock.clone();
        self.deadline.send_replace(Instant::now() + clock.left());
    }

    /// An order that is no wake. If the class fails it, the error is of the kind `Rejected`.
    pub async fn carry_out(&mut self, order: Order<'_>) -> Result<()> {
        self.tell(&order);
        let mut stderr = String::new();
        loop {
            match self.next().await? {
                Reply::Stderr { bytes } => stderr = crate::record::tail(&(stderr + &String::from_utf8_lossy(&bytes.0))),
                Reply::Ended { report } if report.exit.status() == Some(0) => return Ok(()),
                Reply::Ended { report } => {
                    let of_process = || format!("the class {}: {stderr}", report.exit);
                    return Err(Error::rejected(self.error.take().unwrap_or_else(of_process)));
                }
                _ => {}
            }
        }
    }

    fn tell(&self, order: &Order) {
        // A bridge that has gone shows in its replies.
        order.controls().into_iter().for_each(|control| drop(self.controls.send(control)));
    }

    fn hear(&mut self, reply: Reply) -> Result<()> {
        match reply {
            Reply::Stdout { bytes } => self.lines.push(&bytes.0).iter().try_for_each(|line| self.hear_line(line))?,
            Reply::Stderr { .. } => self.output.push_back(reply),
            Reply::Ended { report } if report.exit.status().is_none_or(|status| status == KILLED) => {
                return Err(Error::failed(format!("the bridge {}", report.exit)));
            }
            Reply::Ended { report } => {
                self.is_usable = false;
                self.finish(report.exit);
            }
            _ => {}
        }
        Ok(())
    }

    fn hear_line(&mut self, line: &[u8]) -> Result<()> {
        match serde_json::from_slice(line)? {
            Report::Call { id, call } => self.serve(id, call),
            Report::Abandon { id } => {
                if let Some(stop) = self.stops.get(&id) {
                    stop.cancel();
                }
            }
            Report::Event { event } => self.output.push_back(Reply::Stdout { bytes: Blob(event.line()) }),
            Report::Done { error, about } => {
                if let Some(message) = error.clone()
                    && self.order_state.cut.is_none()
                {
                    self.output.push_back(Reply::Stdout { bytes: Blob(Event::Error { message }.line()) });
                }
                self.finish(Exit::Status { code: error.is_some().into() });
                self.error = error;
                if let Some(about) = about {
                    self.about = about;
                }
            }
        }
        Ok(())
    }

    fn serve(&mut self, id: u64, call: Call) {
        let is_over = self.order_state.cut.is_some() || Instant::now() >= *self.deadline.borrow();
        let only_reads = matches!(call, Call::Download { .. });
        if self.order_state.exit.is_some() || (is_over && !only_reads) {
            return self.tell(&Order::Answer { id, answer: Answer::error("the agent's wake is over") });
        }
        let starting = self.starts.clone().try_read_owned().expect("only `send` writes, and it is not under way");
        let served = self.calls.clone().serve(call, starting, self.stops.entry(id).or_default().clone());
        self.serving.spawn(async move { Ok(Some((id, served.await?))) });
    }

    fn answer(&mut self, id: u64, Served { answer, report }: Served) {
        self.stops.remove(&id);
        self.tell(&Order::Answer { id, answer });
        self.order_state.oom_kills += report.as_ref().map_or(0, |report| report.oom_kills);
        self.order_state.last_report = report.or(self.order_state.last_report.take());
    }

    fn cut_short(&mut self, exit: Exit) {
        if self.order_state.cut.is_none() && self.order_state.exit.is_none() {
            self.order_state.cut = Some((exit, Instant::now() + PATIENCE));
            self.tell(&Order::Cancel);
            self.stops.values().for_each(CancellationToken::cancel);
        }
    }

    /// What the class has left running, such as a command in its terminal, must not work on while it writes its record.
    fn meet_deadline(&mut self) {
        self.cut_short(Exit::TimedOut);
        self.order_state.has_frozen_agent = true;
        let sandbox = self.calls.sandbox.clone();
        let spare = self.spare.clone();
        self.serving.spawn(async move {
            match sandbox.perform_as_root(vec![Op::Still { kill: false, spare }]).await {
                Err(error) if error.kind != Kind::Rejected => Err(error),
                // A failure is left to the check before grading.
                _ => Ok(None),
            }
        });
    }

    fn finish(&mut self, exit: Exit) {
        self.order_state.exit.get_or_insert(exit);
        self.stops.values().for_each(CancellationToken::cancel);
    }

    /// The order's end, once the class is done and all of its commands have ended.
    fn take_end(&mut self) -> Option<ExitReport> {
        let exit = self.order_state.exit.clone().filter(|_| self.serving.is_empty())?;
        let OrderState { cut, oom_kills, last_report, .. } = std::mem::take(&mut self.order_state);
        let exit = cut.map_or(exit, |(exit, _)| exit);
        Some(ExitReport { exit: exit.clone(), oom_kills, ..last_report.unwrap_or(ExitReport::of(exit)) })
    }
}

#[async_trait]
impl Process for Link {
    async fn send(&mut self, control: Control) {
        match control {
            Control::Stop => self.cut_short(Exit::Stopped),
            // It comes before a pause. No call begins until `next` is asked again, and none may be half begun.
            Control::SetLimit { ms } => {
                self.deadline.send_replace(Instant::now() + Duration::from_millis(ms));
                drop(self.starts.write().await);
            }
            other => drop(self.controls.send(other)),
        }
    }

    async fn next(&mut self) -> Result<Reply> {
        loop {
            if let Some(reply) = self.output.pop_front() {
                return Ok(reply);
            }
            if let Some(report) = self.take_end() {
                return Ok(Reply::Ended { report });
            }
            let deadline = *self.deadline.borrow();
            let is_working = self.order_state.exit.is_none();
            let give_up = self.order_state.cut.as_ref().map(|(_, give_up)| *give_up).filter(|_| is_working);
            tokio::select! {
                biased;
                () = sleep_until(deadline), if is_working && !self.order_state.has_frozen_agent => self.meet_deadline(),
                () = sleep_until(give_up.unwrap_or(deadline)), if give_up.is_some() => {
                    self.is_usable = false;
                    self.finish(Exit::Stopped);
                }
                Some(served) = self.serving.join_next() => {
                    if let Some((id, served)) = served?? {
                        self.answer(id, served);
                    }
                }
                reply = self.replies.recv(), if is_working => {
                    self.hear(reply.unwrap_or_else(|| Err(Error::failed("the bridge has ended"))).map_err(of_machine)?)?;
                }
            }
        }
    }
}

/// Nothing that the agent does reaches the bridge's container.
pub fn of_machine(error: Error) -> Error {
    if error.kind == Kind::Rejected { error.with_kind(Kind::Failed) } else { error }
}

/// Listens to the bridge also between wakes, and writes to it without being cancelled halfway.
async fn carry(
    mut bridge: Box<dyn Process>,
    mut controls: mpsc::UnboundedReceiver<Control>,
    heard: mpsc::Sender<Result<Reply>>,
) {
    loop {
        tokio::select! {
            Some(control) = controls.recv() => bridge.send(control).await,
            reply = bridge.next() => {
                let is_last = matches!(reply, Ok(Reply::Ended { .. }) | Err(_));
                if heard.send(reply).await.is_err() || is_last {
                    return;
                }
            }
        }
    }
}
