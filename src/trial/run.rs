//! The loop that does what is due in a trial, until the result is on disk or the trial has to be parked.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::attempt::Attempt;
use super::first_tests::FirstTests;
use super::judging::Judging;
use super::next::{Action, SandboxAction, next_action};
use super::recovery::Recovery;
use super::restore::RestoredAttempt;
use super::{
    Trial, TrialFiles, adoption, conclusion, finish, phase, prepare, regrade, restore, rollback, start, timed,
};
use crate::error::Error;
use crate::record::{
    AsideReason, Cause, End, EventKind, Exception, ExceptionType, ServiceReadBack, Stage, TrialRecord, TrialResult,
};
use crate::sandbox::{Adoption, Halt, Loss, Sandbox, StillSandbox};
use crate::task::MAIN_SERVICE;

const PUBLISH_PAUSE: Duration = Duration::from_secs(1);
const STOP_PAUSE: Duration = Duration::from_secs(1);
const MEMORY_PAUSE: Duration = Duration::from_secs(5);

struct TrialLoop<'a> {
    trial: &'a Trial<'a>,
    /// The latest that was started or adopted. It outlasts a fault, to be asked what happened.
    sandbox: Option<Arc<dyn Sandbox>>,
    /// Present while that sandbox is in use, with what grades its rounds, and ends when it is lost or no longer guarded.
    attempt: Option<(Attempt<'a>, BoxFuture<'a, Halt>)>,
    recovery: Recovery,
    /// Whether this runner has yet to start or adopt a sandbox.
    is_new_runner: bool,
}

impl<'a> TrialLoop<'a> {
    /// Returns when only the result is left to write.
    async fn run(&mut self) -> Result<(), Halt> {
        let trial = self.trial;
        let rules = self.trial.rules();
        loop {
            let outcome = match trial.journal.read(|record| next_action(record, &rules)) {
                Action::Start => self.start().await,
                Action::BeginStep if trial.is_regrade() => regrade::begin_step(trial),
                Action::BeginStep => {
                    trial.begin_step();
                    Ok(())
                }
                Action::BeginPhase => trial.journal.begin_phase().map_err(Halt::from),
                Action::Restore(checkpoint) => self.restore(&checkpoint).await,
                Action::InSandbox(action) => self.in_sandbox(action).await,
                Action::EndAgent(end) => trial.journal.end_agent(end).map_err(Halt::from),
                Action::RunFirstTests => self.run_first_tests().await,
                Action::FailProof(why) => regrade::fail_proof(trial, why).map_err(Halt::from),
                Action::Conclude => self.conclude(None).await,
                Action::Retry(exception) => {
                    tokio::time::sleep(rules.retry.wait(trial.journal.read(TrialRecord::retries))).await;
                    self.begin_again(exception, AsideReason::Retry).await
                }
                Action::Regrade => {
                    self.sandbox = None;
                    conclusion::begin_regrade(trial).await.map_err(Halt::from)
                }
                Action::WriteResult => return Ok(()),
            };
            trial.record_hosts();
            if let Err(halt) = outcome {
                self.deal_with(halt).await?;
            }
        }
    }

    /// With no sandbox in use, adopts one instead. That may change what is due.
    async fn in_sandbox(&mut self, action: SandboxAction) -> Result<(), Halt> {
        let Some((attempt, alarm)) = &mut self.attempt else { return self.adopt().await };
        let runs_agent = action == SandboxAction::RunAgent;
        let work = async {
            match action {
                SandboxAction::Prepare(due) => prepare::prepare(attempt, due).await,
                SandboxAction::Checkpoint(name) => phase::take_checkpoint(attempt, name).await,
                SandboxAction::RunAgent => phase::run_agent(attempt).await,
                SandboxAction::GradePhase => phase::grade(attempt).await,
                SandboxAction::GradeBoundary => timed::grade_at_rest(attempt).await,
                SandboxAction::GradeCheckpoint(name) => regrade::grade_checkpoint(attempt, &name).await,
                SandboxAction::Collect => finish::collect(attempt).await,
                SandboxAction::GradeStep => finish::grade(attempt).await,
            }
        };
        tokio::select! {
            biased;
            halt = alarm => return Err(halt),
            () = wish_to_stop(self.trial), if runs_agent => {}
            outcome = work => return outcome,
        }
        self.stop_agent()
    }

