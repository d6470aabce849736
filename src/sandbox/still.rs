//! The proof that the agent is still, without which nothing is graded.

use std::collections::BTreeMap;

use super::{AGENT_LOGS, ARTIFACT_LOGS, Halt, ORACLE_LOG, Sandbox, TESTS, VERIFIER_LOGS};
use crate::error::{Error, Kind, Result};
use crate::record::{Fault, StillProof};
use crate::warden::{Census, Op, Reply, Spare};

/// The agent may kill a warden before that has stopped it.
const ATTEMPTS: usize = 5;
/// What Codex and LoopX leave running carries the agent's mark, and is not the task's business.
const OUR_DAEMON: &str = "effect_runtime_server";

/// A fresh warden has confirmed that no process of the agent's can run, and has then emptied the grader's folders.
pub struct Stilled {
    census: Census,
    spare: Spare,
    bare_folders: Vec<String>,
    pub proof: StillProof,
}

impl Stilled {
    fn from_replies(replies: Vec<Reply>, spare: &Spare) -> Result<Self> {
        let mut replies = replies.into_iter();
        let Some(Reply::Stilled { census }) = replies.next() else {
            return Err(Error::failed("the warden gave no census"));
        };
        let bare = |reply| if let Reply::Bare { path } = reply { Some(path) } else { None };
        let proof = StillProof {
            confirmed_at: chrono::Utc::now(),
            frozen: census.frozen.len() as u64,
            killed: census.killed,
            spared: census.spared.iter().filter(|it| !it.contains(OUR_DAEMON)).cloned().collect(),
        };
        Ok(Self { census, spare: spare.clone(), bare_folders: replies.filter_map(bare).collect(), proof })
    }

    /// Whether a log folder has nothing to copy, which saves the engine a process. What is spared could still write.
    pub fn found_bare(&self, folder: &str) -> bool {
        self.census.spared.iter().all(|it| it.contains(OUR_DAEMON)) && self.bare_folders.iter().any(|it| it == folder)
    }

    /// The frozen or ended processes that had a listening socket, which a test may have needed.
    pub fn listeners(&self) -> impl Iterator<Item = &String> {
        self.census.listeners.iter().filter(|command| !command.contains(OUR_DAEMON))
    }
}

/// Leaves no `/tests`, and an empty `/logs/verifier`.
fn scrub() -> [Op; 4] {
    [
        Op::Remove { path: TESTS.to_owned() },
        Op::Directory { path: "/logs".to_owned(), mode: 0o755 },
        Op::Remove { path: VERIFIER_LOGS.to_owned() },
        Op::Directory { path: VERIFIER_LOGS.to_owned(), mode: 0o777 },
    ]
}

impl Sandbox {
    pub async fn freeze(&self, spare: &Spare) -> Result<Stilled, Halt> {
        let stilled = self.still(false, spare).await?;
        self.restore_image_tests().await?;
        Ok(stilled)
    }

    pub async fn end_agent(&self, spare: &Spare) -> Result<Stilled, Halt> {
        let stilled = self.still(true, spare).await?;
        self.restore_image_tests().await?;
        Ok(stilled)
    }

    /// Whether a frozen process has run since `stilled`, as one can that has set a timer to send itself SIGCONT.
    pub async fn has_stirred(&self, stilled: &Stilled) -> Result<bool, Halt> {
        let before = BTreeMap::from_iter(stilled.census.frozen.iter().copied());
        let after = self.still(false, &stilled.spare).await?.census.frozen;
        Ok(after.iter().any(|(pid, switches)| before.get(pid) != Some(switches)))
    }

    /// Empties the grader's folders, and only then lets the agent's processes run again.
    pub async fn thaw(&self, _: Stilled) -> Result<()> {
        let mut ops = vec![Op::Thaw];
        if self.image_has_tests().await? {
            self.scrub().await?;
        } else {
            ops.splice(..0, scrub());
        }
        self.housekeep(ops).await.map(drop)
    }

    /// Leaves `/tests` as the image has it, and an empty `/logs/verifier`.
    pub async fn scrub(&self) -> Result<()> {
        self.housekeep(scrub().into()).await?;
        self.restore_image_tests().await
    }

    async fn still(&self, kill: bool, spare: &Spare) -> Result<Stilled, Halt> {
        let looks = [(AGENT_LOGS, ORACLE_LOG), (ARTIFACT_LOGS, "")];
        let looks = looks.map(|(path, except)| Op::CheckBare { path: path.to_owned(), except: except.to_owned() });
        let ops = Vec::from_iter([Op::Still { kill, spare: spare.clone() }].into_iter().chain(scrub()).chain(looks));
        let mut attempts = 0;
        loop {
            attempts += 1;
            match self.housekeep(ops.clone()).await {
                Ok(replies) => return Ok(Stilled::from_replies(replies, spare)?),
                Err(error) if error.kind == Kind::Rejected && attempts < ATTEMPTS => {}
                Err(error) => {
                    let error = error.context("no warden could confirm that the agent is still");
                    return Err(Halt::blame(Fault::AgentNotStill, error));
                }
            }
        }
    }
}
