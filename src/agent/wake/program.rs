//! Runs one wake's program: gives it its token, keeps its logs, and pauses it for checkpoints.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use super::spec::{AskAdmission, Monitor, WakeRules, WakeSpec};
use crate::agent::dialogue::Dialogue;
use crate::agent::pause::{checkpoint_within, point_by_time, set_deadline};
use crate::agent::shell::Shell;
use crate::agent::{Clock, ModelAccess, Workplace, transcript};
use crate::checkpoint::Point;
use crate::config::Secret;
use crate::error::{Error, Kind, Result};
use crate::gateway::{Admission, Facts, Lease, Said, Terms, new_token};
use crate::record::{LogFile, Refusal, tail, while_others_run};
use crate::sandbox::{Halt, Process};
use crate::warden::{Control, Exit, ExitReport, Reply};

/// Time for the program to end its own commands after an interrupt.
const INTERRUPT_GRACE_MS: u64 = 1000;
const MAX_LOG_BYTES: u64 = 1 << 30;
const LOOK_AT_GATEWAY: Duration = Duration::from_millis(250);

pub struct Program<'a> {
    pub work: Workplace<'a>,
    pub model: &'a ModelAccess,
    pub rules: &'a WakeRules,
    /// The wake's own.
    pub clock: &'a Clock,
    pub folder: &'a Path,
}

enum Heard {
    Nothing,
    FromProgram(Result<Reply>),
    FromMonitor(Reply),
    AtGateway(Said),
}

