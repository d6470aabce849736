//! Harbor's agent classes, unmodified. Each runs in the bridge, a container of ours, and asks the runner for the rest.

mod calls;
mod facts;
mod launch;
mod link;
mod options;
mod protocol;
mod record;
mod shared_logs;
mod sources;
mod try_out;
mod wake;

use std::time::Duration;

use async_trait::async_trait;

pub use launch::SETUP_LOG;
pub use options::HarborOptions;

use self::facts::NetworkFacts;
use self::link::Link;
use self::options::{CLAUDE_CODE, TERMINUS};
use self::protocol::Order;
use self::record::save_logs;
use self::wake::{ClassDialogue, LOST_WAKES};
use super::events::read_event;
use super::opaque::MAX_DEAD_ENDS;
use super::pacing::{has_run_a_tool, idle_end};
use super::setup::LOAD_TIMEOUT;
use super::shell::Shell;
use super::transcript::LogFormat;
use super::wake::{Running, Stop, WakeRules, WakeSpec, Wakes};
use super::{Agent, Clock, Profile, TriedOut, Workplace};
use crate::config::{Arm, Host};
use crate::engine::Engine;
use crate::error::{Error, Kind, Result};
use crate::fetch::Progress;
use crate::record::{AgentIdentity, Cause, End, ExceptionType, Phase, WakeOutcome};
use crate::runtime::{Part, Runtime};
use crate::sandbox::paths::AGENT_LOGS;
use crate::sandbox::{Blame, Halt};
use crate::syntax::Vars;

/// Where Harbor's installed agents keep their scripts.
const INSTALLED_AGENT: &str = "/installed-agent";

/// In a phase's state.
const HAS_CRASHED: &str = "has_bridge_crashed";

pub struct HarborAgent(pub HarborOptions);

/// The bridge, between two wakes.
struct KeptLink {
    link: Link,
    is_set_up: bool,
    /// Whether the class in it has begun its conversation, or has shown that it can go on with it.
    knows_conversation: bool,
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
        later_arms: &[Arm],
        host: &Host,
        progress: Progress<'_>,
    ) -> Result<TriedOut> {
        let about = try_out::try_out(engine, runtime, arm, later_arms, host, progress).await?;
        if self.0.same_conversation && !about.resumes {
            return Err(Error::input(format!("{} cannot go on with a conversation", about.name))
                .hint("remove `continue_mode`, and unset HB_CONTINUE_MODE"));
        }
        if arm.model_name.is_none() {
            progress(&format!(
                "warning: the arm `{}` has no model, so its class can ask none; -m gives it one",
                arm.name
            ));
        }
        Ok(TriedOut {
            identity: Some(AgentIdentity { name: about.name, version: about.version }),
            profile: about.profile,
        })
    }

    async fn load(&self, work: Workplace<'_>) -> Result<Profile, Halt> {
        let kept = self.kept_or_new_link(work).await.blame(ExceptionType::AgentSetup)?;
        let profile = kept.link.about.profile;
        work.kept.put(kept);
        Ok(profile)
    }

    async fn set_up(&self, work: Workplace<'_>) -> Result<(), Halt> {
        let mut kept = self.kept_or_new_link(work).await?;
        let link = &mut kept.link;
        let installs_itself = link.about.is_installed && self.0.staged_program().is_none();
        link.share_logs_from_now_on();
        let order = Order::SetUp { user: work.user(), network: NetworkFacts::during_set_up(work), again: false };
        let outcome = link.carry_out(order, &mut launch::setup_log(work)?).await;
        if outcome.is_err() {
            save_logs(work, None).await;
        }
        let hint = "an agent that installs itself needs a task with internet access";
        outcome
            .map_err(|error| if installs_itself { error.hint(hint) } else { error })
            .blame(ExceptionType::AgentSetup)?;
        work.kept.put(KeptLink { is_set_up: true, ..kept });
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
        idle_end(phases, self.0.idle_wake_limit, has_run_a_tool)
    }

    fn helpers(&self) -> &'static [&'static str] {
        // Claude Code listens on a socket of its own, which is no service.
        &["tmux new-session", "tmux: server", "/logs/agent/terminus_2.pane", "--output-format=stream-json"]
    }

    fn own_paths(&self) -> Vec<String> {
        vec![AGENT_LOGS.to_owned(), INSTALLED_AGENT.to_owned()]
    }

    fn logs_to_stderr(&self) -> bool {
        true
    }

    fn log_format(&self) -> LogFormat {
        read_event
    }
}

