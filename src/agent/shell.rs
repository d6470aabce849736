//! Runs commands as the agent, with its mark and its variables.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::pause::pass_boundary_beside;
use super::{Clock, Workplace};
use crate::error::Result;
use crate::sandbox::{Output, Process, Sandbox};
use crate::syntax::Vars;
use crate::warden::{Blob, Command, Control, Leave, Op, Owner, Reply, Spare};

#[derive(Clone)]
pub struct Shell {
    sandbox: Arc<dyn Sandbox>,
    user: Option<String>,
    variables: Vars,
    spare: Spare,
    leave: Leave,
}

impl Shell {
    pub fn new(work: Workplace, variables: Vars) -> Self {
        let user = work.user().map(str::to_owned);
        Self { sandbox: work.sandbox.clone(), user, variables, spare: work.spare.clone(), leave: Leave::Detached }
    }

    /// For a program that, unlike Codex, gives its commands no sessions of their own.
    pub fn leaving_everything(self) -> Self {
        Self { leave: Leave::Everything, ..self }
    }

    pub fn command(&self, argv: Vec<String>, limit: Duration) -> Command {
        Command {
            env: self.variables.clone().into_iter().collect(),
            owner: Owner::Agent,
            leave: self.leave,
            spare: self.spare.clone(),
            ..self.sandbox.command(argv, limit)
        }
    }

    pub async fn run(&self, before: Vec<Op>, argv: Vec<String>, limit: Duration) -> Result<Output> {
        self.sandbox.run(self.user.as_deref(), before, self.command(argv, limit)).await
    }

    /// Between two wakes, on the agent's time. A timed grading may come in the middle.
    pub async fn run_on(&self, clock: &Clock, before: Vec<Op>, argv: Vec<String>, limit: Duration) -> Result<Output> {
        let length = limit.min(clock.left());
        let clock = clock.wake(length);
        let process = self.sandbox.start(self.user.as_deref(), before, self.command(argv, length)).await?;
        Output::of(Box::new(OnTheClock { process, clock })).await
    }
}

/// Its `next` must not be cancelled.
struct OnTheClock {
    process: Box<dyn Process>,
    clock: Clock,
}

#[async_trait]
impl Process for OnTheClock {
    async fn send(&mut self, control: Control) {
        self.process.send(control).await;
    }

    async fn next(&mut self) -> Result<Reply> {
        loop {
            tokio::select! {
                biased;
                () = self.clock.boundary() => pass_boundary_beside(&mut *self.process, &self.clock).await,
                reply = self.process.next() => return reply,
            }
        }
    }
}

pub fn write_file(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Op {
    Op::Write { path: path.into(), content: Blob(content.into()) }
}
