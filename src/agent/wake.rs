//! Wakes: runs of an agent's program, each with its own token, its files on the host, and a receipt from the
//! gateway's facts.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use super::clock::{Bound, Clock, WakeLimit};
use super::dialogue::Dialogue;
use super::pacing::{MAX_FAILURES, Pace, provider_was_down};
use super::shell::Shell;
use super::transcript::{self, LogFormat};
use super::{ModelAccess, Workplace};
use crate::error::{Error, Kind, Result};
use crate::gateway::{Admission, Facts, Pass, Terms, WireFormat};
use crate::record::{Cause, End, EventKind, LogFile, Refusal, Span, Stage, Wait, WaitReason, Wake, WakeOutcome, tail};
use crate::sandbox::{Halt, Process};
use crate::warden::{Control, Exit, ExitReport, Op, Reply};

/// Time for the program to end its own commands after an interrupt.
const INTERRUPT_GRACE_MS: u64 = 1000;
const MAX_LOG_BYTES: u64 = 1 << 30;
const LOOK_AT_GATEWAY: Duration = Duration::from_millis(250);
const UNMETERED: &str = "the provider reported no usage for some requests, so its tokens and cost leave those out; \
                         caps count them by an estimate of one token for every 4 bytes";

/// Leaves a phase through `?`: with its end, or with a reason why the trial cannot go on.
pub enum Stop {
    End(End),
    Halt(Halt),
}

impl<E: Into<Halt>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Halt(error.into())
    }
}

impl Stop {
    pub fn into_end(self) -> Result<End, Halt> {
        match self {
            Self::End(end) => Ok(end),
            Self::Halt(halt) => Err(halt),
        }
    }
}

/// What is the same for all of an agent's wakes.
pub struct WakeRules {
    /// The program's name, for messages.
    pub program: &'static str,
    pub wire_format: &'static dyn WireFormat,
    pub log_format: LogFormat,
    /// The variable that gets the wake's token.
    pub token_variable: &'static str,
    pub reserve: Duration,
    pub cap: Option<Duration>,
    /// This many idle wakes in a row end the agent's time.
    pub idle_limit: u32,
}

/// Asked before each request, with the time that is left. An error is the machine's.
pub type AskAdmission = Arc<dyn Fn(Duration) -> BoxFuture<'static, Result<Option<Refusal>>> + Send + Sync>;

#[derive(Default)]
pub struct WakeSpec {
    pub argv: Vec<String>,
    pub prompt: String,
    /// Done before the program starts.
    pub files: Vec<Op>,
    /// The time that it may take, if it only plans.
    pub planning_limit: Option<Duration>,
    pub admission: Option<AskAdmission>,
}

pub struct EndedWake {
    pub wake: Wake,
    has_worked: bool,
    /// Which limit would have ended it, or did.
    bound: Bound,
    retry_after: Option<Duration>,
}

impl EndedWake {
    /// The end of the phase, if this wake was cut off and no other may follow.
    fn timeout(&self) -> Option<End> {
        let cause = if self.bound == Bound::Budget { Cause::Timeout } else { Cause::PhaseTimeout };
        (self.wake.outcome == WakeOutcome::TimedOut).then(|| End::new(cause, ""))
    }
}

/// Runs the wakes of one phase.
pub struct Wakes<'a> {
    pub work: Workplace<'a>,
    pub model: &'a ModelAccess,
    pub shell: Shell,
    pub clock: Clock,
    rules: WakeRules,
}

impl<'a> Wakes<'a> {
    pub fn new(work: Workplace<'a>, shell: Shell, clock: Clock, rules: WakeRules) -> Result<Self> {
        Ok(Self { work, model: work.model_access()?, shell, clock, rules })
    }

    pub fn next_id(&self) -> String {
        format!("{:04}", self.work.journal.read(|record| record.wakes().count()) + 1)
    }

    /// The time that a wake would get. With none, writes a receipt that says so and ends the phase.
    pub fn require_time(&self, cap: Option<Duration>) -> Result<WakeLimit, Stop> {
        if let Some(limit) = self.clock.wake_limit(self.rules.reserve, cap) {
            return Ok(limit);
        }
        let (id, span) = (self.next_id(), Span::begin().ended());
        self.work.journal.save_wake(&Wake { id, span, outcome: WakeOutcome::BudgetExhausted, ..Wake::default() })?;
        let cause = if self.clock.bound() == Bound::Budget { Cause::BudgetExhausted } else { Cause::PhaseTimeout };
        Err(Stop::End(End::new(cause, format!("too little time was left to start {}", self.rules.program))))
    }

