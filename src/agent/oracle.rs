//! The oracle agent: the task's own `solve.sh`, once.

use std::io::Write;

use super::{Clock, Workplace};
use crate::error::Error;
use crate::record::{Cause, End, Fault};
use crate::sandbox::{AGENT_LOGS, Blame, Halt, ORACLE_LOG};
use crate::warden::{Command, Exit, Leave, Owner, Reply};

pub async fn run(work: &Workplace<'_>, clock: Clock) -> Result<End, Halt> {
    let sandbox = work.sandbox;
    let upload = sandbox.upload_scripts(vec![work.step.solution_dir.clone()], "/solution", "solve.sh");
    work.files.read(upload).await.blame(Fault::Infrastructure)?;
    let command = Command {
        env: work.experiment.solution_env(work.arm, work.task, work.templates)?.into_iter().collect(),
        log: Some(format!("{AGENT_LOGS}/{ORACLE_LOG}")),
        owner: Owner::Agent,
        leave: Leave::Frozen,
        spare: work.always_spared(),
        receipt: Some(work.journal.step(|step| step.receipt("solution"))),
        ..sandbox.command(["bash", "-c", "/solution/solve.sh"], clock.left())
    };
    let folder = work.journal.dir.step(work.step.name.as_deref()).join("agent");
    fs_err::create_dir_all(&folder)?;
    let mut output = fs_err::File::create(folder.join(ORACLE_LOG))?;
    let mut session = sandbox.start(work.user(), Vec::new(), command).await?;
    session.feed(&[]).await;
    let ending = loop {
        match session.next().await.blame(Fault::Infrastructure)? {
            Reply::Stdout { bytes } => output.write_all(&bytes.0)?,
            Reply::Ended { ending } => break ending,
            _ => {}
        }
    };
    work.account(&ending);
    let exit_status = ending.exit.status();
    let cause = match &ending.exit {
        Exit::NotStarted { reason } => return Err(Halt::Fault(Fault::Infrastructure, Error::rejected(reason))),
        Exit::TimedOut => Cause::Timeout,
        _ if ending.oom_kills > 0 && exit_status != Some(0) => Cause::OutOfMemory,
        _ => Cause::Exited,
    };
    if let Some(status) = exit_status.filter(|&status| status != 0) {
        fs_err::write(folder.join("exit-code.txt"), status.to_string())?;
    }
    Ok(End { cause, detail: format!("solve.sh {}", ending.exit), exit_status })
}
