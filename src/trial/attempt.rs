//! One attempt at a trial: a sandbox, new or adopted, and the task's steps in it.

use futures::future::OptionFuture;

use super::launch::{AGENT_ROLE, VERIFIER_ROLE};
use super::pinned::TaskImages;
use super::recovery::Recovery;
use super::{Trial, Unfinished};
use crate::agent::{self, Agent, Workplace};
use crate::error::{Context, Error};
use crate::record::{Exception, Fault, ServiceReadBack, Span, Stage, StepRecord, TrialRecord};
use crate::sandbox::{Adopted, Blame, Halt, Sandbox, Stilled, save_logs_labelled};
use crate::task::{MAIN_SERVICE, Network, Step};
use crate::warden::Spare;

pub(super) struct Attempt<'a> {
    pub trial: &'a Trial<'a>,
    pub sandbox: &'a Sandbox,
    pub images: &'a TaskImages,
    /// Present while the agent is frozen between two spells of work.
    pub frozen: Option<Stilled>,
}

impl Trial<'_> {
    /// Makes attempts until one concludes the trial. `sandbox` is the present attempt's.
    pub(super) async fn attempts(&self, sandbox: &mut Option<Sandbox>) -> Result<(), Unfinished> {
        let mut recovery = Recovery::default();
        loop {
            if !self.journal.read(|record| record.concluded) {
                let exception = match self.attempt(sandbox, &mut recovery).await {
                    Ok(()) => None,
                    Err(halt) => match self.diagnose(halt, sandbox.as_ref(), &mut recovery).await {
                        Halt::Machine(error) => {
                            self.recover(error, &mut recovery).await?;
                            continue;
                        }
                        halt => Some(halt.into_exception()?),
                    },
                };
                self.close_open_work()?;
                self.save_logs(sandbox.as_ref()).await;
                self.journal.update_whole(|record| (record.exception, record.concluded) = (exception, true))?;
            }
            match self.journal.read(|record| cause_for_retry(record, self.setting.schedule.max_retries)) {
                Some(exception) => {
                    *sandbox = None;
                    self.begin_again(exception, true).await?;
                }
                None => return Ok(()),
            }
        }
    }

    /// Takes the attempt up where its record stands: in its containers if it has work in them, or else in new ones.
    async fn attempt(&self, slot: &mut Option<Sandbox>, recovery: &mut Recovery) -> Result<(), Halt> {
        if self.journal.read(|record| self.next_step(record).is_none()) {
            return Ok(());
        }
        *slot = None;
        self.journal.stage(Stage::Starting);
        let (began, log) = (Span::begin(), self.journal.dir.0.join("build.log"));
        let images = self.files.read(self.setting.task_images(self.task, &log)).await;
        let images = if self.has_work() { images? } else { images.blame(Fault::SandboxBuildFailed)? };
        if self.has_work() {
            match self.adopt(&images).await? {
                Adopted::Running(sandbox, restarted) => {
                    let mut attempt =
                        Attempt { trial: self, sandbox: slot.insert(sandbox), images: &images, frozen: None };
                    if std::mem::take(&mut recovery.is_new_runner) {
                        self.journal.update(|record| record.resumes += 1)?;
                    }
                    attempt.take_over(&restarted).await?;
                    return attempt.run().await;
                }
                Adopted::Gone(loss) if recovery.is_new_runner => {
                    self.begin_again(Exception::new(Fault::ContainerRemoved, loss.to_string()), false).await?;
                }
                Adopted::Gone(loss) => return Err(self.after_removal(&loss)),
            }
        }
        recovery.is_new_runner = false;
        let sandbox = slot.insert(self.start_afresh(&images, began).await?);
        let mut attempt = Attempt { trial: self, sandbox, images: &images, frozen: None };
        attempt.set_up().await?;
        attempt.run().await
    }

    async fn adopt(&self, images: &TaskImages) -> Result<Adopted<Sandbox>, Error> {
        let services = self.journal.read(|record| record.services.clone());
        let adopted = self.agent_launch(images)?.adopt(&self.setting.site, &services).await;
        let adopted = adopted.context(|| "its containers cannot be adopted").map_err(|error| {
            let main = self.main_container().unwrap_or_default();
            error.hint(format!("mend that, or give up the trial's work with `docker rm -f {main:.12}`"))
        })?;
        self.remove_objects(Some(VERIFIER_ROLE)).await?;
        Ok(adopted)
    }

    async fn start_afresh(&self, images: &TaskImages, began: Span) -> Result<Sandbox, Halt> {
        if self.journal.read(|record| !record.project.is_empty()) {
            self.remove_objects(None).await?;
        }
        self.journal.update(|record| {
            (record.project, record.environment_setup) = (self.project_name(AGENT_ROLE), Some(began));
            record.warden_volume = self.setting.site.warden.volume.clone();
        })?;
        let sandbox = self.files.read(async { self.start(&self.agent_launch(images)?, Stage::Setup).await }).await?;
        self.journal.jot(|record, _| {
            (record.services, record.environment_setup) = (sandbox.project.read_back(), Some(began.ended()));
        });
        Ok(sandbox)
    }

    /// Starts the sandbox, readies it for the agent and removes it. No model is called.
    pub async fn rehearse(&self) -> Result<Vec<ServiceReadBack>, Error> {
        let rehearsal = async {
            let images = self.setting.task_images(self.task, &self.journal.dir.0.join("build.log")).await?;
            let sandbox = self.start_afresh(&images, Span::begin()).await?;
            Attempt { trial: self, sandbox: &sandbox, images: &images, frozen: None }.set_up().await?;
            Ok(sandbox.project.read_back())
        };
        let outcome = rehearsal.await.map_err(Halt::into_error);
        self.remove_objects(None).await.and(outcome)
    }

    /// The index of the step that is under way or due.
    fn next_step(&self, record: &TrialRecord) -> Option<usize> {
        let Some(last) = record.steps.last() else { return Some(0) };
        let index = record.steps.len() - 1;
        if !last.finished {
            return Some(index);
        }
        let is_ungraded = self.setting.experiment.verifier.disable;
        let goes_on = lets_next_step_run(last, &self.task.steps[index], is_ungraded);
        Some(index + 1).filter(|&next| goes_on && next < self.task.steps.len())
    }

    /// Logs help to explain a result, and are never a reason to change it.
    async fn save_logs(&self, sandbox: Option<&Sandbox>) {
        let folder = self.journal.dir.0.join("logs");
        let saved = match sandbox {
            Some(sandbox) => sandbox.project.save_logs(&folder).await,
            None => save_logs_labelled(&self.setting.site.engine, &self.setting.labels(self.name), &folder).await,
        };
        if let Err(error) = saved {
            tracing::debug!(%error, "the containers' logs were not saved");
        }
    }
}

