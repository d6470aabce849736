//! The runner's end of a bridge. To a wake it is a program, whose output is events and whose end is that of one order.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Mutex, OwnedRwLockReadGuard, RwLock, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::calls::{Calls, Served};
use super::protocol::{About, Answer, Call, Done, END_OF_LOG, Order, Report};
use super::shared_logs::{Flow, SharedLogs};
use crate::agent::Clock;
use crate::agent::events::Event;
use crate::agent::output::{Lines, add_to_tail};
use crate::agent::shell::Shell;
use crate::error::{Error, Kind, Result};
use crate::record::LogFile;
use crate::sandbox::{Process, Sandbox};
use crate::warden::{Blob, Control, Exit, ExitReport, Reply, Spare};

/// For a class that has been cancelled to write its record.
const PATIENCE: Duration = Duration::from_secs(10);
const WHILE_LOGS_ARE_BUSY: Duration = Duration::from_millis(500);
/// Replies that wait between two wakes. A class that prints more then is held up.
const WAITING_REPLIES: usize = 256;
const KILLED: i32 = 137;
/// SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV.
const SIGNALS_OF_A_CRASH: [u64; 5] = [4, 6, 7, 8, 11];

pub struct Link {
    pub token: String,
    pub about: About,
    /// Why the last order failed.
    failure: Option<String>,
    /// False once the class has ended its process, or has not answered a cancel.
    pub is_usable: bool,
    /// Anybody can send a signal, so only a crash that follows another is taken for the class's own.
    pub has_crashed: bool,
    /// Whether the class's logs go to the container at the end of each order.
    shares_logs: bool,
    share_at: Instant,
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
    /// The two travel apart, and the order ends once both are here.
    done: Option<Done>,
    is_log_whole: bool,
    exit: Option<Exit>,
    has_shared_logs: bool,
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
        let calls = Calls {
            logs: Arc::new(Mutex::new(SharedLogs::new(sandbox.clone()))),
            are_logs_live: false,
            sidecar_start: Arc::default(),
            sandbox,
            shell,
            clock,
            deadline: deadline_of_calls,
            ends_with_result,
        };
        Self {
            token,
            about: About::default(),
            failure: None,
            is_usable: true,
            has_crashed: false,
            shares_logs: false,
            share_at: Instant::now(),
            calls,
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

    /// Gives the bridge the logs that the container has, in place of whatever it has made of them.
    pub async fn fetch_logs(&mut self) -> Result<()> {
        self.calls.logs.lock().await.undo_changes_in_bridge().await
    }

    /// Harbor's own classes are written for logs that cross only around a run, and some rewrite large ones often.
    pub fn share_logs_from_now_on(&mut self) {
        self.shares_logs = true;
        self.calls.are_logs_live = self.about.is_users;
    }

    /// Why some of the class's logs were not shared, if that has happened since the last call.
    pub async fn take_lack_of_logs(&mut self) -> Option<String> {
        self.calls.logs.lock().await.lack.take()
    }

    /// An order that is no wake. If the class fails it, the error is of the kind `Rejected`.
    pub async fn carry_out(&mut self, order: Order<'_>, log: &mut LogFile) -> Result<()> {
        self.tell(&order);
        let mut stderr = String::new();
        loop {
            match self.next().await? {
                Reply::Stderr { bytes } => {
                    log.append(&bytes.0)?;
                    add_to_tail(&mut stderr, &bytes.0);
                }
                Reply::Ended { report } if report.exit.status() == Some(0) => return Ok(()),
                Reply::Ended { report } => {
                    let of_process = || format!("the class {}: {stderr}", report.exit);
                    return Err(Error::rejected(self.failure.take().unwrap_or_else(of_process)));
                }
                _ => {}
            }
        }
    }

    fn tell(&self, order: &Order) {
        // A bridge that has gone shows in its replies.
        for control in order.controls() {
            let _ = self.controls.send(control);
        }
    }

    fn tell_answer(&self, id: u64, answer: Answer) {
        self.tell(&Order::Answer { id, active_sec: self.calls.clock.spent().as_secs_f64(), answer });
    }

    fn hear(&mut self, reply: Reply) -> Result<()> {
        match reply {
            Reply::Stdout { bytes } => self.lines.push(&bytes.0).iter().try_for_each(|line| self.hear_line(line))?,
            Reply::Stderr { mut bytes } => {
                self.order_state.is_log_whole |= bytes.0.contains(&END_OF_LOG);
                bytes.0.retain(|byte| *byte != END_OF_LOG);
                self.output.push_back(Reply::Stderr { bytes });
            }
            Reply::Ended { report } => self.hear_of_end(report.exit)?,
            _ => {}
        }
        if self.order_state.is_log_whole
            && let Some(done) = self.order_state.done.take()
        {
            self.conclude(done);
        }
        Ok(())
    }

    fn hear_of_end(&mut self, exit: Exit) -> Result<()> {
        let is_classes_doing = match exit {
            Exit::Status { .. } => exit.status() != Some(KILLED),
            Exit::Signal { number } if SIGNALS_OF_A_CRASH.contains(&number) => {
                std::mem::replace(&mut self.has_crashed, true)
            }
            _ => false,
        };
        if !is_classes_doing {
            return Err(Error::failed(format!("the bridge {exit}")));
        }
        self.is_usable = false;
        self.finish(exit);
        Ok(())
    }

    fn conclude(&mut self, done: Done) {
        self.failure = done.failure();
        self.finish(Exit::Status { code: done.error.is_some().into() });
        if let Some(message) = done.error
            && self.order_state.cut.is_none()
        {
            let event = Event::Error { message, traceback: done.traceback };
            self.output.push_back(Reply::Stdout { bytes: Blob(event.line()) });
        }
        if let Some(about) = done.about {
            self.about = about;
        }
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
            Report::Fault { message } => return Err(Error::failed(message)),
            Report::Done(done) => self.order_state.done = Some(done),
        }
        Ok(())
    }

