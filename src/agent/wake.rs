//! One wake: a run of Codex with its own token, its files on the host, and a receipt from the gateway's facts.

use std::path::Path;
use std::time::Duration;

use tokio::sync::mpsc::unbounded_channel;
use tokio::time::Instant;

use super::clock::{Bound, WakeLimit};
use super::codex::{self, TOKEN_VARIABLE};
use super::dialogue::{Dialogue, Exec};
use super::driver::{Break, Driver, write};
use super::pacing::{MAX_FAILURES, open_thread, provider_was_down};
use crate::config::IterationContext;
use crate::error::{Kind, Result};
use crate::gateway::{Facts, Pass, Terms};
use crate::record::{Cause, End, EventKind, LogFile, Span, Wake, WakeOutcome, summarize_wake, tail};
use crate::sandbox::{Halt, Session};
use crate::warden::{Ending, Exit, Op, Reply};

/// Codex ends its tool commands when it is interrupted, and needs about 0.2 s for that.
const INTERRUPT_GRACE_MS: u64 = 1000;
const UNMETERED: &str = "the provider reported no usage for some requests, so its tokens and cost leave those out; \
                         caps count them by an estimate of one token for every 4 bytes";
const MAX_LOG_BYTES: u64 = 1 << 30;

/// How a wake is started.
#[derive(Default)]
pub struct Launch {
    pub argv: Vec<String>,
    pub prompt: String,
    pub files: Vec<Op>,
    pub planning: bool,
    /// In place of the usual one.
    pub config: Option<toml::Table>,
}

pub struct Woken {
    pub wake: Wake,
    /// Which limit would have ended it, or did.
    pub bound: Bound,
    pub retry_after: Option<Duration>,
}

impl Woken {
    /// The end of the phase, if this wake was cut off and is the phase's only one.
    pub fn timeout(&self) -> Option<End> {
        let cause = if self.bound == Bound::Budget { Cause::Timeout } else { Cause::PhaseTimeout };
        (self.wake.outcome == WakeOutcome::TimedOut).then(|| End::new(cause, ""))
    }
}

