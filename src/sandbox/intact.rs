//! Finding out from the engine whether a sandbox is still whole.

use std::time::Duration;

use futures::StreamExt;
use tokio::io::AsyncWriteExt;

use super::{Loss, ROOT, Sandbox};
use crate::engine::ExecOutput;
use crate::error::Result;
use crate::warden::{Op, Reply, Wire};

const PROBE_LIMIT: Duration = Duration::from_secs(10);
/// The engine takes a moment to notice a death, and `docker rm -f` kills before it removes.
const SETTLING: Duration = Duration::from_secs(1);
const WATCH_PAUSE: Duration = Duration::from_secs(5);

impl Sandbox {
    /// Fails if a container was lost, so that what happened in it since is not taken for the agent's or the task's.
    pub async fn check_intact(&self) -> Result<()> {
        self.project.loss().await?.map_or(Ok(()), |loss| Err(loss.to_error()))
    }

    /// For the moment after a failure, which may be the first sign of a loss that the engine does not show yet.
    pub async fn settled_loss(&self) -> Result<Option<Loss>> {
        if self.runs_commands().await && self.project.loss().await?.is_none() {
            return Ok(None);
        }
        tokio::time::sleep(SETTLING).await;
        self.project.loss().await
    }

    /// Returns when a sidecar is lost. The main container's loss shows in the commands that run there.
    pub async fn watch_sidecars(&self) -> Loss {
        if !self.project.has_sidecars() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(WATCH_PAUSE).await;
            if let Ok(Some(loss)) = self.project.loss().await {
                return loss;
            }
        }
    }

    async fn runs_commands(&self) -> bool {
        let probe = async {
            let mut exec = self.site.engine.exec(self.project.main(), &[&self.warden], Some(ROOT)).await.ok()?;
            exec.stdin.write_all(&Vec::<Op>::new().message()).await.ok()?;
            exec.output.next().await?.ok()
        };
        let answer = tokio::time::timeout(PROBE_LIMIT, probe).await;
        matches!(answer, Ok(Some(ExecOutput::Stdout(bytes))) if bytes == Reply::Done.message())
    }
}
