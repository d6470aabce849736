//! The agents: oracle, nop, and Codex in its five execution modes. Each works for one phase at a time.

mod admission;
mod app_server;
mod clock;
mod codex;
mod dialogue;
mod driver;
mod entry;
mod environment;
mod loopx;
mod modes;
mod oracle;
mod pacing;
mod planning;
mod provider;
mod scheduler;
mod setup;
mod ticks;
mod wake;

use std::sync::Arc;
use std::time::Duration;

pub use clock::{Clock, reserve};
pub use codex::{exec_argv, settings as codex_settings};
pub use loopx::{LOOPX, replan_setting};
pub use scheduler::{Move, Scheduler};

use crate::config::{self, Arm, Experiment, Templates};
use crate::gateway::{Gateway, Meter};
use crate::record::{Cause, End, Journal, Spend};
use crate::sandbox::{Halt, Sandbox};
use crate::task::{Step, Task, TaskFiles};
use crate::warden::{Ending, Spare};
use driver::Driver;

/// Where an agent works, on what, and where that is written down.
#[derive(Clone, Copy)]
pub struct Workplace<'a> {
    pub sandbox: &'a Sandbox,
    pub journal: &'a Journal,
    pub experiment: &'a Experiment,
    pub arm: &'a Arm,
    pub task: &'a Task,
    pub files: &'a TaskFiles<'a>,
    pub step: &'a Step,
    pub templates: Templates<'a>,
    /// Present when the arm calls a model.
    pub model: Option<&'a ModelAccess>,
}

/// What Codex and LoopX keep in the container that is worth a copy, with the copy's name.
pub const CODEX_RECORDS: [(&str, &str); 2] = [("/lhtb/codex-home/sessions", "sessions"), (loopx::CONTROL, "loopx")];

pub struct ModelAccess {
    pub gateway: Arc<Gateway>,
    /// The provider's address, and its name for the arm's model.
    pub provider: String,
    pub request_model: String,
    pub trial_meter: Arc<Meter>,
    pub job_meter: Arc<Meter>,
    /// Unbroken provider failure for this long parks the job.
    pub outage_limit: Duration,
    pub idle_timeout: Duration,
}

impl ModelAccess {
    /// Copies what the gateway has counted into the trial's record.
    pub fn book_spend(&self, journal: &Journal, in_flight: Spend) {
        journal.jot(|record, live| {
            record.spend = self.trial_meter.spend().since(record.earlier_spend());
            live.in_flight = in_flight;
        });
    }
}

pub enum Agent<'a> {
    Nop,
    Oracle(Workplace<'a>),
    Codex(Box<Driver<'a>>),
}

impl<'a> Agent<'a> {
    pub fn new(work: Workplace<'a>) -> Result<Self, Halt> {
        Ok(match &work.arm.agent {
            config::Agent::Nop => Self::Nop,
            config::Agent::Oracle => Self::Oracle(work),
            config::Agent::Codex(options) => Self::Codex(Box::new(Driver::new(work, options)?)),
        })
    }

    /// Makes the container ready for this agent, outside its budget.
    pub async fn set_up(&self) -> Result<(), Halt> {
        match self {
            Self::Codex(driver) => driver.set_up().await,
            Self::Nop | Self::Oracle(_) => Ok(()),
        }
    }

    /// Works on `brief` in the journal's present phase, or goes on with that phase after a resume.
    pub async fn run_phase(&mut self, clock: Clock, brief: &str) -> Result<End, Halt> {
        match self {
            Self::Nop => Ok(End::new(Cause::Exited, "")),
            Self::Oracle(work) => oracle::run(work, clock).await,
            Self::Codex(driver) => driver.run_phase(clock, brief).await,
        }
    }
}

/// The agent's processes that run on even when it is frozen or ended.
pub fn always_spared(experiment: &Experiment, task: &Task) -> Spare {
    Spare { all: false, commands: experiment.spared_commands(task).to_vec() }
}

impl Workplace<'_> {
    fn always_spared(&self) -> Spare {
        always_spared(self.experiment, self.task)
    }

    fn user(&self) -> Option<&str> {
        self.step.agent.user.as_deref()
    }

    /// Keeps the container's counters, which come with the end of each of the agent's commands.
    fn account(&self, ending: &Ending) {
        self.journal.jot(|record, _| {
            record.peak_memory_bytes = record.peak_memory_bytes.max(ending.peak_memory_bytes);
            record.cpu_sec = ending.cpu_ms.map(|ms| ms as f64 / 1000.0).or(record.cpu_sec);
            let phase = record.steps.last_mut().and_then(|step| step.phases.last_mut());
            if let Some(phase) = phase.filter(|_| ending.oom_kills > 0) {
                *phase.oom_kills.get_or_insert(0) += ending.oom_kills;
            }
        });
        if ending.oom_kills > 0 {
            self.journal.note("the container ran out of memory while the agent worked".to_owned());
        }
    }
}
