//! What callers often ask of any sandbox, built on the methods of its trait.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::interface::ROOT;
use super::paths::RECEIPTS;
use super::{Output, Process, Sandbox};
use crate::error::{Error, Kind, Result};
use crate::warden::{Command, Op, Reply, Spare};

pub(super) const FOR_EVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
const SIDECAR_PAUSE: Duration = Duration::from_secs(5);

impl dyn Sandbox {
    /// A command in the working directory, with a limit.
    pub fn command<S: ToString>(&self, argv: impl IntoIterator<Item = S>, limit: Duration) -> Command {
        Command {
            argv: argv.into_iter().map(|word| word.to_string()).collect(),
            cwd: self.workdir().to_owned(),
            limit_ms: Some(limit.min(FOR_EVER).as_micros().div_ceil(1000) as u64),
            ..Command::default()
        }
    }

    pub async fn run(&self, user: Option<&str>, before: Vec<Op>, command: Command) -> Result<Output> {
        Output::of(self.start(user, before, command).await?).await
    }

    pub async fn perform_as_root(&self, ops: Vec<Op>) -> Result<Vec<Reply>> {
        self.perform(Some(ROOT), ops).await
    }

    /// The container's own refusal is no failure.
    pub(super) async fn try_as_root(&self, op: Op) -> Result<()> {
        match self.perform_as_root(vec![op]).await {
            Err(error) if error.kind != Kind::Rejected => Err(error),
            _ => Ok(()),
        }
    }

    /// Outside a grading. If the agent will not be frozen, that is left to the check before the next.
    pub async fn try_to_freeze(&self, spare: Spare) -> Result<()> {
        self.try_as_root(Op::Still { kill: false, spare }).await
    }

    /// Lets the agent run again. Whatever it has done to its container, a failure must not pass for a verdict.
    pub async fn thaw(&self) -> Result<()> {
        self.perform_as_root(vec![Op::Thaw]).await.map(drop).map_err(|error| error.with_kind(Kind::Failed))
    }

    /// `None` for a sidecar that does not run.
    pub async fn browse(&self, service: &str) -> Result<Option<Box<dyn Process>>> {
        self.attend(service, Op::Browse).await
    }

    /// Waits for the wardens that were left by a runner which died or lost its streams.
    pub async fn outlast_wardens(&self) -> Result<()> {
        self.perform_as_root(vec![Op::Outlast]).await?;
        // A container of format 1 has no such folder. The agent can spoil it, and commands run without it too.
        self.try_as_root(Op::OpenUp { path: RECEIPTS.to_owned() }).await
    }

    /// Freezes the agent as soon as the future is dropped, or this runner dies. The future ends if the guard's stream
    /// is lost, because that freezes the agent too.
    pub async fn guard(&self, spare: Spare) -> Result<BoxFuture<'static, Error>> {
        let mut guard = self.start_guard(spare).await?;
        let watch = async move {
            match guard.next().await {
                // The agent has killed it, which the check before grading makes up for.
                Ok(Reply::Ended { .. }) => std::future::pending().await,
                Ok(_) => Error::failed("the engine's stream to the guard broke off"),
                Err(error) => error.with_kind(Kind::Failed),
            }
        };
        Ok(watch.boxed())
    }

    /// Returns when a sidecar is lost. The main container's loss shows in the commands that run there.
    pub async fn watch_sidecars(&self) -> Error {
        if self.read_back().len() == 1 {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(SIDECAR_PAUSE).await;
            if let Ok(Some(loss)) = self.loss().await {
                return loss.to_error();
            }
        }
    }

    /// Fails if a container was lost, so that what happened in it since is not taken for the agent's or the task's.
    pub async fn check_intact(&self) -> Result<()> {
        self.loss().await?.map_or(Ok(()), |loss| Err(loss.to_error()))
    }
}