impl HarborAgent {
    /// A new one is not charged to the agent, which did not lose the old one.
    async fn kept_or_new_link(&self, work: Workplace<'_>) -> Result<KeptLink> {
        if let Some(kept) = work.kept.take::<KeptLink>().filter(|kept| kept.link.is_usable) {
            return Ok(kept);
        }
        let _pause = work.journal.pause_clock();
        let link = tokio::time::timeout(LOAD_TIMEOUT, launch::start(&self.0, work)).await??;
        Ok(KeptLink { link, is_set_up: false, knows_conversation: false })
    }

    /// One wake. `None` if another is to follow.
    async fn try_phase(&self, wakes: &Wakes<'_>, instruction: &str) -> Result<Option<End>, Stop> {
        let work = wakes.work;
        let KeptLink { mut link, is_set_up, mut knows_conversation } = self.kept_or_new_link(work).await?;
        if !is_set_up {
            let _pause = work.journal.pause_clock();
            let limit = work.experiment.setup_timeout_of_agent(work.arm, link.about.profile.setup_timeout());
            tokio::time::timeout(limit, set_up_again(&mut link, work)).await??;
        }
        link.use_clock(&wakes.clock);
        link.has_crashed = work.journal.phase(|phase| phase.agent_state.get(HAS_CRASHED)).unwrap_or(false);
        let dialogue = ClassDialogue::new(&self.0, &link.about, work, instruction)?;
        knows_conversation |= dialogue.run.goes_on.is_none() || !link.about.may_forget;
        let id = wakes.next_id();
        let running = Running { token: link.token.clone(), process: &mut link };
        let spec = WakeSpec { prompt: dialogue.run.prompt.clone(), running: Some(running), ..WakeSpec::default() };
        let mut outcome = wakes.try_as_phase(spec, dialogue, ClassDialogue::end).await;
        if !knows_conversation && let Ok(Some(end)) = &outcome {
            knows_conversation = !has_lost_conversation(work, end);
            if !knows_conversation {
                work.journal.reopen_phase(LOST_WAKES)?;
                work.journal.note(format!(
                    "in wake {id} the class could not go on in a new bridge, so it began a new conversation on its files"
                ));
                outcome = Ok(None);
            }
        }
        if link.has_crashed {
            work.journal.set_state_of_phase(&[(HAS_CRASHED, true.into())])?;
        }
        save_logs(work, Some(&id)).await;
        if !matches!(outcome, Err(Stop::Halt(_))) {
            if let Some(lack) = link.take_lack_of_logs().await {
                work.journal.note(format!("not all of {AGENT_LOGS} was shared with the class: {lack}"));
            }
            work.kept.put(KeptLink { link, is_set_up: true, knows_conversation });
        }
        outcome
    }
}

/// After a `resume` in a new bridge. Harbor would have called it on the object that began the conversation.
fn has_lost_conversation(work: Workplace, end: &End) -> bool {
    let was_idle = work.journal.phase(|phase| phase.wakes.last().is_some_and(|it| it.outcome == WakeOutcome::Idle));
    was_idle || end.cause == Cause::AgentFailed
}

/// A class keeps what its set-up found in memory. Done twice, that may fail or clear its logs, which must not cost the work.
async fn set_up_again(link: &mut Link, work: Workplace<'_>) -> Result<()> {
    let order = Order::SetUp { user: work.user(), network: NetworkFacts::during_work(work), again: true };
    match link.carry_out(order, &mut launch::setup_log(work)?).await {
        Err(error) if error.kind == Kind::Rejected && link.is_usable => {
            let error = error.message.lines().next().unwrap_or_default();
            work.journal.note(format!("the agent's set-up failed when it was repeated in a new bridge: {error}"));
        }
        outcome => outcome?,
    }
    link.fetch_logs().await?;
    link.share_logs_from_now_on();
    Ok(())
}
