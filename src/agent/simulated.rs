//! The agent of the simulation. In each phase it runs one line of its instruction as a wake.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::dialogue::Dialogue;
use super::opaque::note_lost_conversation;
use super::pacing::{failure, has_run_a_tool};
use super::shell::Shell;
use super::wake::{Stop, WakeRules, WakeSpec, Wakes};
use super::{Agent, Clock, Workplace};
use crate::config::{AgentOptions, ApiFormat};
use crate::record::{Cause, End, Phase, Wake, WakeOutcome};
use crate::sandbox::Halt;
use crate::syntax::Vars;

pub const TOKEN_VARIABLE: &str = "TOKEN";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Simulated {}

impl AgentOptions for Simulated {
    fn name(&self) -> &'static str {
        "simulated"
    }

    fn api_formats(&self) -> &'static [ApiFormat] {
        &[ApiFormat::Responses]
    }
}

#[async_trait]
impl Agent for Simulated {
    async fn run_phase(&self, work: Workplace<'_>, clock: Clock, instruction: &str) -> Result<End, Halt> {
        let rules = WakeRules {
            program: "the simulated agent".to_owned(),
            log_format: self.log_format(),
            token_variables: &[TOKEN_VARIABLE],
            max_dead_ends: None,
            reserve: Duration::ZERO,
            cap: None,
            idle_limit: 1,
        };
        let wakes = Wakes::new(work, Shell::new(work, Vars::new()), clock, rules)?;
        let number = work.journal.phase(|phase| phase.number as usize);
        let line = instruction.lines().nth(number - 1).unwrap_or_default();
        let prepare = || {
            note_lost_conversation(work.journal);
            let argv = ["bash", "-c", line].map(str::to_owned).into();
            Ok((WakeSpec { argv, ..WakeSpec::default() }, Self {}))
        };
        let end_of = |_: &Self, wake: &Wake| match wake.outcome {
            WakeOutcome::Failed => failure(wake),
            _ => End::new(Cause::Exited, ""),
        };
        wakes.run_as_phase(prepare, end_of).await.or_else(Stop::into_end)
    }

    fn idle_end(&self, phases: &[Phase]) -> Option<End> {
        let last_wake = phases.last()?.wakes.last()?;
        (last_wake.outcome == WakeOutcome::Idle).then(|| End::new(Cause::Idle, ""))
    }
}

impl Dialogue for Simulated {
    fn has_worked(&self, wake: &Wake) -> bool {
        has_run_a_tool(wake)
    }

    fn insists_on_answers(&self) -> bool {
        false
    }
}
