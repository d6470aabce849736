//! What an agent gives a trial. The clock, the fence, stilling, grading and the gateway are the trial's.

use std::time::Duration;

use async_trait::async_trait;

use super::transcript::LogFormat;
use super::{Clock, Profile, Workplace};
use crate::config::{Arm, CheckpointRequest, Host};
use crate::engine::Engine;
use crate::error::Result;
use crate::fetch::Progress;
use crate::record::{AgentIdentity, End, Phase};
use crate::runtime::{Part, Runtime};
use crate::sandbox::Halt;

pub struct TriedOut {
    /// What its program says that it is.
    pub identity: Option<AgentIdentity>,
    pub profile: Profile,
}

#[async_trait]
pub trait Agent: Send + Sync {
    // What it needs.

    /// In the task's container.
    fn staged(&self) -> Vec<Part> {
        Vec::new()
    }

    /// In a container of ours beside it.
    fn staged_in_bridge(&self) -> Vec<Part> {
        Vec::new()
    }

    /// If that is known without asking its program.
    fn profile(&self) -> Profile {
        Profile::USES_EVERYTHING
    }

    /// Finds what would fail in every trial, before any starts. It may try the job's later arms at the same time.
    async fn try_out(
        &self,
        _engine: &Engine,
        _runtime: &Runtime,
        _arm: &Arm,
        _later_arms: &[Arm],
        _host: &Host,
        _progress: Progress<'_>,
    ) -> Result<TriedOut> {
        Ok(TriedOut { identity: None, profile: self.profile() })
    }

    // Its set-up.

    /// Starts what it needs for its set-up.
    async fn load(&self, _work: Workplace<'_>) -> Result<Profile, Halt> {
        Ok(self.profile())
    }

    /// Makes a new sandbox ready, outside the agent's budget.
    async fn set_up(&self, _work: Workplace<'_>) -> Result<(), Halt> {
        Ok(())
    }

    /// Brings what a checkpoint holds of its set-up into line with the arm's options, which a fork may have changed.
    async fn set_up_fork(&self, _work: Workplace<'_>) -> Result<(), Halt> {
        Ok(())
    }

    /// The options that are part of its saved state, so that a fork cannot change them.
    fn fixed_options(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether a checkpoint within a wake holds what it needs to go on with that wake's conversation.
    fn saves_its_conversation(&self) -> bool {
        true
    }

    // Its work.

    /// Starts what it keeps outside the task's container, before that is thawed for a phase.
    async fn get_ready(&self, _work: Workplace<'_>) -> Result<(), Halt> {
        Ok(())
    }

    /// Works on `instruction` in the journal's present phase, or goes on with that phase after a fault.
    async fn run_phase(&self, work: Workplace<'_>, clock: Clock, instruction: &str) -> Result<End, Halt>;

    /// How long one phase may last, if not for all the time that is left.
    fn phase_limit(&self) -> Option<Duration> {
        None
    }

    /// The end of a phase's time, which it does not use.
    fn reserve(&self) -> Duration {
        Duration::ZERO
    }

    /// The end of its time, if these phases, which were all rejected, show that it has stopped working.
    fn idle_end(&self, _phases: &[Phase]) -> Option<End> {
        None
    }

    /// Words in the commands of the helpers that its programs leave running.
    fn helpers(&self) -> &'static [&'static str] {
        &[]
    }

    // Its part of the record. What it needs to resume goes into the journal's `agent_state`.

    /// The checkpoints that its options ask for, beside the job's.
    fn checkpoint_request(&self) -> Option<&CheckpointRequest> {
        None
    }

    /// What it keeps in the container that is not its work.
    fn own_paths(&self) -> Vec<String> {
        Vec::new()
    }

    /// Its own folders in the container that are worth a copy, each with the copy's name.
    fn saved_folders(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Whether its wakes' `stderr.txt` are a log for people.
    fn logs_to_stderr(&self) -> bool {
        false
    }

    /// How the lines of its wakes' `events.jsonl` are read.
    fn log_format(&self) -> LogFormat {
        |_| None
    }
}
