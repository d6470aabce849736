//! A running project with its warden, and whether it is still whole.

use std::time::Duration;

use futures::StreamExt;
use tokio::io::AsyncWriteExt;

use super::project::Project;
use super::residents::Residents;
use crate::engine::{Engine, ExecOutput, Labels, ROLE_LABEL};
use crate::error::Result;
use crate::sandbox::Loss;
use crate::sandbox::interface::ROOT;
use crate::warden::{Op, Reply, Wire};

const PROBE_LIMIT: Duration = Duration::from_secs(10);
/// The engine takes a moment to notice a death, and `docker rm -f` kills before it removes.
const SETTLING: Duration = Duration::from_secs(1);
/// The engine and a warden need about so many threads to start.
const THREADS_OF_A_START: u64 = 16;

pub struct Containers {
    pub engine: Engine,
    pub project: Project,
    pub labels: Labels,
    /// This release's warden in the main container.
    pub warden: String,
    /// The volume that holds it.
    pub warden_volume: String,
    pub residents: Residents,
}

impl Containers {
    /// Where the container names no user, root's work and the task's commands can share a warden.
    pub fn plainest<'a>(&self, user: Option<&'a str>) -> Option<&'a str> {
        user.filter(|&user| user != ROOT || !self.project.main_facts().user.is_empty())
    }

    /// For a container of ours that serves this project for a moment.
    pub fn labels_of_tool(&self, role: &str) -> Labels {
        let mut labels = self.labels.clone();
        labels.insert(ROLE_LABEL.to_owned(), role.to_owned());
        labels
    }

    /// Whether the main container is so near its limit of processes that a warden may fail to start.
    pub async fn is_full(&self) -> bool {
        let main = self.project.main_facts();
        main.limits.pids > 0 && self.engine.free_processes(&main.id).await.is_some_and(|free| free < THREADS_OF_A_START)
    }

    pub async fn settled_loss(&self) -> Result<Option<Loss>> {
        if self.runs_commands().await && self.project.loss().await?.is_none() {
            return Ok(None);
        }
        tokio::time::sleep(SETTLING).await;
        self.project.loss().await
    }

    async fn runs_commands(&self) -> bool {
        let probe = async {
            let mut exec = self.engine.exec(self.project.main(), &[&self.warden], Some(ROOT)).await.ok()?;
            exec.stdin.write_all(&Vec::<Op>::new().message()).await.ok()?;
            exec.output.next().await?.ok()
        };
        let answer = tokio::time::timeout(PROBE_LIMIT, probe).await;
        matches!(answer, Ok(Some(ExecOutput::Stdout(bytes))) if bytes == Reply::Done.message())
    }
}
