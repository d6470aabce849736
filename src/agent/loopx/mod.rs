//! Codex under LoopX, which keeps the Goal and says when Codex is to be woken.

mod admission;
mod command;
mod entry;
mod modes;
mod planning;
mod polling;
mod scheduler;
mod turn;

use std::time::Duration;

use async_trait::async_trait;

pub use command::{LOOPX, replan_setting};
pub use scheduler::{Move, Scheduler};

use self::command::LoopxRunner;
use super::codex::Codex;
use super::codex::program::{CONTROL, SESSIONS};
use super::transcript::LogFormat;
use super::wake::Stop;
use super::{Agent, Clock, Workplace};
use crate::error::Result;
use crate::gateway::WireFormat;
use crate::record::{AgentInfo, End, ExceptionType, Phase, StepRecord, TrialDir};
use crate::runtime::Part;
use crate::sandbox::{Blame, Halt};

pub struct Loopx(pub Codex);

#[async_trait]
impl Agent for Loopx {
    fn staged(&self) -> &'static [Part] {
        &[Part::Codex, Part::Python, Part::Node, Part::Loopx]
    }

    fn wire_format(&self) -> Option<&'static dyn WireFormat> {
        self.0.wire_format()
    }

    async fn set_up(&self, work: Workplace<'_>) -> Result<(), Halt> {
        LoopxRunner::new(work, &self.0, Clock::unlimited())?.set_up().await.blame(ExceptionType::AgentSetup)
    }

    async fn run_phase(&self, work: Workplace<'_>, clock: Clock, instruction: &str) -> Result<End, Halt> {
        modes::run_phase(&LoopxRunner::new(work, &self.0, clock)?, instruction).await.or_else(Stop::into_end)
    }

    fn phase_limit(&self) -> Option<Duration> {
        self.0.phase_limit()
    }

    fn reserve(&self) -> Duration {
        self.0.reserve()
    }

    fn idle_end(&self, phases: &[Phase]) -> Option<End> {
        self.0.idle_end(phases)
    }

    fn helpers(&self) -> &'static [&'static str] {
        &["effect_runtime_server"]
    }

    fn saved_folders(&self) -> &'static [(&'static str, &'static str)] {
        &[(SESSIONS, "sessions"), (CONTROL, "loopx")]
    }

    fn log_format(&self) -> LogFormat {
        self.0.log_format()
    }

    fn write_trajectory(&self, trial: &TrialDir, step: &StepRecord, info: &AgentInfo) -> Result<()> {
        self.0.write_trajectory(trial, step, info)
    }
}
