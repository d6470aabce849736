//! The proof that the agent is still, without which nothing is graded.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::paths::{AGENT_LOGS, ARTIFACT_LOGS, SOLUTION_LOG, TESTS, VERIFIER_LOGS};
use super::{Halt, Sandbox, Watch};
use crate::error::{Error, Kind, Result};
use crate::record::{ExceptionType, StillProof};
use crate::warden::{Census, Op, Release, Reply, Seen, Spare, WatchPlan};

/// The agent may kill a warden before that has stopped it.
const MAX_TRIES: usize = 5;

/// The agent's processes that get other treatment than the rest.
#[derive(Clone, Default)]
pub struct Exemptions {
    /// These run on.
    pub spare: Spare,
    /// Words in the commands of the agent's own helpers. They are stilled too, but are no news to anyone.
    pub helpers: &'static [&'static str],
}

/// A fresh warden has confirmed that no process of the agent's can run, and has then emptied the grader's folders.
pub struct StillSandbox {
    sandbox: Arc<dyn Sandbox>,
    exemptions: Exemptions,
    census: Census,
    empty_folders: Vec<String>,
    /// Which frozen processes a watch lets run.
    services: Release,
    /// Those that it has.
    released: Mutex<BTreeSet<u64>>,
    pub proof: StillProof,
}

impl StillSandbox {
    pub async fn freeze(sandbox: &Arc<dyn Sandbox>, exemptions: Exemptions) -> Result<Self, Halt> {
        let still = Self::confirm(sandbox, false, exemptions).await?;
        sandbox.restore_image_tests().await?;
        Ok(still)
    }

    pub async fn kill(sandbox: &Arc<dyn Sandbox>, exemptions: Exemptions) -> Result<Self, Halt> {
        let still = Self::confirm(sandbox, true, exemptions).await?;
        sandbox.restore_image_tests().await?;
        Ok(still)
    }

    /// Freezes the agent for tests that may call on its `services`. Those that are to run get time to start first.
    /// If there is nothing to call on, and the agent does not return, its processes are killed.
    pub async fn with_services(
        sandbox: &Arc<dyn Sandbox>,
        exemptions: Exemptions,
        services: Release,
        agent_returns: bool,
    ) -> Result<Self, Halt> {
        let mut still = Self::freeze(sandbox, exemptions.clone()).await?;
        if services == Release::All && !still.census.frozen.is_empty() && !sandbox.was_full() {
            sandbox.try_as_root(Op::WarmUp { helpers: exemptions.helper_words() }).await?;
            still = Self::freeze(sandbox, exemptions.clone()).await?;
        }
        // What has filled the container would leave the tests no room.
        let services = if services == Release::All && sandbox.was_full() { Release::OnCall } else { services };
        let is_of_no_use = services == Release::OnCall && still.listeners().is_empty() && !agent_returns;
        if is_of_no_use && !still.census.frozen.is_empty() {
            return Self::kill(sandbox, exemptions).await;
        }
        still.proof.has_services = match services {
            Release::None => false,
            Release::OnCall | Release::WithinWake => !still.listeners().is_empty(),
            Release::All => !still.census.frozen.is_empty(),
        };
        still.services = if still.proof.has_services { services } else { Release::None };
        Ok(still)
    }

    /// Does `work` under a watch, which lets the agent's services run. Returns what that saw, unless it was lost.
    pub async fn watch<T>(&self, plan: &WatchPlan, work: impl Future<Output = T>) -> Result<(T, Option<Seen>)> {
        let plan = WatchPlan { services: self.services, helpers: self.exemptions.helper_words(), ..plan.clone() };
        let watch = Watch::begin(self.sandbox(), &plan, &self.exemptions.spare).await?;
        let outcome = work.await;
        let mut seen = watch.finish().await?;
        let released = match &seen {
            Some(seen) => &seen.services.iter().map(|(pid, _)| *pid).collect(),
            None if self.services == Release::None => &Vec::new(),
            None => &self.census.frozen.iter().map(|(pid, _)| *pid).collect(),
        };
        self.released.lock().unwrap().extend(released);
        if let Some(seen) = &mut seen {
            seen.services.retain(|(_, command)| !command.is_empty() && !self.exemptions.is_helper(command));
        }
        Ok((outcome, seen))
    }

    /// A watch of so long, during which nothing of the agent's runs.
    pub async fn watch_daemons(&self, plan: &WatchPlan, length: Duration) -> Result<Option<Seen>> {
        let watch = Watch::begin(self.sandbox(), plan, &self.exemptions.spare).await?;
        tokio::time::sleep(length).await;
        watch.finish().await
    }

    pub fn sandbox(&self) -> &dyn Sandbox {
        &*self.sandbox
    }