    /// One wake among others.
    pub async fn run(&self, spec: WakeSpec, dialogue: &mut impl Dialogue) -> Result<EndedWake, Stop> {
        let ended = self.run_unsaved(spec, dialogue).await?;
        self.save(&ended.wake)?;
        Ok(ended)
    }

    /// A phase of one wake, which is repeated only if the provider, and not the agent, ended it.
    pub async fn run_as_phase<D: Dialogue>(
        &self,
        prepare: impl Fn() -> Result<(WakeSpec, D)>,
        end_of: impl Fn(&D, &Wake) -> End,
    ) -> Result<End, Stop> {
        loop {
            let (spec, mut dialogue) = prepare()?;
            let ended = self.run_unsaved(spec, &mut dialogue).await?;
            if self.earns_another_try(&ended.wake) {
                self.save(&ended.wake)?;
                self.pace(&ended).await?;
                continue;
            }
            let end = ended.timeout().unwrap_or_else(|| end_of(&dialogue, &ended.wake));
            // Saved together, or a crash between the two would have the work done and paid for again.
            self.work.journal.set_phase(|phase| phase.finish(end.clone()));
            self.save(&ended.wake)?;
            return Ok(end);
        }
    }

    /// Backs off after a wake that got nowhere, and ends the phase when its time or our patience is over.
    pub async fn pace(&self, ended: &EndedWake) -> Result<(), Stop> {
        if let Some(end) = ended.timeout().filter(|_| ended.bound != Bound::Cap) {
            return Err(Stop::End(end));
        }
        let EndedWake { wake, has_worked, retry_after, .. } = ended;
        let pace =
            self.work.streaks.lock().unwrap().pacing.after(wake, *has_worked, *retry_after, self.rules.idle_limit);
        match pace {
            Pace::Go => Ok(()),
            Pace::Wait(length, reason) => self.wait(length, reason).await,
            Pace::End(end) => Err(Stop::End(end)),
        }
    }

    /// Sleeps, but never past the deadline.
    pub async fn wait(&self, length: Duration, reason: WaitReason) -> Result<(), Stop> {
        let (journal, span) = (self.work.journal, Span::begin());
        let is_for_provider = reason == WaitReason::Provider;
        let longest = if is_for_provider { self.model.outage_limit } else { Duration::MAX };
        let length = length.min(longest).min(self.clock.left());
        if length.is_zero() {
            return Ok(());
        }
        journal.enter_stage(Stage::Waiting);
        tokio::time::sleep(length).await;
        journal.enter_stage(Stage::Agent);
        if is_for_provider {
            journal.set(|record| record.provider_lost_sec += length.as_secs_f64());
        }
        Ok(journal.save_phase(|phase| phase.waits.push(Wait { span: span.ended(), reason }))?)
    }

    fn earns_another_try(&self, wake: &Wake) -> bool {
        if wake.was_refused() {
            let refusals = self.work.journal.phase(|phase| phase.wakes.iter().filter(|it| it.was_refused()).count());
            return refusals < MAX_FAILURES as usize;
        }
        wake.outcome == WakeOutcome::Failed && provider_was_down(wake)
    }

    fn save(&self, wake: &Wake) -> Result<()> {
        self.work.journal.save_wake(wake)?;
        self.work.journal.emit(EventKind::WakeEnded { id: wake.id.clone(), outcome: wake.outcome, usage: wake.usage });
        Ok(())
    }

