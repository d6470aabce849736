//! Codex under LoopX, which keeps the Goal and says when Codex is to be woken.

mod admission;
mod command;
mod entry;
mod hand_off;
mod heartbeat;
mod modes;
mod planning;
mod polling;
mod profile;
mod replan;
mod scheduler;
mod turn;
mod work_probe;

use std::time::Duration;

use async_trait::async_trait;

pub use command::LOOPX;
pub use profile::profile_settings;
pub use scheduler::{Move, Scheduler};

use self::command::LoopxRunner;
use super::codex::Codex;
use super::codex::program::{CONTROL, SESSIONS};
use super::transcript::LogFormat;
use super::wake::Stop;
use super::{Agent, Clock, Workplace};
use crate::config::CheckpointRequest;
use crate::error::Result;
use crate::record::{End, ExceptionType, Phase};
use crate::runtime::Part;
use crate::sandbox::{Blame, Halt};

pub struct Loopx(pub Codex);

#[async_trait]
impl Agent for Loopx {
    fn staged(&self) -> Vec<Part> {
        Part::OF_LOOPX.into()
    }

    async fn set_up(&self, work: Workplace<'_>) -> Result<(), Halt> {
        LoopxRunner::new(work, &self.0, Clock::unlimited())?.set_up().await.blame(ExceptionType::AgentSetup)
    }

    async fn set_up_fork(&self, work: Workplace<'_>) -> Result<(), Halt> {
        LoopxRunner::new(work, &self.0, Clock::unlimited())?.set_up_fork().await.blame(ExceptionType::AgentSetup)
    }

    fn fixed_options(&self) -> &'static [&'static str] {
        self.0.fixed_options()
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
        &["effect_runtime_server", hand_off::PROGRAM]
    }

    fn checkpoint_request(&self) -> Option<&CheckpointRequest> {
        self.0.checkpoint_request()
    }

    fn own_paths(&self) -> Vec<String> {
        self.0.own_paths()
    }

    fn saved_folders(&self) -> &'static [(&'static str, &'static str)] {
        &[(SESSIONS, "sessions"), (CONTROL, "loopx")]
    }

    fn log_format(&self) -> LogFormat {
        self.0.log_format()
    }
}