    pub fn has_frozen_any(&self) -> bool {
        !self.census.frozen.is_empty()
    }

    /// Whether a frozen process has run meanwhile, as one can that has set a timer to send itself SIGCONT.
    pub async fn agent_has_run(&self) -> Result<bool, Halt> {
        let before = BTreeMap::from_iter(self.census.frozen.iter().copied());
        let after = Self::confirm(&self.sandbox, false, self.exemptions.clone()).await?.census.frozen;
        let released = self.released.lock().unwrap();
        let has_run = |(pid, switches): &(u64, u64)| match before.get(pid) {
            Some(earlier) => earlier != switches && !released.contains(pid),
            // A service may have started it.
            None => released.is_empty(),
        };
        Ok(after.iter().any(has_run))
    }

    /// Leaves `/tests` as the image has it, and an empty `/logs/verifier`.
    pub async fn empty_graders_folders(&self) -> Result<()> {
        self.sandbox.perform_as_root(emptying()).await?;
        self.sandbox.restore_image_tests().await
    }

    /// Empties the grader's folders, and only then lets the agent's processes run again.
    pub async fn thaw(self) -> Result<()> {
        let mut ops = Vec::new();
        if self.sandbox.image_has_tests().await? {
            self.empty_graders_folders().await?;
        } else {
            ops = emptying();
        }
        ops.push(Op::Thaw);
        self.sandbox.perform_as_root(ops).await.map(drop)
    }

    /// Whether a log folder has nothing to copy, which saves the engine a process. What is spared could still write.
    pub fn is_known_empty(&self, folder: &str) -> bool {
        self.proof.spared.is_empty() && self.empty_folders.iter().any(|empty| empty == folder)
    }

    /// The frozen or ended processes that had a listening socket, which a test may have needed.
    pub fn listeners(&self) -> Vec<String> {
        self.exemptions.without_helpers(&self.census.listeners)
    }

    async fn confirm(sandbox: &Arc<dyn Sandbox>, kill: bool, exemptions: Exemptions) -> Result<Self, Halt> {
        let mut ops = vec![Op::Still { kill, spare: exemptions.spare.clone() }];
        ops.extend(emptying());
        ops.push(Op::CheckBare { path: AGENT_LOGS.to_owned(), except: SOLUTION_LOG.to_owned() });
        ops.push(Op::CheckBare { path: ARTIFACT_LOGS.to_owned(), except: String::new() });
        let mut tries = 0;
        loop {
            tries += 1;
            match sandbox.perform_as_root(ops.clone()).await {
                Ok(replies) => return Ok(Self::from_replies(sandbox.clone(), exemptions, replies)?),
                Err(error) if error.kind == Kind::Rejected && tries < MAX_TRIES => {}
                Err(error) => {
                    let error = error.context("no warden could confirm that the agent is still");
                    return Err(Halt::blame(ExceptionType::AgentNotStill, error));
                }
            }
        }
    }

    fn from_replies(sandbox: Arc<dyn Sandbox>, exemptions: Exemptions, replies: Vec<Reply>) -> Result<Self> {
        let mut census = None;
        let mut empty_folders = Vec::new();
        for reply in replies {
            match reply {
                Reply::Stilled { census: taken } => census = Some(taken),
                Reply::Bare { path } => empty_folders.push(path),
                _ => {}
            }
        }
        let census = census.ok_or_else(|| Error::failed("the warden gave no census"))?;
        let proof = StillProof {
            confirmed_at: chrono::Utc::now(),
            frozen: census.frozen.len() as u64,
            killed: census.killed,
            spared: exemptions.without_helpers(&census.spared),
            has_services: false,
        };
        let released = Mutex::default();
        Ok(Self { sandbox, exemptions, census, empty_folders, services: Release::None, released, proof })
    }
}

impl Exemptions {
    pub fn is_helper(&self, command: &str) -> bool {
        self.helpers.iter().any(|word| command.contains(word))
    }

    fn helper_words(&self) -> Vec<String> {
        self.helpers.iter().map(|word| word.to_string()).collect()
    }

    fn without_helpers(&self, commands: &[String]) -> Vec<String> {
        commands.iter().filter(|command| !self.is_helper(command)).cloned().collect()
    }
}

/// Leaves no `/tests`, and an empty `/logs/verifier`.
fn emptying() -> Vec<Op> {
    vec![
        Op::Remove { path: TESTS.to_owned() },
        Op::Directory { path: "/logs".to_owned(), mode: 0o755 },
        Op::Remove { path: VERIFIER_LOGS.to_owned() },
        Op::Directory { path: VERIFIER_LOGS.to_owned(), mode: 0o777 },
    ]
}
