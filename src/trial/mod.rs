//! One trial's life, from its container's start to its result, across retries and runners.

mod attempt;
mod blame;
mod brief;
mod conclusion;
mod grading;
mod harbor_files;
pub mod images;
mod launch;
mod phases;
mod pinned;
mod recovery;
mod setting;
mod step;

use std::time::Duration;

use tokio_util::sync::CancellationToken;

pub use harbor_files::TrialFiles;
pub use pinned::PinnedImages;
pub use setting::{Model, Setting};

use crate::agent::{self, ModelAccess};
use crate::config::{Arm, Secret, Templates};
use crate::error::{Error, Result};
use crate::gateway::Meter;
use crate::record::{EventKind, FORMAT, Journal, Refusal, Scrubber, Spend, Stage, TrialRecord, TrialResult};
use crate::sandbox::{Halt, Sandbox};
use crate::task::{MAIN_SERVICE, Task, TaskFiles};

const PUBLISH: Duration = Duration::from_secs(1);
const SAMPLE_MEMORY: Duration = Duration::from_secs(5);

pub struct Trial<'a> {
    setting: &'a Setting,
    task: &'a Task,
    arm: &'a Arm,
    name: &'a str,
    files: TaskFiles<'a>,
    journal: Journal,
    /// Present when the arm calls a model.
    model: Option<ModelAccess>,
}

/// Why a trial has no result yet. Its record and its container wait for a resume.
pub enum Unfinished {
    Interrupted,
    /// Any other trial would meet this too.
    Parked(Error),
    /// The trouble is this trial's alone.
    Held(Error),
}

impl From<Error> for Unfinished {
    fn from(error: Error) -> Self {
        Halt::from(error).into()
    }
}

impl<'a> Trial<'a> {
    /// Takes up the trial where its folder says that it stands.
    pub fn open(setting: &'a Setting, name: &'a str, task: &'a Task, arm: &'a Arm) -> Result<Self> {
        let dir = setting.job_dir.trial(name);
        fs_err::create_dir_all(&dir.0)?;
        let (record, live) = (dir.state()?, dir.live());
        let secrets = setting.experiment.secrets(task, &setting.host);
        let secrets = Scrubber::new(secrets.iter().map(Secret::expose))?;
        let record = record.unwrap_or_else(|| setting.new_record(task, arm));
        let journal =
            Journal::new(dir, name, TrialRecord { format: FORMAT, ..record }, setting.events.clone(), secrets);
        journal.close_interrupted(&live.unwrap_or_default())?;
        let model = setting.model.as_ref().filter(|_| arm.codex().is_some()).map(|model| ModelAccess {
            gateway: model.gateway.clone(),
            provider: model.provider.clone(),
            request_model: model.request_models[arm.model_name.as_deref().unwrap_or_default()].clone(),
            trial_meter: Meter::new(
                journal.read(TrialRecord::total_spend),
                setting.schedule.trial_caps,
                Refusal::TrialCap,
            ),
            job_meter: model.job_meter.clone(),
            outage_limit: setting.schedule.provider_outage_limit,
            idle_timeout: setting.schedule.model_idle_timeout,
        });
        let files = TaskFiles { task, fingerprint: &setting.fingerprints[&task.dir], writable: setting.writable(task) };
        for key in &arm.ignored_options {
            journal.note(format!("`kwargs.{key}` is not an option of the {} agent, and was ignored", arm.agent.name()));
        }
        Ok(Self { setting, task, arm, name, files, journal, model })
    }

    /// Runs until the result is on disk, or until `stop`.
    pub async fn run(&self, files: &TrialFiles, stop: &CancellationToken) -> Result<TrialResult, Unfinished> {
        files.write_start()?;
        self.journal.emit(EventKind::TrialStarted { adopted: self.has_work() });
        let mut sandbox = None;
        // Dropping the attempts closes every warden's stdin, which ends its command and freezes the agent.
        let attempts = tokio::select! {
            biased;
            () = stop.cancelled() => Err(Unfinished::Interrupted),
            outcome = self.attempts(&mut sandbox) => outcome,
            never = self.publish() => match never {},
        };
        let outcome = match attempts {
            Ok(()) => self.conclude(files, sandbox.as_ref()).await.map_err(Unfinished::from),
            Err(unfinished) => Err(unfinished),
        };
        if outcome.is_err() {
            self.park(sandbox.as_ref()).await;
        }
        outcome
    }

    /// Keeps `live.json` current. It is also what a resume reads the clock from, if this runner is killed.
    async fn publish(&self) -> std::convert::Infallible {
        let publishing = async {
            loop {
                tokio::time::sleep(PUBLISH).await;
                self.journal.publish();
            }
        };
        let sampling = async {
            loop {
                tokio::time::sleep(SAMPLE_MEMORY).await;
                let Some(container) = self.main_container() else { continue };
                let memory = self.setting.site.engine.memory_in_use(&container).await;
                self.journal.jot(|record, live| {
                    live.memory_bytes = memory;
                    record.peak_memory_bytes = record.peak_memory_bytes.max(memory);
                });
            }
        };
        tokio::select! { never = publishing => never, never = sampling => never }
    }

    /// Saves what can be saved. A failure here loses no more than a killed runner does.
    async fn park(&self, sandbox: Option<&Sandbox>) {
        let has_work = self.has_work();
        self.journal.stage(if has_work { Stage::Parked } else { Stage::Queued });
        let saved = self.close_open_work().and_then(|()| self.journal.update_whole(|_| {}));
        let at_rest = match sandbox {
            _ if !has_work => self.remove_objects(None).await,
            // The agent may have killed the wardens that would have frozen it.
            Some(sandbox) => {
                let frozen = sandbox.freeze(&agent::always_spared(&self.setting.experiment, self.task)).await;
                frozen.map(drop).map_err(Halt::into_error)
            }
            None => Ok(()),
        };
        if let Err(error) = saved.and(at_rest) {
            tracing::debug!(%error, "the trial was not parked tidily");
        }
    }

    /// Stops the agent's clock, and books the wake that was cut short, if there is one.
    fn close_open_work(&self) -> Result<()> {
        self.journal.stop_clock();
        self.model.iter().for_each(|model| model.book_spend(&self.journal, Spend::default()));
        self.journal.close_interrupted(&self.journal.publish())
    }

    /// Whether the trial's containers hold anything that a new start would lose.
    fn has_work(&self) -> bool {
        self.journal.read(|record| !record.steps.is_empty())
    }

    fn main_container(&self) -> Option<String> {
        self.journal.read(|record| {
            record.services.iter().find(|it| it.service == MAIN_SERVICE).map(|main| main.container_id.clone())
        })
    }

    fn templates(&self) -> Templates<'a> {
        Templates::Strict(&self.setting.host.vars)
    }
}

impl From<Halt> for Unfinished {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Park(error) => Self::Parked(error),
            Halt::Machine(error) | Halt::Hold(error) | Halt::Fault(_, error) => Self::Held(error),
        }
    }
}
