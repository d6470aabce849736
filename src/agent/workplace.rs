//! Where an agent works, on what, and where that is written down.

use std::any::Any;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::pacing::Pacing;
use super::provider::{ArmProvider, ProviderWatch};
use crate::checkpoint::Checkpoints;
use crate::config::{Arm, Experiment, Templates};
use crate::error::{Error, Result};
use crate::gateway::Meter;
use crate::record::{CallLog, Journal, Spend};
use crate::sandbox::Sandbox;
use crate::syntax::Vars;
use crate::task::{Step, Task, TaskFiles};
use crate::warden::{ExitReport, Spare};

#[derive(Clone, Copy)]
pub struct Workplace<'a> {
    pub sandbox: &'a Arc<dyn Sandbox>,
    pub journal: &'a Journal,
    pub experiment: &'a Experiment,
    pub arm: &'a Arm,
    pub task: &'a Task,
    pub files: &'a TaskFiles<'a>,
    pub step: &'a Step,
    pub templates: Templates<'a>,
    /// The agent's processes that run on even when it is frozen or ended.
    pub spare: &'a Spare,
    /// Present when the arm calls a model.
    pub model: Option<&'a ModelAccess>,
    pub streaks: &'a Mutex<Streaks>,
    pub kept: &'a KeptAlive,
    pub checkpoints: &'a Checkpoints<'a>,
}

pub struct ModelAccess {
    pub gateway: SocketAddr,
    pub provider: ArmProvider,
    pub calls: Arc<CallLog>,
    pub trial_meter: Arc<Meter>,
    pub job_meter: Arc<Meter>,
    /// Unbroken provider failure for this long parks the arms that use that provider.
    pub outage_limit: Duration,
    pub idle_timeout: Duration,
}

/// What has gone wrong in the step's latest wakes, across its phases.
#[derive(Default)]
pub struct Streaks {
    pub(super) pacing: Pacing,
    pub(super) provider: ProviderWatch,
}

/// What an agent keeps alive from one phase to the next. A fault drops it.
#[derive(Default)]
pub struct KeptAlive(Mutex<Option<Box<dyn Any + Send>>>);

impl KeptAlive {
    pub(super) fn take<T: Any>(&self) -> Option<T> {
        self.0.lock().unwrap().take()?.downcast().ok().map(|kept| *kept)
    }

    pub(super) fn put(&self, kept: impl Any + Send) {
        *self.0.lock().unwrap() = Some(Box::new(kept));
    }
}

impl ModelAccess {
    /// Copies what the gateway has counted into the trial's record.
    pub fn book_spend(&self, journal: &Journal, in_flight: Spend) {
        journal.observe_spend(self.trial_meter.spend(), in_flight);
    }
}

impl<'a> Workplace<'a> {
    pub(super) fn model_access(&self) -> Result<&'a ModelAccess> {
        self.model.ok_or_else(|| Error::failed("the job has no gateway"))
    }

    /// What the task and the job give the agent, on top of the container's variables.
    pub(super) fn agent_env(&self) -> Result<Vars> {
        self.experiment.agent_env(self.arm, self.task, self.templates)
    }

    pub(super) fn user(&self) -> Option<&str> {
        self.step.agent.user.as_deref()
    }

    /// Keeps the container's counters, which come with the end of each of the agent's commands.
    pub(super) fn record_counters(&self, report: &ExitReport) {
        let cpu_sec = report.cpu_ms.map(|ms| ms as f64 / 1000.0);
        self.journal.observe_counters(report.peak_memory_bytes, cpu_sec, report.oom_kills);
        if report.oom_kills > 0 {
            self.journal.note("the container ran out of memory while the agent worked".to_owned());
        }
    }
}