impl Driver<'_> {
    pub(super) fn next_wake_id(&self) -> String {
        format!("{:04}", self.work.journal.read(|record| record.wakes().count()) + 1)
    }

    /// The time that a wake would get. With none, writes a receipt that says so and ends the phase.
    pub(super) fn require_time(&self, cap: Option<Duration>) -> Result<WakeLimit, Break> {
        if let Some(limit) = self.clock.wake_limit(self.options.execution_mode, cap) {
            return Ok(limit);
        }
        let (id, span) = (self.next_wake_id(), Span::begin().ended());
        self.work.journal.record_wake(&Wake { id, span, outcome: WakeOutcome::BudgetExhausted, ..Wake::default() })?;
        let cause = if self.clock.bound() == Bound::Budget { Cause::BudgetExhausted } else { Cause::PhaseTimeout };
        Err(Break::End(End::new(cause, "too little time was left to start Codex")))
    }

    /// The thread that `iteration_context: resume` continues.
    pub(super) fn thread_to_resume(&self) -> Option<String> {
        let thread = self.work.journal.read(|record| open_thread(record.wakes()));
        thread.filter(|_| self.options.iteration_context == IterationContext::Resume)
    }

    /// The thread in which this phase's work was cut short, by the provider or by a resume.
    pub(super) fn interrupted_thread(&self) -> Option<String> {
        self.work.journal.phase(|phase| open_thread(phase.wakes.iter().filter(|wake| !wake.planning)))
    }

    /// In the modes with one wake for each phase: whether the provider, and not the agent, ended this one.
    pub(super) fn earns_another_try(&self, wake: &Wake) -> bool {
        let refusals = self.work.journal.phase(|phase| phase.wakes.iter().filter(|it| it.was_refused()).count());
        (wake.outcome == WakeOutcome::Failed && provider_was_down(wake))
            || (wake.was_refused() && refusals < MAX_FAILURES as usize)
    }

    /// One `codex exec`, in `thread` or else in a new one.
    pub(super) async fn exec(&mut self, prompt: String, thread: Option<String>) -> Result<Woken, Break> {
        let argv = codex::exec_argv(thread.as_deref(), &[]);
        self.wake(Launch { argv, prompt, ..Launch::default() }, &mut Exec { thread }).await
    }

    pub(super) async fn wake(&mut self, launch: Launch, dialogue: &mut impl Dialogue) -> Result<Woken, Break> {
        let Launch { argv, prompt, mut files, planning, config } = launch;
        let (journal, options) = (self.work.journal, self.options);
        let cap = [options.wake_timeout, planning.then_some(options.planning_timeout)].into_iter().flatten().min();
        let limit = self.require_time(cap)?;
        let began = Instant::now();
        let deadline = began + limit.length;
        let limit_sec = Some(limit.length.as_secs_f64());
        let mut wake = Wake { id: self.next_wake_id(), planning, span: Span::begin(), limit_sec, ..Wake::default() };
        journal.record_wake(&wake)?;
        let folder = journal.dir.wake(self.work.step.name.as_deref(), &wake.id);
        fs_err::write(folder.join("prompt.txt"), &prompt)?;

        let (fault_sender, mut faults) = unbounded_channel();
        let pass = self.model.gateway.admit(Terms {
            deadline,
            model: self.model.request_model.clone(),
            meters: vec![self.model.job_meter.clone(), self.model.trial_meter.clone()],
            price: self.work.experiment.price(self.work.arm),
            admission: (options.provider_request_admission && !planning)
                .then(|| self.admission(deadline, fault_sender)),
        });
        let config =
            config.map_or_else(|| self.codex_config(options.execution_mode.uses_native_goal() && !planning), Ok)?;
        files.push(write(format!("{}/config.toml", codex::HOME), config.to_string()));
        let mut command = self.shell.command(argv, deadline.saturating_duration_since(Instant::now()));
        command.env.push((TOKEN_VARIABLE.to_owned(), pass.token().to_owned()));
        command.grace_ms = INTERRUPT_GRACE_MS;
        let mut session = self.work.sandbox.start(self.shell.user.as_deref(), files, command).await?;
        for control in dialogue.open(&prompt) {
            session.send(control).await;
        }
        let (ending, stderr) = tokio::select! {
            biased;
            Some(fault) = faults.recv() => return Err(fault.into()),
            ended = self.attend(&mut session, &pass, dialogue, &folder) => ended?,
        };
        let facts = pass.close();
        self.observe(&facts);

        self.work.account(&ending);
        let parking = self.reason_to_park(&facts).map(Halt::Park).or_else(|| self.reason_to_hold(&facts, began));
        summarize_wake(&folder.join("events.jsonl"), &mut wake);
        conclude(&mut wake, &ending.exit, &facts, &stderr, Instant::now() >= deadline);
        dialogue.amend(&mut wake);
        if parking.is_some() && wake.outcome == WakeOutcome::Failed {
            wake.outcome = WakeOutcome::Interrupted;
        }
        self.failing_since = self.failing_since(&facts);
        journal.jot(|record, _| record.provider_lost_sec += facts.time_lost.as_secs_f64());
        self.note_remarks(&wake);
        journal.record_wake(&wake)?;
        journal.emit(EventKind::WakeEnded { id: wake.id.clone(), outcome: wake.outcome, usage: wake.usage });
        if let Some(halt) = parking.filter(|_| wake.outcome == WakeOutcome::Interrupted) {
            return Err(halt.into());
        }
        Ok(Woken { wake, bound: limit.bound, retry_after: facts.failure.and_then(|failure| failure.retry_after) })
    }

    /// Follows the wake to its end, and returns that with the last of its stderr.
    async fn attend(
        &self,
        session: &mut Session,
        pass: &Pass,
        dialogue: &mut impl Dialogue,
        folder: &Path,
    ) -> Result<(Ending, String)> {
        let mut events = LogFile::create(&folder.join("events.jsonl"), MAX_LOG_BYTES)?;
        let mut stderr = LogFile::create(&folder.join("stderr.txt"), MAX_LOG_BYTES)?;
        let mut last_stderr = String::new();
        let mut look = tokio::time::interval(Duration::from_millis(250));
        let mut stopping = false;
        loop {
            tokio::select! {
                reply = session.next() => match reply {
                    Ok(Reply::Stdout { bytes }) => {
                        for control in dialogue.hear(&bytes.0, &mut events)? {
                            session.send(control).await;
                        }
                    }
                    Ok(Reply::Stderr { bytes }) => {
                        stderr.append(&bytes.0)?;
                        last_stderr = tail(&(last_stderr + &String::from_utf8_lossy(&bytes.0)));
                    }
                    Ok(Reply::Ended { ending }) => return Ok((ending, last_stderr)),
                    Ok(_) => {}
                    // The agent can spoil the folders that its own wake needs. That fails the wake, not the trial.
                    Err(error) if error.kind == Kind::Rejected => {
                        return Ok((Ending::of(Exit::NotStarted { reason: error.to_string() }), last_stderr));
                    }
                    Err(error) => return Err(error),
                },
                _ = look.tick() => {
                    let facts = pass.facts();
                    self.observe(&facts);
                    if !stopping && self.reason_to_park(&facts).is_some() {
                        stopping = true;
                        session.stop().await;
                    }
                }
            }
        }
    }

    /// Books the gateway's facts so far, which also go to the live display.
    fn observe(&self, facts: &Facts) {
        self.model.book_spend(self.work.journal, facts.in_flight);
        self.work.journal.jot(|record, live| {
            record.scripted_model |= facts.scripted;
            record.providers.entry(self.model.provider.clone()).or_default().extend(facts.models.iter().cloned());
            live.last_request_at =
                facts.last_request.map(|at| chrono::Utc::now() - at.elapsed()).or(live.last_request_at);
        });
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

fn conclude(wake: &mut Wake, exit: &Exit, facts: &Facts, stderr: &str, deadline_passed: bool) {
    wake.span = wake.span.ended();
    wake.exit_status = exit.status();
    (wake.requests, wake.answered, wake.tool_calls) = (facts.requests, facts.answered, facts.tool_calls);
    wake.set_spend(facts.spend);
    wake.refusal = facts.refusal;
    wake.provider_failure = facts.failure.as_ref().map(|failure| failure.class);
    wake.outcome = match exit {
        // Codex takes some responses for answers that are none.
        Exit::Status { code: 0 } if facts.failure.is_some() && !deadline_passed => WakeOutcome::Failed,
        Exit::Status { code: 0 } if facts.tool_calls > 0 => WakeOutcome::Completed,
        Exit::Status { code: 0 } if facts.answered > 0 => WakeOutcome::Idle,
        // The token dies at the deadline too, and Codex may notice that first.
        _ if deadline_passed => WakeOutcome::TimedOut,
        _ => WakeOutcome::Failed,
    };
    if wake.outcome == WakeOutcome::Failed {
        let seen = facts.failure.as_ref().map(|failure| failure.message.clone()).or(wake.error.take());
        wake.error = Some(tail(&seen.unwrap_or_else(|| format!("{stderr}\nCodex {exit}").trim().to_owned())));
    }
}