    /// The sandbox is dropped and adopted again as after a fault, since the agent may be in the middle of anything.
    fn stop_agent(&mut self) -> Result<(), Halt> {
        self.attempt = None;
        self.trial.close_open_work()?;
        let end = End::new(Cause::Stopped, "");
        self.trial.journal.observe_loss_of_phase(end.clone());
        Ok(self.trial.journal.end_agent(end)?)
    }

    /// A fault of the machine is waited out, and a verdict ends the attempt. Anything else parks the trial.
    async fn deal_with(&mut self, halt: Halt) -> Result<(), Halt> {
        self.attempt = None;
        match self.recovery.diagnose(self.trial, halt, self.sandbox.as_deref()).await {
            Halt::Machine(error) => self.recovery.pause_after(self.trial, error).await,
            halt => self.conclude(Some(halt.into_exception()?)).await,
        }
    }

    async fn start(&mut self) -> Result<(), Halt> {
        self.is_new_runner = false;
        self.sandbox = None;
        let attempt = start::start_new(self.trial).await?;
        self.sandbox = Some(attempt.sandbox.clone());
        start::set_up(&attempt).await?;
        self.take_into_use(attempt).await?;
        self.trial.begin_step();
        Ok(())
    }

    async fn restore(&mut self, checkpoint: &str) -> Result<(), Halt> {
        let restored = self.in_new_sandbox(checkpoint).await?;
        restored.make_ready().await?;
        self.take_into_use(restored.attempt).await
    }

    async fn in_new_sandbox(&mut self, checkpoint: &str) -> Result<RestoredAttempt<'a>, Halt> {
        self.is_new_runner = false;
        self.attempt = None;
        self.sandbox = None;
        let fresh = start::start_new(self.trial).await?;
        self.sandbox = Some(fresh.sandbox.clone());
        let restored = restore::restore(fresh, checkpoint).await?;
        self.sandbox = Some(restored.attempt.sandbox.clone());
        Ok(restored)
    }

    /// Nothing follows in that sandbox, so a fault only makes this due again.
    async fn run_first_tests(&mut self) -> Result<(), Halt> {
        let trial = self.trial;
        let tests = match FirstTests::find(trial) {
            Ok(tests) => tests,
            Err(error) => return regrade::add_to_proof(trial, Err(error.into())),
        };
        let checkpoint = trial.next_to_regrade().unwrap_or_default();
        let restored = self.in_new_sandbox(&checkpoint).await?;
        regrade::add_to_proof(trial, tests.run(&restored.attempt).await)
    }

    async fn adopt(&mut self) -> Result<(), Halt> {
        let trial = self.trial;
        self.sandbox = None;
        let (adoption, images) = adoption::adopt(trial).await?;
        let (sandbox, restarted) = match adoption {
            Adoption::Running { sandbox, restarted } => (sandbox, restarted),
            Adoption::Gone(loss) => return self.replace_lost_sandbox(&loss).await,
        };
        self.sandbox = Some(sandbox.clone());
        if std::mem::take(&mut self.is_new_runner) {
            trial.journal.count_resume()?;
        }
        // A regrade has nothing to lose by a new restore, which undoes what a second start writes over.
        if let Some(checkpoint) = trial.next_to_regrade()
            && !restarted.is_empty()
        {
            return Ok(trial.journal.restore_again(checkpoint)?);
        }
        let mut attempt = Attempt::new(trial, sandbox, images);
        adoption::take_over(&mut attempt, &restarted).await?;
        self.take_into_use(attempt).await
    }

    async fn replace_lost_sandbox(&mut self, loss: &Loss) -> Result<(), Halt> {
        let trial = self.trial;
        let exception = Exception::new(ExceptionType::ContainerRemoved, loss.to_string());
        self.recovery.count_removal(loss)?;
        if rollback::go_back(trial, &exception, self.is_new_runner).await? {
            return Ok(());
        }
        // A resume is the user's word that the trial may start again.
        if self.is_new_runner {
            return self.begin_again(exception, AsideReason::Loss).await;
        }
        Err(Recovery::after_removal(trial, loss))
    }

    async fn take_into_use(&mut self, attempt: Attempt<'a>) -> Result<(), Halt> {
        let trial = self.trial;
        let sandbox = attempt.sandbox.clone();
        // A solution's own warden freezes what it leaves. Wakes and later steps have gaps between their wardens.
        let has_gaps = trial.model.is_some() || trial.task.steps.len() > 1;
        let guard = if has_gaps { sandbox.guard(trial.spare.clone()).await? } else { std::future::pending().boxed() };
        let judging = Judging { trial, images: attempt.images.clone(), workdir: sandbox.workdir().to_owned() };
        let alarm = async move {
            tokio::select! {
                biased;
                error = guard => Halt::Machine(error),
                error = sandbox.watch_sidecars() => Halt::Machine(error),
                halt = judging.run() => halt,
            }
        };
        self.attempt = Some((attempt, alarm.boxed()));
        Ok(())
    }

    async fn conclude(&mut self, exception: Option<Exception>) -> Result<(), Halt> {
        self.attempt = None;
        Ok(conclusion::conclude(self.trial, self.sandbox.as_deref(), exception).await?)
    }

    async fn begin_again(&mut self, exception: Exception, reason: AsideReason) -> Result<(), Halt> {
        self.sandbox = None;
        Ok(conclusion::begin_again(self.trial, exception, reason).await?)
    }
}

