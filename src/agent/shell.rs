//! Runs commands as the agent, with its mark and its variables.

use std::sync::Arc;
use std::time::Duration;

use super::Workplace;
use crate::error::Result;
use crate::sandbox::{Output, Sandbox};
use crate::syntax::Vars;
use crate::warden::{Blob, Command, Leave, Op, Owner, Spare};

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
}

pub fn write_file(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Op {
    Op::Write { path: path.into(), content: Blob(content.into()) }
}
