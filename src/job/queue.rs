//! Asks Slurm about a job's array.

use std::fmt;

use tokio::process::Command;

use crate::error::{Error, Result};
use crate::record::JobPlan;

/// Slurm's jobs for one of ours. A plan holds them as `sbatch --parsable` prints them: `ID` or `ID;CLUSTER`.
#[derive(Default)]
pub(super) struct Queued {
    pub ids: Vec<String>,
    /// `None` is the local one.
    pub cluster: Option<String>,
}

impl Queued {
    pub fn of(plan: &JobPlan) -> Self {
        let mut queued = Self::default();
        plan.slurm_array.iter().flat_map(|jobs| jobs.split(' ')).for_each(|job| queued.add(job));
        queued
    }

    pub fn add(&mut self, printed: &str) {
        let mut parts = printed.split(';').map(str::to_owned);
        self.ids.extend(parts.next());
        self.cluster = parts.next().or(self.cluster.take());
    }

    pub async fn cancel(&mut self) -> Result<()> {
        if !self.ids.is_empty() {
            run(command("scancel", self.cluster.as_deref()).args(&self.ids)).await?;
            self.ids.clear();
        }
        Ok(())
    }

    /// As the user would type it.
    pub fn cancel_command(&self) -> String {
        let cluster = self.cluster.as_ref().map(|cluster| format!("--clusters={cluster} ")).unwrap_or_default();
        format!("scancel {cluster}{}", self.ids.join(" "))
    }
}

impl fmt::Display for Queued {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cluster = self.cluster.as_ref().map(|cluster| format!(";{cluster}")).unwrap_or_default();
        f.write_str(&Vec::from_iter(self.ids.iter().map(|id| format!("{id}{cluster}"))).join(" "))
    }
}

/// Whether an element waits or runs. No, where Slurm cannot be asked: the locks still keep runners apart.
pub async fn has_in_queue(plan: &JobPlan) -> bool {
    if plan.slurm_array.is_none() {
        return false;
    }
    let mut squeue = command("squeue", Queued::of(plan).cluster.as_deref());
    let listing = run(squeue.args(["--noheader", "--format=%i", &format!("--name={}", name(plan))])).await;
    // A cluster's name is printed even without the header.
    listing.unwrap_or_default().lines().any(|line| line.starts_with(|c: char| c.is_ascii_digit()))
}

/// One of Slurm's commands, for that cluster or the local one.
pub(super) fn command(program: &str, cluster: Option<&str>) -> Command {
    let mut command = Command::new(program);
    command.args(cluster.map(|cluster| format!("--clusters={cluster}")));
    command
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
