//! Grading: a task's tests in the agent's own container or in a separate one, and the reward that they leave.

mod artifacts;
mod reward;

use std::path::Path;
use std::time::Duration;

pub use artifacts::{Collection, collect};

use crate::error::{Error, Kind};
use crate::record::{Exception, Fault, Rewards, headline};
use crate::sandbox::{Blame, Filter, Halt, Sandbox, Stilled, TESTS, VERIFIER_LOGS};
use crate::task::{EnvTable, Step, TaskFiles};
use crate::warden::{Command, Ending, Exit, Leave, Op, Owner, Reply};

const TEST_SCRIPT: &str = "/tests/test.sh";

/// The rewards, or why the tests gave none.
pub type Verdict = Result<Rewards, Exception>;

/// One run of a step's tests.
pub struct Tests<'a> {
    pub step: &'a Step,
    pub files: &'a TaskFiles<'a>,
    pub env: EnvTable,
    pub timeout: Duration,
    /// The folder on the host that gets `/logs/verifier`.
    pub logs: &'a Path,
    /// Whether an agent works in the container again, and must find nothing of the tests' there.
    pub agent_returns: bool,
}

impl Tests<'_> {
    pub async fn run_shared(&self, sandbox: &Sandbox, _: &Stilled) -> Result<Verdict, Halt> {
        self.upload(sandbox).await?;
        self.run(sandbox).await
    }

    /// `sandbox` is new. Its healthcheck comes first, because LHTB uses it to clear what the artifacts replace.
    pub async fn run_separate(&self, sandbox: &Sandbox, artifacts: &Collection, _: &Stilled) -> Result<Verdict, Halt> {
        let healthcheck = self.step.verifier.separate.as_ref().and_then(|own| own.environment.healthcheck.as_ref());
        if let Some(check) = healthcheck {
            sandbox.await_health(check).await?;
        }
        artifacts.restore(sandbox).await.blame(Fault::VerifierStart)?;
        let find_script = vec![Op::MakeExecutable { path: TEST_SCRIPT.to_owned() }];
        if !self.step.verifier_brings_image()
            || sandbox.housekeep(find_script).await.blame(Fault::VerifierStart)?.contains(&Reply::Missing)
        {
            self.upload(sandbox).await?;
        }
        self.run(sandbox).await
    }

    async fn upload(&self, sandbox: &Sandbox) -> Result<(), Halt> {
        let upload = sandbox.upload_scripts(self.step.tests_dirs.clone(), TESTS, "test.sh");
        self.files.read(upload).await.blame(Fault::VerifierStart)
    }

    async fn run(&self, sandbox: &Sandbox) -> Result<Verdict, Halt> {
        sandbox.fence(self.step.verifier.network).await?;
        let command = Command {
            env: self.env.clone().into_iter().collect(),
            log: Some(format!("{VERIFIER_LOGS}/test-stdout.txt")),
            owner: Owner::Verifier,
            leave: Leave::Nothing,
            scrub_temp: self.agent_returns,
            ..sandbox.command(["bash", "-c", TEST_SCRIPT], self.timeout)
        };
        let run = sandbox.run(self.step.verifier.user.as_deref(), Vec::new(), command).await;
        let verdict = self.verdict(sandbox, run.blame(Fault::VerifierStart)?.ending).await?;
        // A lost container can fail the tests, and cannot pass them.
        if verdict.as_ref().ok().and_then(headline).is_none_or(|reward| reward < 1.0) {
            sandbox.check_intact().await?;
        }
        Ok(verdict)
    }

    async fn verdict(&self, sandbox: &Sandbox, ending: Ending) -> Result<Verdict, Error> {
        if self.logs.exists() {
            fs_err::remove_dir_all(self.logs)?;
        }
        let logs_failure = match sandbox.download(None, VERIFIER_LOGS, self.logs, Filter::default()).await {
            Ok(_) => None,
            Err(error) if matches!(error.kind, Kind::NotFound | Kind::Rejected) => Some(error),
            Err(error) => return Err(error),
        };
        let memory = if ending.oom_kills > 0 { ", and the container ran out of memory" } else { "" };
        let (fault, message) = match (ending.exit, logs_failure) {
            (Exit::Status { .. }, None) => return Ok(reward::read(self.logs)),
            (Exit::Status { .. }, Some(error)) => {
                (Fault::RewardFileNotFound, format!("cannot copy {VERIFIER_LOGS}: {error}"))
            }
            (Exit::TimedOut, _) => (
                Fault::VerifierTimeout,
                format!("the tests did not end within {} s{memory}", self.timeout.as_secs_f64()),
            ),
            (exit, _) => (Fault::VerifierKilled, format!("{TEST_SCRIPT} did not run to its end: {exit}{memory}")),
        };
        Ok(Err(Exception::new(fault, message)))
    }
}
