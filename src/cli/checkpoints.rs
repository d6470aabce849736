//! `checkpoints`: which ones a job's trials have.

use std::path::PathBuf;
use std::process::ExitCode;

use super::messages::print_answer;
use crate::error::Result;
use crate::job::StoredJob;
use crate::report::checkpoints::Listing;

#[derive(clap::Args)]
pub struct Args {
    /// The job's folder
    job: PathBuf,
    /// TASK, TASK/ARM, TASK/ARM/ATTEMPT or the trial's name; the start of a task or a name will do [default: every trial]
    trial: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let job = StoredJob::open(args.job)?;
    let trials = match &args.trial {
        Some(wanted) => std::slice::from_ref(job.plan.find_trial(wanted)?),
        None => &job.plan.trials,
    };
    let listing = Listing::read(&job, trials)?;
    print_answer(&if args.json { listing.json() } else { listing.text() }).map(|()| ExitCode::SUCCESS)
}
