//! The proof that the agent is still, without which nothing is graded.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::paths::{AGENT_LOGS, ARTIFACT_LOGS, SOLUTION_LOG, TESTS, VERIFIER_LOGS};
use super::{Halt, Sandbox};
use crate::error::{Error, Kind, Result};
use crate::record::{ExceptionType, StillProof};
use crate::warden::{Census, Op, Reply, Spare};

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

    pub fn sandbox(&self) -> &dyn Sandbox {
        &*self.sandbox
    }

    /// Whether a frozen process has run meanwhile, as one can that has set a timer to send itself SIGCONT.
    pub async fn agent_has_run(&self) -> Result<bool, Halt> {
        let before = BTreeMap::from_iter(self.census.frozen.iter().copied());
        let after = Self::confirm(&self.sandbox, false, self.exemptions.clone()).await?.census.frozen;
        Ok(after.iter().any(|(pid, switches)| before.get(pid) != Some(switches)))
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
        let (mut census, mut empty_folders) = (None, Vec::new());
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
        };
        Ok(Self { sandbox, exemptions, census, empty_folders, proof })
    }
}

impl Exemptions {
    pub fn is_helper(&self, command: &str) -> bool {
        self.helpers.iter().any(|word| command.contains(word))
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
