//! Runs one wake's program: gives it its token, keeps its logs, and pauses it for checkpoints and timed gradings.

use std::path::Path;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::Instant;

use super::admission::admission;
use super::course::{Course, LOOK_AT_GATEWAY};
use super::spec::{Monitor, WakeRules, WakeSpec};
use crate::agent::boundary::OpenWake;
use crate::agent::clock::UNLIMITED;
use crate::agent::dialogue::Dialogue;
use crate::agent::output::add_to_tail;
use crate::agent::pause::{point_by_time, set_limit};
use crate::agent::shell::Shell;
use crate::agent::{Clock, ModelAccess, Workplace, transcript};
use crate::checkpoint::Point;
use crate::config::{Pricing, Secret};
use crate::error::{Kind, Result};
use crate::gateway::{Billing, Facts, Lease, Policy, Recorder, Said, Terms, new_token};
use crate::record::{LogFile, Wake, while_others_run};
use crate::sandbox::{Halt, Process};
use crate::task::Network;
use crate::warden::{Control, Exit, ExitReport, Reply};

/// Time for the program to end its own commands after an interrupt.
const INTERRUPT_GRACE_MS: u64 = 1000;
const MAX_LOG_BYTES: u64 = 1 << 30;

pub struct Program<'a> {
    pub work: Workplace<'a>,
    pub model: &'a ModelAccess,
    pub rules: &'a WakeRules,
    /// The wake's own.
    pub clock: &'a Clock,
    pub folder: &'a Path,
    pub wake: &'a Wake,
}

pub struct Ran {
    pub report: ExitReport,
    /// The last of it.
    pub stderr: String,
    pub facts: Facts,
    /// Present if its time ran out, with what it had waited in vain by then.
    pub at_deadline: Option<Duration>,
}

enum Heard {
    Nothing,
    FromProgram(Result<Reply>),
    FromMonitor(Reply),
    AtGateway(Said),
}