    /// The wake's start is saved, and its end is only in memory unless it parks the trial.
    async fn run_unsaved(&self, spec: WakeSpec, dialogue: &mut impl Dialogue) -> Result<EndedWake, Stop> {
        let journal = self.work.journal;
        let limit = self.require_time(self.rules.cap.into_iter().chain(spec.planning_limit).min())?;
        let began = Instant::now();
        let deadline = began + limit.length;
        let mut wake = Wake {
            id: self.next_id(),
            planning: spec.planning_limit.is_some(),
            span: Span::begin(),
            limit_sec: Some(limit.length.as_secs_f64()),
            ..Wake::default()
        };
        journal.save_wake(&wake)?;
        let folder = journal.wake_folder(&wake);
        fs_err::write(folder.join("prompt.txt"), &spec.prompt)?;

        let (report, stderr, facts) = self.run_program(spec, dialogue, deadline, &folder).await?;
        self.work.record_counters(&report);
        transcript::summarize(&folder, self.rules.log_format, &mut wake);
        copy_facts(&mut wake, &facts);
        wake.exit_status = report.exit.status();
        wake.outcome = outcome(&report.exit, &facts, dialogue.has_worked(&wake), Instant::now() >= deadline);
        if wake.outcome == WakeOutcome::Failed {
            let of_provider = facts.failure.as_ref().map(|failure| failure.message.clone());
            let of_program = || format!("{stderr}\n{} {}", self.rules.program, report.exit).trim().to_owned();
            wake.error = Some(tail(&of_provider.or(wake.error.take()).unwrap_or_else(of_program)));
        }
        dialogue.amend(&mut wake);
        // Asked again, because amending can take back what the log showed.
        let has_worked = dialogue.has_worked(&wake);
        journal.set(|record| record.provider_lost_sec += facts.time_lost.as_secs_f64());

        let parking = self.reason_to_park(&facts, began).filter(|_| wake.outcome == WakeOutcome::Failed);
        if parking.is_some() {
            wake.outcome = WakeOutcome::Interrupted;
        }
        self.note_remarks(&wake);
        journal.set_wake(&wake);
        if let Some(halt) = parking {
            self.save(&wake)?;
            return Err(halt.into());
        }
        let retry_after = facts.failure.and_then(|failure| failure.retry_after);
        Ok(EndedWake { wake, has_worked, bound: limit.bound, retry_after })
    }

    /// Returns how the program ended, the last of its stderr, and what the gateway saw of it.
    async fn run_program(
        &self,
        spec: WakeSpec,
        dialogue: &mut impl Dialogue,
        deadline: Instant,
        folder: &Path,
    ) -> Result<(ExitReport, String, Facts)> {
        let (fault_sender, mut faults) = unbounded_channel();
        let pass = self.model.passes.issue(Terms {
            deadline,
            format: self.rules.wire_format,
            model: self.model.request_model.clone(),
            meters: vec![self.model.job_meter.clone(), self.model.trial_meter.clone()],
            price: self.work.experiment.price(self.work.arm),
            admission: spec.admission.map(|ask| admission(ask, deadline, fault_sender)),
        });
        let mut command = self.shell.command(spec.argv, deadline.saturating_duration_since(Instant::now()));
        command.env.push((self.rules.token_variable.to_owned(), pass.token().to_owned()));
        command.grace_ms = INTERRUPT_GRACE_MS;
        let mut process = self.work.sandbox.start(self.work.user(), spec.files, command).await?;
        for control in dialogue.open(&spec.prompt) {
            process.send(control).await;
        }
        let (report, stderr) = tokio::select! {
            biased;
            Some(fault) = faults.recv() => return Err(fault),
            ended = self.follow(&mut *process, &pass, dialogue, folder) => ended?,
        };
        let facts = pass.close();
        self.book(&facts);
        Ok((report, stderr, facts))
    }

    async fn follow(
        &self,
        process: &mut dyn Process,
        pass: &Pass,
        dialogue: &mut impl Dialogue,
        folder: &Path,
    ) -> Result<(ExitReport, String)> {
        let mut events = LogFile::create(&folder.join(transcript::FILE), MAX_LOG_BYTES)?;
        let mut stderr = LogFile::create(&folder.join("stderr.txt"), MAX_LOG_BYTES)?;
        let mut last_stderr = String::new();
        let mut look = tokio::time::interval(LOOK_AT_GATEWAY);
        let mut is_stopping = false;
        loop {
            // The look comes first, so that a program which prints without a pause cannot put it off.
            let reply = tokio::select! { biased; _ = look.tick() => None, reply = process.next() => Some(reply) };
            match reply {
                None => {
                    let facts = pass.facts();
                    self.book(&facts);
                    if !is_stopping && self.reason_to_park_job(&facts).is_some() {
                        is_stopping = true;
                        process.send(Control::Stop).await;
                    }
                }
                Some(Ok(Reply::Stdout { bytes })) => {
                    for control in dialogue.hear(&bytes.0, &mut events)? {
                        process.send(control).await;
                    }
                }
                Some(Ok(Reply::Stderr { bytes })) => {
                    stderr.append(&bytes.0)?;
                    last_stderr = tail(&(last_stderr + &String::from_utf8_lossy(&bytes.0)));
                }
                Some(Ok(Reply::Ended { report })) => return Ok((report, last_stderr)),
                Some(Ok(_)) => {}
                // The agent can spoil the folders that its own wake needs. That fails the wake, not the trial.
                Some(Err(error)) if error.kind == Kind::Rejected => {
                    return Ok((ExitReport::of(Exit::NotStarted { reason: error.to_string() }), last_stderr));
                }
                Some(Err(error)) => return Err(error),
            }
        }
    }

