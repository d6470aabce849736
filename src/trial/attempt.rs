//! One attempt at a trial: a sandbox, new or adopted, and the task's steps in it.

use super::launch::{AGENT_ROLE, VERIFIER_ROLE};
use super::pinned::TaskImages;
use super::{Trial, Unfinished};
use crate::agent::{self, Agent, Workplace};
use crate::error::{Context, Error, Kind};
use crate::record::{Exception, Fault, ServiceReadBack, Span, Stage, StepRecord, TrialRecord};
use crate::sandbox::{Halt, Sandbox, Stilled, save_logs_labelled};
use crate::task::{Network, Step};
use crate::warden::{Op, Spare};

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
        loop {
            if !self.journal.read(|record| record.concluded) {
                let outcome = self.attempt(sandbox).await?;
                let exception = outcome.err().map(Halt::into_exception).transpose()?;
                self.journal.stop_clock();
                self.save_logs(sandbox.as_ref()).await;
                self.model.iter().for_each(|model| model.book_spend(&self.journal));
                self.journal.close_interrupted(&self.journal.publish())?;
                self.journal.update(|record| (record.exception, record.concluded) = (exception, true))?;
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

    /// The outer error leaves the trial as it is. The inner one is how this attempt ended.
    async fn attempt(&self, slot: &mut Option<Sandbox>) -> Result<Result<(), Halt>, Unfinished> {
        if self.journal.read(|record| self.next_step(record).is_none()) {
            return Ok(Ok(()));
        }
        self.journal.stage(Stage::Starting);
        let (began, has_work) = (Span::begin(), self.journal.read(|record| !record.steps.is_empty()));
        let images = match self.setting.task_images(self.task, &self.journal.dir.0.join("build.log")).await {
            Ok(images) => images,
            Err(error) if has_work || error.kind == Kind::Input => return Err(error.into()),
            Err(error) => return Ok(Err(Halt::blame(Fault::SandboxBuildFailed, error))),
        };
        if has_work {
            *slot = self.adopt(&images).await?;
            if slot.is_none() {
                let gone = Exception::new(Fault::ContainerRemoved, "the container ended while no runner watched it");
                self.begin_again(gone, false).await?;
            }
        }
        let work = async {
            let adopted = slot.is_some();
            let sandbox = match slot {
                Some(sandbox) => sandbox,
                None => slot.insert(self.start_afresh(&images, began).await?),
            };
            let outcome = Attempt { trial: self, sandbox, images: &images, frozen: None }.run(adopted).await;
            // Many errors are only the first sign that the container or the engine has gone.
            if matches!(outcome, Err(Halt::Fault(..))) {
                sandbox.check_alive().await?;
            }
            outcome
        };
        Ok(work.await)
    }

    async fn adopt(&self, images: &TaskImages) -> Result<Option<Sandbox>, Error> {
        let services = self.journal.read(|record| record.services.clone());
        let adopted = self.agent_launch(images)?.adopt(&self.setting.site, &services).await;
        let adopted = adopted.context(|| "its containers cannot be adopted").map_err(|error| {
            let main = self.main_container().unwrap_or_default();
            error.hint(format!("undo that change, or give up the trial's work with `docker rm -f {main:.12}`"))
        })?;
        if adopted.is_some() {
            self.remove_objects(Some(VERIFIER_ROLE)).await?;
            self.journal.update(|record| record.resumes += 1)?;
        }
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
        let sandbox = self.start(&self.agent_launch(images)?, Stage::Setup).await?;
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
    async fn run(&mut self, adopted: bool) -> Result<(), Halt> {
        let Trial { journal, task, model, .. } = self.trial;
        if adopted {
            self.sandbox.housekeep(vec![Op::Outlast]).await?;
            self.frozen = Some(self.sandbox.freeze(&self.always_spared()).await?);
            self.sandbox.fence(task.environment.network).await?;
            self.sandbox.reach_gateway().await.map_err(Halt::Park)?;
        } else {
            self.set_up().await?;
        }
        // A solution's own warden freezes what it leaves. Codex and later steps have gaps between their wardens.
        let has_gaps = model.is_some() || task.steps.len() > 1;
        let _guard = if has_gaps { Some(self.sandbox.guard(self.always_spared()).await?) } else { None };
        while let Some(index) = journal.read(|record| self.trial.next_step(record)) {
            self.run_step(index).await?;
        }
        Ok(())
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
        Workplace { sandbox: self.sandbox, journal, experiment, arm, task, step, templates, model: model.as_ref() }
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

/// The fault of the machine or the provider that ended the attempt, if a retry is left.
fn cause_for_retry(record: &TrialRecord, max_retries: u32) -> Option<Exception> {
    let retries = record.earlier_attempts.iter().filter(|attempt| attempt.retried).count();
    let last = record.exception.as_ref().or_else(|| record.steps.last()?.exception.as_ref())?;
    (last.is_infrastructure() && retries < max_retries as usize).then(|| last.clone())
}
