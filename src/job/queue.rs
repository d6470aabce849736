//! Asks Slurm about a job's array.

use tokio::process::Command;

use crate::error::{Error, Result};
use crate::record::JobPlan;

/// Whether an element waits or runs. No, where Slurm cannot be asked: the locks still keep runners apart.
pub async fn has_in_queue(plan: &JobPlan) -> bool {
    let name = format!("--name={}", name(plan));
    plan.slurm_array.is_some()
        && run(Command::new("squeue").args(["--noheader", "--format=%i", &name])).await.is_ok_and(|it| !it.is_empty())
}

/// Unlike an array's ID, it is never given to another job.
pub(super) fn name(plan: &JobPlan) -> String {
    format!("lhtb-{:.8}", plan.id.to_string())
}

pub(super) async fn run(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.stdin(std::process::Stdio::null()).output().await.map_err(|error| {
        Error::from(error).context(format!("cannot run {program}")).hint("run this on a machine that submits to Slurm")
    })?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(Error::failed(said.trim()).context(format!("{program} failed")));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