    fn reason_to_park_job(&self, facts: &Facts) -> Option<Error> {
        self.work.streaks.lock().unwrap().provider.reason_to_park_job(facts, self.model.outage_limit)
    }

    /// After a wake that began at `began`.
    fn reason_to_park(&self, facts: &Facts, began: Instant) -> Option<Halt> {
        let of_job = self.reason_to_park_job(facts).map(Halt::ParkJob);
        let watch = &mut self.work.streaks.lock().unwrap().provider;
        watch.add_wake(facts, began);
        of_job.or_else(|| watch.reason_to_park_trial(facts, &self.model.passes).map(Halt::ParkTrial))
    }

    /// Books the gateway's facts so far, which also go to the live display.
    fn book(&self, facts: &Facts) {
        let journal = self.work.journal;
        self.model.book_spend(journal, facts.in_flight);
        journal.set(|record| {
            record.scripted_model |= facts.scripted;
            record.providers.entry(self.model.provider.clone()).or_default().extend(facts.models.iter().cloned());
        });
        if let Some(instant) = facts.last_request {
            journal.set_live(|live| live.last_request_at = Some(chrono::Utc::now() - instant.elapsed()));
        }
    }

    fn note_remarks(&self, wake: &Wake) {
        let journal = self.work.journal;
        if wake.was_refused() {
            let reason = wake.error.as_deref().unwrap_or_default();
            journal.note(format!("the provider refused the text of wake {}: {reason}", wake.id));
        }
        if wake.unmetered.requests > 0 {
            journal.note(UNMETERED.to_owned());
        }
    }
}

/// A fault of the machine goes to `faults`, because it may have frozen the wake.
fn admission(ask: AskAdmission, deadline: Instant, faults: UnboundedSender<Error>) -> Admission {
    Arc::new(move || {
        // Detached, because a warden whose runner stops listening freezes the agent.
        let asking = tokio::spawn(ask(deadline.saturating_duration_since(Instant::now())));
        let faults = faults.clone();
        Box::pin(async move {
            match asking.await.map_err(Error::from).flatten() {
                Ok(refusal) => refusal.map_or(Ok(()), Err),
                Err(fault) => {
                    let _ = faults.send(fault);
                    Err(Refusal::AdmissionFailed)
                }
            }
        })
    })
}

fn copy_facts(wake: &mut Wake, facts: &Facts) {
    wake.span = wake.span.ended();
    wake.requests = facts.requests;
    wake.answered = facts.answered;
    wake.tool_calls = facts.tool_calls;
    wake.set_spend(facts.spend);
    wake.refusal = facts.refusal;
    wake.provider_failure = facts.failure.as_ref().map(|failure| failure.class);
}

fn outcome(exit: &Exit, facts: &Facts, has_worked: bool, deadline_has_passed: bool) -> WakeOutcome {
    match exit {
        // A program may take some responses for answers that are none.
        Exit::Status { code: 0 } if facts.failure.is_some() && !deadline_has_passed => WakeOutcome::Failed,
        Exit::Status { code: 0 } if has_worked => WakeOutcome::Completed,
        Exit::Status { code: 0 } if facts.answered > 0 => WakeOutcome::Idle,
        // The token dies at the deadline too, and the program may notice that first.
        _ if deadline_has_passed => WakeOutcome::TimedOut,
        _ => WakeOutcome::Failed,
    }
}
