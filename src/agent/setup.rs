//! Makes a container ready for Codex, and proves that it is before any model is called.

use std::time::Duration;

use super::codex::{BIN_DIR, CODEX, HOME};
use super::driver::{Driver, write};
use super::loopx::{CONTROL, LOOPX, RUNTIME_ROOT, TASK_DOCUMENT};
use crate::error::{Context, Error, Result};
use crate::record::Fault;
use crate::sandbox::Halt;
use crate::warden::Op;

const COMMAND_LIMIT: Duration = Duration::from_secs(120);

impl Driver<'_> {
    pub(super) async fn set_up(&self) -> Result<(), Halt> {
        let ready = async {
            let folders =
                [CONTROL, RUNTIME_ROOT, HOME].map(|path| Op::Directory { path: path.to_owned(), mode: 0o777 });
            self.work.sandbox.housekeep(folders.into()).await?;
            self.try_programs().await?;
            if let Some(skills) = &self.work.task.environment.skills_dir {
                self.require(&["cp", "-R", "--", &format!("{skills}/."), &format!("{HOME}/skills")]).await?;
            }
            if self.options.execution_mode.uses_loopx() {
                self.install_skills().await?;
                let task = self.work.files.read(async { self.work.experiment.instruction(self.work.step) }).await?;
                self.bootstrap_goal(vec![write(TASK_DOCUMENT, task)]).await?;
            }
            Ok(())
        };
        ready.await.map_err(|error: Error| Halt::blame(Fault::AgentSetup, error))
    }

    /// As the agent's user. Python and LoopX are proved by the commands that follow, in the modes that use them.
    async fn try_programs(&self) -> Result<()> {
        let node = format!("{BIN_DIR}/node");
        let programs = [CODEX].into_iter().chain(self.options.execution_mode.uses_loopx().then_some(&*node));
        let runs = programs.map(|program| async move { self.require(&[program, "--version"]).await });
        let outcome = futures::future::try_join_all(runs).await.map(drop);
        outcome.map_err(|error| error.hint("the staged programs need an x86-64 image with glibc 2.28 or later"))
    }

    async fn require(&self, argv: &[&str]) -> Result<()> {
        let run = self.shell.run(Vec::new(), argv.iter().map(|&word| word.to_owned()).collect(), COMMAND_LIMIT).await;
        run.and_then(|run| if run.succeeded() { Ok(()) } else { Err(run.failure()) })
            .context(|| format!("`{}` does not run as the agent's user", argv.join(" ")))
    }

    async fn install_skills(&self) -> Result<()> {
        let install = format!("workflow-skills --install --skills-dir {HOME}/skills --cli-bin {LOOPX}");
        let installed = self.loopx(&install, &[]).await?;
        if installed["after"]["ready"] == true { Ok(()) } else { Err(Error::rejected("LoopX's skills are not ready")) }
    }
}