    fn serve(&mut self, id: u64, call: Call) {
        let is_over = self.order_state.cut.is_some() || Instant::now() >= *self.deadline.borrow();
        let is_for_record = matches!(call, Call::Download { .. } | Call::ShareLogs);
        if self.order_state.exit.is_some() || (is_over && !is_for_record) {
            return self.tell_answer(id, Answer::error("the agent's wake is over"));
        }
        let served = self.calls.clone().serve(call, self.hold_starts(), self.stops.entry(id).or_default().clone());
        self.serving.spawn(async move { Ok(Some((id, served.await?))) });
    }

    fn hold_starts(&self) -> OwnedRwLockReadGuard<()> {
        self.starts.clone().try_read_owned().expect("only `send` writes, and it is not under way")
    }

    /// For what is written while no call begins or ends.
    fn share_logs_meanwhile(&mut self) {
        let Ok(mut logs) = self.calls.logs.clone().try_lock_owned() else {
            self.share_at = Instant::now() + WHILE_LOGS_ARE_BUSY;
            return;
        };
        self.share_at = Instant::now() + logs.rest();
        let starting = self.hold_starts();
        self.serving.spawn(async move {
            logs.share_if_possible(Flow::Both).await;
            drop(starting);
            Ok(None)
        });
    }

    /// The tests and the next checkpoint find the class's logs in the container.
    fn share_logs_at_end(&mut self) {
        self.order_state.has_shared_logs = true;
        let logs = self.calls.logs.clone();
        let shares_logs = self.shares_logs;
        self.serving.spawn(async move {
            let mut logs = logs.lock().await;
            if shares_logs {
                logs.share_if_possible(Flow::ToTask).await;
            }
            logs.close();
            Ok(None)
        });
    }

    fn answer(&mut self, id: u64, Served { answer, report }: Served) {
        self.stops.remove(&id);
        self.tell_answer(id, answer);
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
        self.serving.spawn(async move { sandbox.try_to_freeze(spare).await.map(|()| None) });
    }

    fn finish(&mut self, exit: Exit) {
        self.order_state.exit.get_or_insert(exit);
        self.stops.values().for_each(CancellationToken::cancel);
    }

    /// The order's end, once the class is done and all of its commands have ended.
    fn take_end(&mut self) -> Option<ExitReport> {
        let exit = self.order_state.exit.clone()?;
        if !self.serving.is_empty() {
            return None;
        }
        if !self.order_state.has_shared_logs {
            self.share_logs_at_end();
            return None;
        }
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
                // At the deadline nothing may hold up the freeze.
                if self.calls.are_logs_live && ms > 0 {
                    self.calls.logs.lock().await.share_if_possible(Flow::ToTask).await;
                }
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
            let give_up = self.order_state.cut.as_ref().map(|(_, give_up)| *give_up);
            tokio::select! {
                biased;
                () = sleep_until(deadline), if is_working && !self.order_state.has_frozen_agent => self.meet_deadline(),
                () = sleep_until(give_up.unwrap_or(deadline)), if is_working && give_up.is_some() => {
                    self.is_usable = false;
                    self.finish(Exit::Stopped);
                }
                Some(served) = self.serving.join_next() => {
                    if let Some((id, served)) = served?? {
                        self.answer(id, served);
                    }
                }
                () = sleep_until(self.share_at), if is_working && self.calls.are_logs_live => self.share_logs_meanwhile(),
                reply = self.replies.recv(), if is_working => {
                    let reply = reply.unwrap_or_else(|| Err(Error::failed("the bridge has ended")));
                    self.hear(reply.map_err(of_machine)?)?;
                }
            }
        }
    }
}

/// Nothing that the agent does can harm the bridge's container.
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
