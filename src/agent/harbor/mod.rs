//! Harbor's agent classes, unmodified. Each runs in the bridge, a container of ours, and asks the runner for the rest.

mod calls;
mod launch;
mod link;
mod options;
mod protocol;
mod sources;
mod wake;

use std::time::Duration;

use async_trait::async_trait;

pub use options::HarborOptions;

use self::link::Link;
use self::options::{CLAUDE_CODE, TERMINUS};
use self::protocol::Order;
use self::wake::{ClassDialogue, save_logs};
use super::events::{MAX_DEAD_ENDS, read_event};
use super::pacing::idle_end;
use super::shell::Shell;
use super::transcript::LogFormat;
use super::wake::{Running, Stop, WakeRules, WakeSpec, Wakes};
use super::{Agent, Clock, Workplace, trajectory};
use crate::config::{Arm, Host};
use crate::engine::Engine;
use crate::error::{Error, Kind, Result};
use crate::fetch::Progress;
use crate::record::{AgentIdentity, AgentInfo, End, ExceptionType, Phase, StepRecord, TrialDir};
use crate::runtime::{Part, Runtime};
use crate::sandbox::paths::AGENT_LOGS;
use crate::sandbox::{Blame, Halt};
use crate::syntax::Vars;

/// Where Harbor's installed agents keep their scripts.
const INSTALLED_AGENT: &str = "/installed-agent";

pub struct HarborAgent(pub HarborOptions);

/// The bridge, between two wakes.
struct KeptLink {
    link: Link,
    is_set_up: bool,
}

#[async_trait]
impl Agent for HarborAgent {
    fn staged(&self) -> Vec<Part> {
        self.0.parts_of_task()
    }

    fn staged_in_bridge(&self) -> Vec<Part> {
        self.0.parts_of_bridge()
    }

    async fn try_out(
        &self,
        engine: &Engine,
        runtime: &Runtime,
        arm: &Arm,
        host: &Host,
        progress: Progress<'_>,
    ) -> Result<Option<AgentIdentity>> {
        let about = launch::try_out(&self.0, engine, runtime, arm, host, progress).await?;
        if self.0.same_conversation && !about.resumes {
            return Err(Error::input(format!("{} cannot go on with a conversation", about.name))
                .hint("remove `continue_mode`, and unset HB_CONTINUE_MODE"));
        }
        Ok(Some(AgentIdentity { name: about.name, version: about.version }))
    }

    async fn set_up(&self, work: Workplace<'_>) -> Result<(), Halt> {
        let mut link = launch::start(&self.0, work).await.blame(ExceptionType::AgentSetup)?;
        let installs_itself = link.about.is_installed && self.0.staged_program().is_none();
        let outcome = link.carry_out(Order::SetUp { user: work.user(), again: false }).await;
        let hint = "an agent that installs itself needs a task with internet access";
        outcome
            .map_err(|error| if installs_itself { error.hint(hint) } else { error })
            .blame(ExceptionType::AgentSetup)?;
        work.kept.put(KeptLink { link, is_set_up: true });
        Ok(())
    }

    fn saves_its_conversation(&self) -> bool {
        [TERMINUS, CLAUDE_CODE].contains(&self.0.name.as_str())
    }

    async fn get_ready(&self, work: Workplace<'_>) -> Result<(), Halt> {
        work.kept.put(self.kept_or_new_link(work).await?);
        Ok(())
    }

    async fn run_phase(&self, work: Workplace<'_>, clock: Clock, instruction: &str) -> Result<End, Halt> {
        let rules = WakeRules {
            program: "the agent's class".to_owned(),
            log_format: read_event,
            token_variables: &[],
            max_dead_ends: Some(MAX_DEAD_ENDS),
            reserve: Duration::ZERO,
            cap: None,
            idle_limit: self.0.idle_wake_limit,
        };
        let wakes = Wakes::new(work, Shell::new(work, Vars::new()), clock, rules)?;
        loop {
            match self.try_phase(&wakes, instruction).await {
                Ok(None) => {}
                Ok(Some(end)) => return Ok(end),
                Err(stop) => return stop.into_end(),
            }
        }
    }

    fn idle_end(&self, phases: &[Phase]) -> Option<End> {
        idle_end(phases, self.0.idle_wake_limit, |wake| wake.tool_calls > 0)
    }

    fn helpers(&self) -> &'static [&'static str] {
        // Claude Code listens on a socket of its own, which is no service.
        &["tmux new-session", "tmux: server", "/logs/agent/terminus_2.pane", "--output-format=stream-json"]
    }

    fn own_paths(&self) -> Vec<String> {
        vec![AGENT_LOGS.to_owned(), INSTALLED_AGENT.to_owned()]
    }

    fn log_format(&self) -> LogFormat {
        read_event
    }

    fn write_trajectory(&self, trial: &TrialDir, step: &StepRecord, info: &AgentInfo) -> Result<()> {
        let effort = self.0.kwargs.get("reasoning_effort").and_then(|effort| effort.as_str());
        trajectory::write_trajectory(trial, step, info, read_event, effort)
    }
}

impl HarborAgent {
    /// A new one is not charged to the agent, which did not lose the old one.
    async fn kept_or_new_link(&self, work: Workplace<'_>) -> Result<KeptLink> {
        if let Some(kept) = work.kept.take::<KeptLink>().filter(|kept| kept.link.is_usable) {
            return Ok(kept);
        }
        let _pause = work.journal.pause_clock();
        let limit = work.experiment.setup_timeout(work.arm);
        Ok(KeptLink { link: tokio::time::timeout(limit, launch::start(&self.0, work)).await??, is_set_up: false })
    }

    /// One wake. `None` if another is to follow.
    async fn try_phase(&self, wakes: &Wakes<'_>, instruction: &str) -> Result<Option<End>, Stop> {
        let work = wakes.work;
        let KeptLink { mut link, is_set_up } = self.kept_or_new_link(work).await?;
        link.use_clock(&wakes.clock);
        if !is_set_up {
            set_up_again(&mut link, work).await?;
        }
        let dialogue = ClassDialogue::new(&self.0, &link.about, work, instruction)?;
        let id = wakes.next_id();
        let running = Running { token: link.token.clone(), process: &mut link };
        let spec = WakeSpec { prompt: dialogue.run.prompt.clone(), running: Some(running), ..WakeSpec::default() };
        let outcome = wakes.try_as_phase(spec, dialogue, ClassDialogue::end).await;
        if let Err(error) = save_logs(work, &id).await {
            work.journal.note(format!("the class's own logs of wake {id} were not copied: {error}"));
        }
        if !matches!(outcome, Err(Stop::Halt(_))) {
            work.kept.put(KeptLink { link, is_set_up: true });
        }
        outcome
    }
}

/// A class keeps what its set-up found in memory. Done twice, that may fail, which must not cost the work.
async fn set_up_again(link: &mut Link, work: Workplace<'_>) -> Result<()> {
    match link.carry_out(Order::SetUp { user: work.user(), again: true }).await {
        Err(error) if error.kind == Kind::Rejected && link.is_usable => {
            work.journal.note(format!("the agent's set-up failed when it was repeated in a new bridge: {error}"));
            Ok(())
        }
        outcome => outcome,
    }
}
