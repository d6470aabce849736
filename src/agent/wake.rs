//! One wake: a run of Codex with its own token, its files on the host, and a receipt from the gateway's facts.

use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;

use super::clock::{Bound, WakeLimit};
use super::codex::{self, TOKEN_VARIABLE};
use super::dialogue::{Dialogue, Exec, Log};
use super::driver::{Break, Driver, write};
use crate::config::IterationContext;
use crate::error::{Error, Result};
use crate::gateway::{Facts, Pass, Terms};
use crate::record::{
    Cause, End, EventKind, ProviderFailure, Refusal, Span, TrialRecord, Wake, WakeOutcome, summarize_wake, tail,
};
use crate::sandbox::{Halt, Session};
use crate::warden::{Ending, Exit, Op, Reply};

/// Codex ends its tool commands when it is interrupted, and needs about 0.2 s for that.
const INTERRUPT_GRACE_MS: u64 = 1000;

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

    /// The thread that `iteration_context: resume` continues: the first in which the model answered.
    pub(super) fn thread_to_resume(&self) -> Option<String> {
        let first =
            |record: &TrialRecord| record.wakes().filter(|it| it.was_answered()).find_map(|it| it.thread_id.clone());
        self.work.journal.read(first).filter(|_| self.options.iteration_context == IterationContext::Resume)
    }

    /// The thread in which this phase's work was cut short, by the provider or by a resume.
    pub(super) fn interrupted_thread(&self) -> Option<String> {
        self.work.journal.phase(|phase| {
            phase
                .wakes
                .iter()
                .filter(|wake| !wake.planning && wake.was_answered())
                .find_map(|wake| wake.thread_id.clone())
        })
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
        let deadline = Instant::now() + limit.length;
        let limit_sec = Some(limit.length.as_secs_f64());
        let mut wake = Wake { id: self.next_wake_id(), planning, span: Span::begin(), limit_sec, ..Wake::default() };
        journal.record_wake(&wake)?;
        let folder = journal.dir.wake(self.work.step.name.as_deref(), &wake.id);
        fs_err::write(folder.join("prompt.txt"), &prompt)?;

        let pass = self.model.gateway.admit(Terms {
            deadline,
            model: self.work.arm.model().unwrap_or_default().to_owned(),
            meters: vec![self.model.job_meter.clone(), self.model.trial_meter.clone()],
            price: self.work.experiment.price(self.work.arm),
            admission: (options.provider_request_admission && !planning).then(|| self.admission(deadline)),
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
        let (ending, stderr) = self.attend(&mut session, &pass, dialogue, &folder).await?;
        let facts = self.observe(&pass);
        drop(pass);

        self.work.account(&ending);
        let parking = self.reason_to_park(&facts);
        summarize_wake(&folder.join("events.jsonl"), &mut wake);
        conclude(&mut wake, &ending.exit, &facts, &stderr, Instant::now() >= deadline);
        dialogue.amend(&mut wake);
        if parking.is_some() && wake.outcome == WakeOutcome::Failed {
            wake.outcome = WakeOutcome::Interrupted;
        }
        self.failing_since = self.failing_since(&facts);
        journal.jot(|record, _| record.provider_lost_sec += facts.time_lost.as_secs_f64());
        journal.record_wake(&wake)?;
        journal.emit(EventKind::WakeEnded { id: wake.id.clone(), outcome: wake.outcome, usage: wake.usage });
        if let Some(reason) = parking.filter(|_| wake.outcome == WakeOutcome::Interrupted) {
            return Err(Halt::Park(reason).into());
        }
        if ending.exit == Exit::WardenLost {
            self.work.sandbox.check_alive().await?;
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
        let (mut events, mut stderr) =
            (Log::create(&folder.join("events.jsonl"))?, Log::create(&folder.join("stderr.txt"))?);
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
                    Err(error) => return Ok((Ending::of(Exit::NotStarted { reason: error.to_string() }), last_stderr)),
                },
                _ = look.tick() => {
                    let facts = self.observe(pass);
                    if !stopping && self.reason_to_park(&facts).is_some() {
                        stopping = true;
                        session.stop().await;
                    }
                }
            }
        }
    }

    /// The gateway's facts so far, which also go to the live display.
    fn observe(&self, pass: &Pass) -> Facts {
        let facts = pass.facts();
        self.model.book_spend(self.work.journal);
        self.work.journal.jot(|record, live| {
            record.scripted_model |= facts.scripted;
            live.last_request_at =
                facts.last_request.map(|at| chrono::Utc::now() - at.elapsed()).or(live.last_request_at);
        });
        facts
    }

    fn failing_since(&self, facts: &Facts) -> Option<Instant> {
        let ours = facts.failure.as_ref().map(|failure| failure.class);
        let is_down = matches!(ours, Some(ProviderFailure::RateLimited | ProviderFailure::Outage));
        let since = facts.failing_since.filter(|_| is_down);
        if facts.answered > 0 || (ours.is_some() && !is_down) { since } else { self.failing_since.or(since) }
    }

    /// What every trial would meet, and none should be scored on.
    fn reason_to_park(&self, facts: &Facts) -> Option<Error> {
        if facts.refusal == Some(Refusal::JobCap) {
            return Some(
                Error::failed("the job has reached its cap on tokens or cost").hint("resume it with a higher cap"),
            );
        }
        let failure = facts.failure.as_ref()?;
        let limit = self.model.outage_limit;
        let (what, hint) = match failure.class {
            ProviderFailure::Auth => {
                ("the provider refused the key".to_owned(), "set OPENAI_API_KEY to a key that works")
            }
            ProviderFailure::Quota => {
                ("the provider's quota is spent".to_owned(), "raise the quota, or use another key")
            }
            ProviderFailure::ModelNotFound => {
                ("the provider does not offer the model".to_owned(), "check OPENAI_BASE_URL and the key's access")
            }
            _ if self.failing_since(facts)?.elapsed() < limit => return None,
            _ => (
                format!("the provider has failed for {} s without a break", limit.as_secs()),
                "resume when it is back; LHTB_PROVIDER_OUTAGE_SEC sets this limit",
            ),
        };
        Some(Error::failed(&failure.message).context(what).hint(hint))
    }
}

fn conclude(wake: &mut Wake, exit: &Exit, facts: &Facts, stderr: &str, deadline_passed: bool) {
    wake.span = wake.span.ended();
    wake.exit_status = exit.status();
    (wake.requests, wake.answered, wake.tool_calls) = (facts.requests, facts.answered, facts.tool_calls);
    (wake.usage, wake.cost_usd, wake.refusal) = (facts.spend.usage, facts.spend.cost_usd, facts.refusal);
    wake.provider_failure = facts.failure.as_ref().map(|failure| failure.class);
    wake.outcome = match exit {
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