impl Program<'_> {
    /// Returns how the program ended, the last of its stderr, and what the gateway saw of it.
    pub async fn run(
        &self,
        shell: &Shell,
        spec: WakeSpec<'_>,
        dialogue: &mut impl Dialogue,
    ) -> Result<(ExitReport, String, Facts)> {
        let route = self.work.sandbox.watch_route().await?;
        let (fault_sender, mut faults) = unbounded_channel();
        let (said_sender, said) = unbounded_channel();
        let lease = self.model.provider.leases.issue(Terms {
            token: spec.running.as_ref().map_or_else(new_token, |running| running.token.clone()),
            deadline: Instant::now() + self.clock.left(),
            formats: self.work.arm.agent.api_formats(),
            model: self.model.provider.request_model.clone(),
            meters: vec![self.model.job_meter.clone(), self.model.trial_meter.clone()],
            price: self.work.experiment.price(self.work.arm),
            admission: spec.admission.map(|ask| admission(ask, self.clock.clone(), fault_sender)),
            max_dead_ends: self.rules.max_dead_ends,
            transcript: dialogue.overhears().then_some(said_sender),
        });
        let mut started;
        let process = match spec.running {
            Some(running) => {
                set_deadline(running.process, None, self.clock.left()).await;
                running.process
            }
            None => {
                let mut command = shell.command(spec.argv, self.clock.left());
                command.env.extend(self.rules.token_variables.iter().map(|&name| (name.into(), lease.token().into())));
                command.grace_ms = INTERRUPT_GRACE_MS;
                started = self.work.sandbox.start(self.work.user(), spec.files, command).await?;
                &mut *started
            }
        };
        for control in dialogue.open(&spec.prompt) {
            process.send(control).await;
        }
        let (report, stderr) = tokio::select! {
            biased;
            Some(fault) = faults.recv() => return Err(fault),
            loss = route.loss() => return Err(loss),
            ended = self.follow(process, &lease, said, dialogue, spec.monitor) => ended?,
        };
        let facts = lease.close();
        self.book(&facts);
        // A program can fail of a broken connection before we hear that the relay has ended.
        if report.exit != (Exit::Status { code: 0 }) || facts.failure.is_some() {
            route.confirm().await?;
        }
        Ok((report, stderr, facts))
    }

    async fn follow(
        &self,
        process: &mut dyn Process,
        lease: &Lease,
        mut said: UnboundedReceiver<Said>,
        dialogue: &mut impl Dialogue,
        mut monitor: Option<&mut dyn Monitor>,
    ) -> Result<(ExitReport, String)> {
        let mut events =
            LogFile::create(&self.folder.join(transcript::FILE), MAX_LOG_BYTES, &self.work.journal.secrets)?;
        let mut stderr = LogFile::create(&self.folder.join("stderr.txt"), MAX_LOG_BYTES, &self.work.journal.secrets)?;
        let mut last_stderr = String::new();
        let mut look = tokio::time::interval(LOOK_AT_GATEWAY);
        look.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut is_stopping = false;
        loop {
            // The program comes last, so that one which prints without a pause cannot put the others off.
            let heard = tokio::select! {
                biased;
                _ = look.tick() => Heard::Nothing,
                Some(reply) = async { Some(monitor.as_mut()?.listen().await) } => Heard::FromMonitor(reply?),
                Some(said) = said.recv() => Heard::AtGateway(said),
                reply = process.next() => Heard::FromProgram(reply),
            };
            match heard {
                Heard::Nothing => {
                    let facts = lease.facts();
                    self.book(&facts);
                    let must_stop = facts.is_stuck() || reason_to_park_others(self.work, self.model, &facts).is_some();
                    if must_stop && !is_stopping {
                        is_stopping = true;
                        process.send(Control::Stop).await;
                    }
                    if let Some(point) = point_by_time(self.work, self.clock)
                        && !is_stopping
                    {
                        self.take_checkpoint(point, process, lease).await?;
                    }
                }
                Heard::FromMonitor(reply) => {
                    let monitor = monitor.as_mut().expect("it was heard");
                    if let Some(point) = monitor.consider(reply).await? {
                        self.take_checkpoint(point, process, lease).await?;
                        monitor.release().await;
                    }
                }
                Heard::AtGateway(said) => dialogue.overhear(said, &mut events)?,
                Heard::FromProgram(Ok(Reply::Stdout { bytes })) => {
                    for control in dialogue.hear(&bytes.0, &mut events)? {
                        process.send(control).await;
                    }
                }
                Heard::FromProgram(Ok(Reply::Stderr { bytes })) => {
                    stderr.append(&bytes.0)?;
                    last_stderr = tail(&(last_stderr + &String::from_utf8_lossy(&bytes.0)));
                }
                Heard::FromProgram(Ok(Reply::Ended { report })) => return Ok((report, last_stderr)),
                Heard::FromProgram(Ok(_)) => {}
                // The agent can spoil the folders that its own wake needs. That fails the wake, not the trial.
                Heard::FromProgram(Err(error)) if error.kind == Kind::Rejected => {
                    return Ok((ExitReport::of(Exit::NotStarted { reason: error.to_string() }), last_stderr));
                }
                Heard::FromProgram(Err(error)) => return Err(error),
            }
        }
    }

    async fn take_checkpoint(&self, point: Point, process: &mut dyn Process, lease: &Lease) -> Result<()> {
        self.book(&lease.facts());
        // Whoever goes on from here needs to know the wake's thread.
        if let Some(mut wake) = self.work.journal.phase(|phase| phase.wakes.last().cloned()) {
            while_others_run(|| transcript::summarize(self.folder, self.rules.log_format, &mut wake));
            self.work.journal.observe_wake(&wake);
        }
        let log_bytes = Some(fs_err::metadata(self.folder.join(transcript::FILE))?.len());
        let point = Point { token: Some(Secret::new(lease.token())), log_bytes, ..point };
        checkpoint_within(self.work, self.clock, process, Some(lease), point).await
    }

    /// Books the gateway's facts so far, which also go to the live display.
    fn book(&self, facts: &Facts) {
        let journal = self.work.journal;
        self.model.book_spend(journal, facts.in_flight);
        journal.observe_provider(&self.model.provider.address, facts.models.iter().cloned(), facts.scripted);
        if let Some(instant) = facts.last_request {
            journal.observe_request(chrono::Utc::now() - instant.elapsed());
        }
    }
}

pub fn reason_to_park_others(work: Workplace, model: &ModelAccess, facts: &Facts) -> Option<Halt> {
    work.streaks.lock().unwrap().provider.reason_to_park_others(facts, &model.provider, model.outage_limit)
}

/// A fault of the machine goes to `faults`, because it may have frozen the wake.
fn admission(ask: AskAdmission, clock: Clock, faults: UnboundedSender<Error>) -> Admission {
    Arc::new(move || {
        // Detached, because a warden whose runner stops listening freezes the agent.
        let asking = tokio::spawn(ask(clock.left()));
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
