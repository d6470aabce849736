//! Codex by itself: one `codex exec` for each phase, or one of its own Goals.

mod environment;
mod exec;
mod goal;
mod log;
mod options;
pub mod program;
mod runner;

use std::time::Duration;

use async_trait::async_trait;

pub use environment::Extras;
pub use exec::ExecDialogue;
pub use log::read_event;
pub use options::{CodexOptions, ExecutionMode, IterationContext, ReplanCadence, TaskEntry};
pub use runner::CodexRunner;

use self::program::{OWN_FOLDER, SESSIONS, TASK_DOCUMENT};
use super::pacing::{end_of_program, has_run_a_tool, idle_end};
use super::shell::write_file;
use super::transcript::LogFormat;
use super::wake::Stop;
use super::{Agent, Clock, Workplace};
use crate::config::CheckpointRequest;
use crate::error::Result;
use crate::record::{End, ExceptionType, Phase};
use crate::runtime::Part;
use crate::sandbox::{Blame, Halt};

/// Codex refuses a longer objective, and most of LHTB's instructions are longer.
const MAX_OBJECTIVE_CHARS: usize = 4000;
/// `native_goal_continue` needs more than this to be left, as in LoopX's runner.
const TIME_FOR_ANOTHER_GOAL: Duration = Duration::from_secs(300);

pub struct Codex(pub CodexOptions);

#[async_trait]
impl Agent for Codex {
    fn staged(&self) -> Vec<Part> {
        vec![Part::Codex]
    }

    async fn set_up(&self, work: Workplace<'_>) -> Result<(), Halt> {
        let runner = CodexRunner::new(work, &self.0, Clock::unlimited(), &Extras::default())?;
        runner.set_up(&[], &[]).await.blame(ExceptionType::AgentSetup)
    }

    async fn run_phase(&self, work: Workplace<'_>, clock: Clock, instruction: &str) -> Result<End, Halt> {
        let runner = CodexRunner::new(work, &self.0, clock, &Extras::default())?;
        let outcome = match self.0.execution_mode {
            ExecutionMode::NativeGoal => run_goal(&runner, instruction).await,
            _ => run_plain(&runner, instruction).await,
        };
        outcome.or_else(Stop::into_end)
    }

    fn phase_limit(&self) -> Option<Duration> {
        self.0.phase_timeout
    }

    fn reserve(&self) -> Duration {
        self.0.execution_mode.reserve()
    }

    fn idle_end(&self, phases: &[Phase]) -> Option<End> {
        idle_end(phases, self.0.idle_wake_limit, has_run_a_tool)
    }

    fn fixed_options(&self) -> &'static [&'static str] {
        &["execution_mode", "task_entry"]
    }

    fn checkpoint_request(&self) -> Option<&CheckpointRequest> {
        self.0.checkpoint_request.as_ref()
    }

    fn own_paths(&self) -> Vec<String> {
        vec![OWN_FOLDER.to_owned()]
    }

    fn saved_folders(&self) -> &'static [(&'static str, &'static str)] {
        &[(SESSIONS, "sessions")]
    }

    fn log_format(&self) -> LogFormat {
        read_event
    }
}

async fn run_plain(runner: &CodexRunner<'_>, instruction: &str) -> Result<End, Stop> {
    let prepare = || runner.exec(instruction.to_owned(), runner.interrupted_thread(), &[]);
    runner.wakes.run_as_phase(prepare, |_, wake| end_of_program(wake)).await
}

async fn run_goal(runner: &CodexRunner<'_>, instruction: &str) -> Result<End, Stop> {
    loop {
        let end = pursue_task(runner, instruction).await?;
        let has_time = runner.wakes.clock.left() > TIME_FOR_ANOTHER_GOAL;
        if !(runner.options.native_goal_continue && end.name() == goal::GOAL_COMPLETE && has_time) {
            return Ok(end);
        }
        runner.reopen_phase()?;
    }
}

async fn pursue_task(runner: &CodexRunner<'_>, instruction: &str) -> Result<End, Stop> {
    if instruction.chars().count() <= MAX_OBJECTIVE_CHARS {
        return runner.pursue_goal(instruction, &[]).await;
    }
    let objective = format!("Complete the task in {TASK_DOCUMENT}. Read that file whole before you begin.");
    runner.pursue_goal(&objective, &[write_file(TASK_DOCUMENT, instruction)]).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{ProviderFailure, Wake};

    #[test]
    fn only_idle_phases_in_a_row_end_the_agents_time() {
        let codex = Codex(CodexOptions { idle_wake_limit: 2, ..CodexOptions::default() });
        let idle = Wake::default();
        let busy = Wake { tool_calls: 1, ..Wake::default() };
        let planned = Wake { planning: true, ..busy.clone() };
        let unserved = Wake { provider_failure: Some(ProviderFailure::Outage), ..Wake::default() };
        let gives_up = |wakes: [&Wake; 3]| {
            codex.idle_end(&wakes.map(|wake| Phase { wakes: vec![wake.clone()], ..Phase::default() })).is_some()
        };
        assert!(gives_up([&busy, &idle, &idle]) && gives_up([&busy, &planned, &idle]));
        assert!(!gives_up([&idle, &busy, &idle]) && !gives_up([&idle, &idle, &unserved]));
    }
}