impl<'a> Attempt<'a> {
    async fn run(&mut self) -> Result<(), Halt> {
        let (trial, sandbox) = (self.trial, self.sandbox);
        // A solution's own warden freezes what it leaves. Codex and later steps have gaps between their wardens.
        let has_gaps = trial.model.is_some() || trial.task.steps.len() > 1;
        let guard = if has_gaps { Some(sandbox.guard(self.always_spared()).await?) } else { None };
        let steps = async {
            while let Some(index) = trial.journal.read(|record| trial.next_step(record)) {
                self.run_step(index).await?;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            Some(error) = OptionFuture::from(guard) => Err(Halt::Machine(error)),
            loss = sandbox.watch_sidecars() => Err(Halt::Machine(loss.to_error())),
            outcome = steps => outcome,
        }
    }

    /// Makes an adopted sandbox this runner's. `restarted` are the services that had to be started again.
    async fn take_over(&mut self, restarted: &[String]) -> Result<(), Halt> {
        let Trial { journal, task, .. } = self.trial;
        self.sandbox.outlast_wardens().await?;
        self.frozen = Some(self.sandbox.freeze(&self.always_spared()).await?);
        self.sandbox.fence(task.environment.network).await?;
        self.sandbox.reach_gateway().await?;
        if restarted.is_empty() {
            return Ok(());
        }
        let is_main = |service: &String| service == MAIN_SERVICE;
        let unhealthy = if restarted.iter().any(is_main) { self.repeat_healthchecks().await? } else { None };
        journal.note(format!("{} had stopped and was started again, so its processes were lost", restarted.join(", ")));
        Ok(journal.update(|record| {
            (record.services, record.restarts) = (self.sandbox.project.read_back(), record.restarts + 1);
            record.unhealthy_since_restart = unhealthy;
        })?)
    }

    /// Some tasks start their daemon with a healthcheck. A failure is returned: the work is still worth grading.
    async fn repeat_healthchecks(&self) -> Result<Option<String>, Halt> {
        let Trial { journal, task, .. } = self.trial;
        let ready_steps = journal.read(|record| record.steps.iter().filter(|it| it.preparation.is_none()).count());
        let of_step = task.steps[..ready_steps].last().and_then(|step| step.healthcheck.as_ref());
        for check in task.environment.healthcheck.iter().chain(of_step) {
            match self.sandbox.await_health(check).await {
                Err(Halt::Fault(_, error)) => return Ok(Some(error.to_string())),
                outcome => outcome?,
            }
        }
        Ok(None)
    }

    async fn set_up(&self) -> Result<(), Halt> {
        let Trial { journal, task, setting, arm, .. } = self.trial;
        if let Some(check) = &task.environment.healthcheck {
            self.sandbox.await_health(check).await?;
        }
        let (span, limit) = (Span::begin(), setting.experiment.setup_timeout(arm));
        self.sandbox.reach_gateway().await?;
        let agent = Agent::new(self.workplace(&task.steps[0]))?;
        let too_slow = Error::failed(format!("the agent was not set up within {} s", limit.as_secs_f64()));
        tokio::time::timeout(limit, agent.set_up())
            .await
            .map_err(|_| Halt::Fault(Fault::AgentSetupTimeout, too_slow))??;
        journal.jot(|record, _| record.agent_setup = Some(span.ended()));
        Ok(())
    }

    /// Puts the fence for `network` in place, and only then lets a frozen agent run. Returns the fence's rules.
    pub async fn release(&mut self, network: Network) -> Result<Vec<String>, Error> {
        let rules = self.sandbox.fence(network).await?;
        if let Some(stilled) = self.frozen.take() {
            self.sandbox.thaw(stilled).await?;
        }
        Ok(rules)
    }

    pub fn workplace(&self, step: &'a Step) -> Workplace<'a> {
        let Trial { journal, task, setting, arm, model, .. } = self.trial;
        let (experiment, templates) = (&setting.experiment, self.trial.templates());
        let (sandbox, files) = (self.sandbox, &self.trial.files);
        Workplace { sandbox, journal, experiment, arm, task, files, step, templates, model: model.as_ref() }
    }

    pub fn always_spared(&self) -> Spare {
        agent::always_spared(&self.trial.setting.experiment, self.trial.task)
    }
}

fn lets_next_step_run(record: &StepRecord, step: &Step, is_ungraded: bool) -> bool {
    if record.exception.as_ref().is_some_and(|it| record.rewards.is_none() || it.is_infrastructure()) {
        return false;
    }
    let reward = |key: &String| record.rewards.as_ref()?.get(key)?.as_f64();
    is_ungraded || step.min_reward.iter().all(|(key, least)| reward(key).is_some_and(|reward| reward >= *least))
}

/// The fault that ended the attempt, if a new attempt is fair and a retry is left.
fn cause_for_retry(record: &TrialRecord, max_retries: u32) -> Option<Exception> {
    let last = record.exception.as_ref().or_else(|| record.steps.last()?.exception.as_ref())?;
    (last.is_infrastructure() && record.retries() < max_retries).then(|| last.clone())
}