impl Program<'_> {
    pub async fn run(&self, shell: &Shell, spec: WakeSpec<'_>, dialogue: &mut impl Dialogue) -> Result<Ran> {
        let route = self.work.sandbox.watch_route().await?;
        let (fault_sender, mut faults) = unbounded_channel();
        let (said_sender, said) = unbounded_channel();
        let patience = self.work.streaks.lock().unwrap().provider.patience;
        let pricing = Pricing::new(self.work.experiment, self.work.arm);
        let lease = self.model.provider.leases.issue(Terms {
            token: spec.running.as_ref().map_or_else(new_token, |running| running.token.clone()),
            deadline: Instant::now() + UNLIMITED,
            formats: self.work.arm.agent.api_formats(),
            model: self.model.provider.request_model.clone(),
            policy: self.policy(),
            patience,
            meters: vec![self.model.job_meter.clone(), self.model.trial_meter.clone()],
            billing: Billing::new(pricing, &self.model.provider.address, &self.work.journal.dir),
            recorder: Some(Recorder {
                log: self.model.calls.clone(),
                wake: self.wake.id.clone(),
                wake_started_at: self.wake.span.started_at,
                faults: fault_sender.clone(),
            }),
            admission: admission(spec.admission, self.clock.clone(), fault_sender),
            max_dead_ends: self.rules.max_dead_ends,
            transcript: dialogue.overhears().then_some(said_sender),
        });
        let mut started;
        let process = match spec.running {
            Some(running) => {
                set_limit(running.process, UNLIMITED).await;
                running.process
            }
            None => {
                let mut command = shell.command(spec.argv, UNLIMITED);
                command.env.extend(self.rules.token_variables.iter().map(|&name| (name.into(), lease.token().into())));
                command.grace_ms = INTERRUPT_GRACE_MS;
                started = self.work.sandbox.start(self.work.user(), spec.files, command).await?;
                &mut *started
            }
        };
        for control in dialogue.open(&spec.prompt) {
            process.send(control).await;
        }
        let mut course = Course::new(self.work, self.model, self.clock, &lease);
        let (report, stderr) = tokio::select! {
            biased;
            Some(fault) = faults.recv() => return Err(fault),
            loss = route.loss() => return Err(loss),
            ended = self.follow(process, &lease, &mut course, said, dialogue, spec.monitor) => ended?,
        };
        course.give_time_back(&lease.facts());
        let at_deadline = course.at_deadline;
        let facts = lease.close();
        self.book(&facts);
        if let Ok(fault) = faults.try_recv() {
            return Err(fault);
        }
        // A program can fail of a broken connection before we hear that the relay has ended.
        if report.exit != (Exit::Status { code: 0 }) || facts.failure.is_some() {
            route.confirm().await?;
        }
        Ok(Ran { report, stderr, facts, at_deadline })
    }

    fn policy(&self) -> Policy {
        let Workplace { experiment, arm, task, step, .. } = self.work;
        let settings = serde_json::json!([arm.agent.kwargs(), self.work.agent_env().unwrap_or_default()]);
        let text = settings.to_string().replace("\\n", " ").to_lowercase();
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
        Policy {
            is_offline: experiment.agent_network(arm, task, step) != Network::Public,
            words_of_arm: words.map(str::to_owned).collect(),
        }
    }

    async fn follow(
        &self,
        process: &mut dyn Process,
        lease: &Lease,
        course: &mut Course<'_>,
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
                () = course.deadline() => Heard::Nothing,
                () = self.clock.boundary(), if !is_stopping && course.at_deadline.is_none() => Heard::Nothing,
                Some(reply) = async { Some(monitor.as_mut()?.listen().await) } => Heard::FromMonitor(reply?),
                Some(said) = said.recv() => Heard::AtGateway(said),
                reply = process.next() => Heard::FromProgram(reply),
            };
            match heard {
                Heard::Nothing => {
                    let facts = lease.facts();
                    self.book(&facts);
                    course.keep_deadline(&facts, process).await;
                    if is_stopping || course.at_deadline.is_some() {
                        continue;
                    }
                    if facts.is_stuck() || reason_to_park(self.work, self.model, &facts).is_some() {
                        is_stopping = true;
                        process.send(Control::Stop).await;
                    } else if self.clock.is_at_boundary() {
                        self.pass_boundary(process, lease, dialogue).await?;
                    } else if let Some(point) = point_by_time(self.work, self.clock) {
                        self.take_checkpoint(point, process, lease).await?;
                    } else {
                        course.back_off(&facts, process).await?;
                    }
                }
                Heard::FromMonitor(reply) => {
                    let monitor = monitor.as_mut().expect("it was heard");
                    if let Some(point) = monitor.consider(reply).await?
                        && course.at_deadline.is_none()
                    {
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
                    add_to_tail(&mut last_stderr, &bytes.0);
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

    async fn pass_boundary(
        &self,
        process: &mut dyn Process,
        lease: &Lease,
        dialogue: &mut impl Dialogue,
    ) -> Result<()> {
        let journal = self.work.journal;
        let _pause = journal.pause_clock();
        process.wait_for_start().await;
        for control in dialogue.hold() {
            process.send(control).await;
        }
        let wake = self.prepare_to_stand(process, lease).await?;
        let began = Instant::now();
        self.clock.pass_boundary(wake).await;
        self.work.streaks.lock().unwrap().provider.leave_out(began..Instant::now());
        for control in journal.step(|step| dialogue.go_on(step)) {
            process.send(control).await;
        }
        Ok(())
    }

    async fn take_checkpoint(&self, point: Point, process: &mut dyn Process, lease: &Lease) -> Result<()> {
        let OpenWake { token, log_bytes } = self.prepare_to_stand(process, lease).await?;
        self.work.checkpoints.take_in_a_pause(Point { token, log_bytes, ..point }).await
    }

    /// Brings the record up to date, for a checkpoint in the middle of the wake.
    async fn prepare_to_stand(&self, process: &mut dyn Process, lease: &Lease) -> Result<OpenWake> {
        self.book(&lease.facts());
        // Whoever goes on from here needs to know the wake's thread.
        if let Some(mut wake) = self.work.journal.phase(|phase| phase.wakes.last().cloned()) {
            while_others_run(|| transcript::summarize(self.folder, self.rules.log_format, &mut wake));
            self.work.journal.observe_wake(&wake);
        }
        let log_bytes = Some(fs_err::metadata(self.folder.join(transcript::FILE))?.len());
        set_limit(process, UNLIMITED).await;
        Ok(OpenWake { token: Some(Secret::new(lease.token())), log_bytes })
    }

    /// Books the gateway's facts so far, which also go to the live display.
    fn book(&self, facts: &Facts) {
        let journal = self.work.journal;
        self.model.book_spend(journal, facts.in_flight);
        self.work.streaks.lock().unwrap().provider.tell_arm(facts, &self.model.provider, &journal.dir);
        if self.work.arm.model_name.is_some() {
            journal.observe_provider(&self.model.provider.address, facts.models.iter().cloned(), facts.scripted);
        }
        if let Some(instant) = facts.last_request {
            journal.observe_request(chrono::Utc::now() - instant.elapsed());
        }
    }
}

pub fn reason_to_park(work: Workplace, model: &ModelAccess, facts: &Facts) -> Option<Halt> {
    work.streaks.lock().unwrap().provider.reason_to_park(facts, &model.provider, model.outage_limit)
}
