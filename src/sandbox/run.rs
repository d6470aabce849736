//! Commands and housekeeping in a sandbox, each under a warden of its own.

use std::time::Duration;

use super::session::{FOR_EVER, Session};
use super::{RECEIPTS, ROOT, Sandbox, WARDEN};
use crate::engine::ServiceFacts;
use crate::error::{Error, Kind, Result};
use crate::syntax::Vars;
use crate::task::MAIN_SERVICE;
use crate::warden::{self, Command, Ending, Exit, Op, Reply, Spare};

const MAX_CAPTURED_BYTES: usize = 4 << 20;
const HOUSEKEEPING_TRIES: usize = 3;

pub struct Captured {
    pub ending: Ending,
    /// The last 4 MiB of each stream, or somewhat more.
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Captured {
    async fn from(mut session: Session) -> Result<Self> {
        session.feed(&[]).await;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        loop {
            let (stream, bytes) = match session.next().await? {
                Reply::Stdout { bytes } => (&mut stdout, bytes.0),
                Reply::Stderr { bytes } => (&mut stderr, bytes.0),
                Reply::Ended { ending } => return Ok(Self { ending, stdout, stderr }),
                _ => continue,
            };
            stream.extend(bytes);
            if stream.len() > 2 * MAX_CAPTURED_BYTES {
                stream.drain(..MAX_CAPTURED_BYTES);
            }
        }
    }

    pub fn succeeded(&self) -> bool {
        self.ending.exit == Exit::Status { code: 0 }
    }

    /// How the command ended, with the end of its output.
    pub fn failure(&self) -> Error {
        let output = String::from_utf8_lossy(&[&self.stdout[..], &self.stderr].concat()).trim().to_owned();
        let mut error = Error::rejected(self.ending.exit.to_string());
        error.causes.extend((!output.is_empty()).then(|| crate::record::tail(&output)));
        error
    }
}

impl Sandbox {
    /// A command in the working directory, with a limit.
    pub fn command<S: ToString>(&self, argv: impl IntoIterator<Item = S>, limit: Duration) -> Command {
        Command {
            argv: argv.into_iter().map(|word| word.to_string()).collect(),
            cwd: self.workdir.clone(),
            limit_ms: Some(limit.min(FOR_EVER).as_micros().div_ceil(1000) as u64),
            ..Command::default()
        }
    }

    /// The variables that a plain `docker exec` has.
    pub fn env(&self) -> &Vars {
        &self.project.main_facts().env
    }

    /// Does `before` and then starts `command` in the main container, as `user` or else the container's user.
    /// Its `receipt` is a name, which only the runner knows.
    pub async fn start(&self, user: Option<&str>, mut before: Vec<Op>, command: Command) -> Result<Session> {
        before.push(run_op(command, self.project.main_facts(), RECEIPTS));
        self.open(user, &before).await
    }

    /// Runs `command` to its end, with nothing on its stdin.
    pub async fn run(&self, user: Option<&str>, before: Vec<Op>, command: Command) -> Result<Captured> {
        Captured::from(self.start(user, before, command).await?).await
    }

    /// Runs `command` in a sidecar, which gets its warden only now.
    pub async fn run_in(&self, service: &str, user: Option<&str>, command: Command) -> Result<Captured> {
        let (engine, facts) = (&self.site.engine, self.service(Some(service))?);
        if engine.container_state(&facts.id).await?.is_some_and(|state| !state.running) {
            return Err(Error::rejected(format!("the service {service} does not run")));
        }
        let upload = engine.upload(&facts.id, "/", |archive| {
            archive.directory(&warden::FOLDER[1..], 0o1777)?;
            archive.file(&WARDEN[1..], 0o755, warden::BINARY)
        });
        upload.await?;
        let run = run_op(Command { cwd: facts.workdir.clone(), ..command }, facts, warden::FOLDER);
        Captured::from(Session::open(self, (&facts.id, WARDEN), user, &[Op::Outlast, run]).await?).await
    }

    /// Does `ops` as root in the main container, and returns their answers.
    pub async fn housekeep(&self, ops: Vec<Op>) -> Result<Vec<Reply>> {
        self.perform(Some(ROOT), ops).await
    }

    /// `ops` must do no harm if they are done twice.
    pub async fn perform(&self, user: Option<&str>, ops: Vec<Op>) -> Result<Vec<Reply>> {
        let mut tries = 0;
        loop {
            let session = self.open(user, &ops).await?;
            let exec = session.exec_id();
            tries += 1;
            match answers(session).await {
                Err(error) if error.kind == Kind::Failed && tries < HOUSEKEEPING_TRIES && self.ends(&exec).await => {}
                outcome => return outcome,
            }
        }
    }

    /// Whether a warden whose stream was lost ends soon. Until it has, it could undo what follows it.
    async fn ends(&self, exec: &str) -> bool {
        for _ in 0..50 {
            match self.site.engine.exec_status(exec).await {
                Ok(None) => tokio::time::sleep(Duration::from_millis(100)).await,
                status => return status.is_ok(),
            }
        }
        false
    }

    /// Waits for the wardens that were left by a runner which died or lost its streams.
    pub async fn outlast_wardens(&self) -> Result<()> {
        self.housekeep(vec![Op::Outlast]).await?;
        // A container of format 1 has no such folder. The agent can spoil it, and commands run without it too.
        match self.housekeep(vec![Op::OpenUp { path: RECEIPTS.to_owned() }]).await {
            Err(error) if error.kind != Kind::Rejected => Err(error),
            _ => Ok(()),
        }
    }

    /// Keeps a warden that freezes the agent as soon as this future is dropped, or this runner dies. It ends if the
    /// warden's stream is lost, because that freezes the agent too.
    pub async fn guard(&self, spare: Spare) -> Result<impl Future<Output = Error> + use<>> {
        let mut session = self.open(Some(ROOT), &[Op::Guard { spare }]).await?;
        Ok(async move {
            match session.next().await {
                // The agent has killed it, which the check before grading makes up for.
                Ok(Reply::Ended { .. }) => std::future::pending().await,
                Ok(_) => Error::failed("the engine's stream to the guard broke off"),
                Err(error) => error.with_kind(Kind::Failed),
            }
        })
    }

    async fn open(&self, user: Option<&str>, ops: &[Op]) -> Result<Session> {
        Session::open(self, (self.project.main(), &self.warden), user, ops).await
    }

    pub(super) fn service(&self, name: Option<&str>) -> Result<&ServiceFacts> {
        let name = name.unwrap_or(MAIN_SERVICE);
        self.project.facts(name).ok_or_else(|| Error::rejected(format!("the task has no service {name}")))
    }
}

fn run_op(command: Command, container: &ServiceFacts, receipts: &str) -> Op {
    let receipt = command.receipt.as_ref().map(|name| format!("{receipts}/{name}"));
    Op::Run { command: Command { receipt, open_files: container.open_files, ..command } }
}

async fn answers(mut session: Session) -> Result<Vec<Reply>> {
    let mut replies = Vec::new();
    loop {
        match session.next().await? {
            Reply::Done => return Ok(replies),
            Reply::Ended { .. } => return Err(Error::rejected("the warden was killed or stopped at its work")),
            reply => replies.push(reply),
        }
    }
}
