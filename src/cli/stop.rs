//! `stop`: ends one agent's time, and has its work graded.

use std::path::PathBuf;
use std::process::ExitCode;

use super::messages::{as_argument, say};
use crate::error::{Error, Result};
use crate::job::StoredJob;
use crate::record::TrialStatus;
use crate::report::printable;

#[derive(clap::Args)]
pub struct Args {
    /// The job's folder
    job: PathBuf,
    /// TASK, TASK/ARM, TASK/ARM/ATTEMPT or the trial's name; the start of a task or a name will do
    trial: String,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let job = StoredJob::open(args.job)?;
    let trial = job.plan.find_trial(&args.trial)?;
    let name = printable(&trial.name);
    let dir = job.dir.trial(&trial.name);
    let status = dir.view(job.dir.has_runner())?.status;
    if status.is_finished() || job.plan.is_regrade() {
        return Err(Error::input(format!("the agent of {name} has ended already")).hint("`lhtb-docker show` says how"));
    }
    if status == TrialStatus::Pending {
        return Err(Error::input(format!("the trial {name} has not started"))
            .hint("`lhtb-docker status` shows those that run; to leave its task out, park the job and amend it"));
    }
    fs_err::write(dir.stop_path(), "")?;
    if status == TrialStatus::Running {
        say(&format!("The time of {name} ends now, and its work is graded."));
    } else {
        say(&format!("The time of {name} is over. To grade its work: lhtb-docker resume {}", as_argument(&job.dir.0)));
    }
    Ok(ExitCode::SUCCESS)
}