/// A file carries it, because the runner may be on another machine.
async fn wish_to_stop(trial: &Trial<'_>) {
    while !trial.journal.dir.stop_path().exists() {
        tokio::time::sleep(STOP_PAUSE).await;
    }
}

impl Trial<'_> {
    /// Runs until the result is on disk. After a halt, the record and the sandbox wait for a resume.
    pub async fn run(&self, files: &TrialFiles, stop: &CancellationToken) -> Result<TrialResult, Halt> {
        files.write_start()?;
        self.journal
            .emit(EventKind::TrialStarted { adopted: self.journal.read(|it| it.has_work() && !it.project.is_empty()) });
        let mut trial_loop =
            TrialLoop { trial: self, sandbox: None, attempt: None, recovery: Recovery::default(), is_new_runner: true };
        let ran = tokio::select! {
            biased;
            () = stop.cancelled() => Err(Halt::Interrupted),
            outcome = trial_loop.run() => outcome,
            never = self.publish() => match never {},
            never = self.sample_memory() => match never {},
        };
        // Dropping the attempt closes every warden's stdin, which ends its command and freezes the agent.
        trial_loop.attempt = None;
        let sandbox = trial_loop.sandbox;
        let outcome = match ran {
            Ok(()) => conclusion::finish(self, files, sandbox.as_deref()).await.map_err(Halt::from),
            Err(halt) => Err(halt),
        };
        if outcome.is_err()
            && let Err(error) = self.park(sandbox).await
        {
            tracing::debug!(%error, "the trial was not parked tidily");
        }
        outcome
    }

    /// Starts the sandbox, sets the agent up and removes it. No model is called.
    pub async fn rehearse(&self) -> Result<Vec<ServiceReadBack>, Error> {
        let rehearsal = async {
            let attempt = start::start_new(self).await?;
            start::set_up(&attempt).await?;
            Ok(attempt.sandbox.read_back())
        };
        let outcome = rehearsal.await.map_err(Halt::into_error);
        self.job.sandboxes.remove(self.name, None).await.and(outcome)
    }

    /// Saves what can be saved. A failure here loses no more than a killed runner does.
    async fn park(&self, sandbox: Option<Arc<dyn Sandbox>>) -> Result<(), Error> {
        self.journal.enter_stage(if self.has_work() { Stage::Parked } else { Stage::Queued });
        let saved = self.close_open_work().and_then(|()| self.journal.park());
        if !self.has_work() {
            self.job.sandboxes.remove(self.name, None).await?;
        } else if let Some(sandbox) = sandbox {
            // The agent may have killed the wardens that would have frozen it.
            StillSandbox::freeze(&sandbox, self.exemptions()).await.map_err(Halt::into_error)?;
        }
        saved
    }

    /// Keeps `live.json` current. It is also what a resume reads the clock from, if this runner is killed.
    async fn publish(&self) -> Infallible {
        loop {
            tokio::time::sleep(PUBLISH_PAUSE).await;
            self.record_hosts();
            self.journal.publish();
        }
    }

    fn record_hosts(&self) {
        let hosts = self.job.sandboxes.take_hosts(self.name);
        if !hosts.is_empty() {
            self.journal.observe_hosts(hosts);
        }
    }

    async fn sample_memory(&self) -> Infallible {
        loop {
            tokio::time::sleep(MEMORY_PAUSE).await;
            let main =
                self.journal.read(|record| record.services.iter().find(|it| it.service == MAIN_SERVICE).cloned());
            let Some(main) = main else { continue };
            let memory = self.job.sandboxes.memory_in_use(&main.container_id).await;
            self.journal.observe_memory(memory);
        }
    }
}
