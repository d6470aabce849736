//! The proof that the agent is still, without which nothing is graded.

use std::collections::BTreeMap;

use super::{AGENT_LOGS, ARTIFACT_LOGS, Halt, ORACLE_LOG, Sandbox, TESTS, VERIFIER_LOGS};
use crate::error::{Error, Result};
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
pub(super) fn scrub() -> [Op; 4] {
    [
        Op::Remove { path: TESTS.to_owned() },
        Op::Directory { path: "/logs".to_owned(), mode: 0o755 },
        Op::Remove { path: VERIFIER_LOGS.to_owned() },
        Op::Directory { path: VERIFIER_LOGS.to_owned(), mode: 0o777 },
    ]
}

impl Sandbox {
    pub async fn freeze(&self, spare: &Spare) -> Result<Stilled, Halt> {
        self.still(false, spare).await
    }

    pub async fn end_agent(&self, spare: &Spare) -> Result<Stilled, Halt> {
        self.still(true, spare).await
    }

    /// Whether a frozen process has run since `stilled`, as one can that has set a timer to send itself SIGCONT.
    pub async fn has_stirred(&self, stilled: &Stilled) -> Result<bool, Halt> {
        let before = BTreeMap::from_iter(stilled.census.frozen.iter().copied());
        let after = self.freeze(&stilled.spare).await?.census.frozen;
        Ok(after.iter().any(|(pid, switches)| before.get(pid) != Some(switches)))
    }

    /// Empties the grader's folders, and only then lets the agent's processes run again.
    pub async fn thaw(&self, _: Stilled) -> Result<()> {
        self.housekeep(scrub().into_iter().chain([Op::Thaw]).collect()).await.map(drop)
    }

    pub async fn scrub(&self) -> Result<()> {
        self.housekeep(scrub().into()).await.map(drop)
    }

    async fn still(&self, kill: bool, spare: &Spare) -> Result<Stilled, Halt> {
        let mut failure = Error::failed("the warden gave no census");
        for _ in 0..ATTEMPTS {
            let looks = [(AGENT_LOGS, ORACLE_LOG), (ARTIFACT_LOGS, "")];
            let looks = looks.map(|(path, except)| Op::CheckBare { path: path.to_owned(), except: except.to_owned() });
            let ops = [Op::Still { kill, spare: spare.clone() }].into_iter().chain(scrub()).chain(looks).collect();
            match self.housekeep(ops).await.map(Vec::into_iter).map(|mut replies| (replies.next(), replies)) {
                Ok((Some(Reply::Stilled { census }), others)) => {
                    let bare = |reply| if let Reply::Bare { path } = reply { Some(path) } else { None };
                    let bare_folders = others.filter_map(bare).collect();
                    let proof = StillProof {
                        confirmed_at: chrono::Utc::now(),
                        frozen: census.frozen.len() as u64,
                        killed: census.killed,
                        spared: census.spared.iter().filter(|it| !it.contains(OUR_DAEMON)).cloned().collect(),
                    };
                    return Ok(Stilled { census, spare: spare.clone(), bare_folders, proof });
                }
                Ok(_) => {}
                Err(error) => failure = error,
            }
            self.check_alive().await?;
        }
        Err(Halt::blame(Fault::AgentNotStill, failure.context("no warden could confirm that the agent is still")))
    }
}
