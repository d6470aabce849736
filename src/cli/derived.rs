//! The flags of the commands that start from a job's checkpoints.

use std::path::PathBuf;

use super::run_flags::RunFlags;
use crate::error::Result;
use crate::job::StoredJob;
use crate::record::{CheckpointRecord, JobDir};
use crate::syntax::{Field, Warnings};

/// One checkpoint.
#[derive(clap::Args)]
pub struct PointFlags {
    /// The job's folder
    pub job: PathBuf,
    /// TASK, TASK/ARM, TASK/ARM/ATTEMPT or the trial's name; the start of a task or a name will do
    pub trial: String,
    /// The checkpoint; `checkpoints` lists them
    #[arg(long, value_name = "POINT", default_value = CheckpointRecord::FINAL)]
    pub at: String,
}

/// The new job of a regrade or a fork.
#[derive(clap::Args)]
pub struct NewJobFlags {
    /// The new job's name [default: the old one's, with the date and time]
    #[arg(long, value_name = "NAME")]
    job_name: Option<String>,
    /// The new job's folder is DIR/NAME [default: beside the old one]
    #[arg(short = 'o', long, value_name = "DIR")]
    jobs_dir: Option<PathBuf>,
    #[command(flatten)]
    pub run: RunFlags,
}

impl NewJobFlags {
    pub fn folder(&self, parent: &StoredJob, command: &str) -> Result<JobDir> {
        self.run.place.is_slurm()?;
        let now = chrono::Local::now().format("%Y-%m-%d__%H-%M-%S");
        let name = self.job_name.clone().unwrap_or_else(|| format!("{:.40}__{command}__{now}", parent.plan.name));
        let name = Field::new("--job-name", &name.into(), &Warnings::default()).folder_name()?;
        parent.new_folder(self.jobs_dir.as_deref(), &name)
    }
}
