//! `show`: why one trial has its reward.

use std::path::PathBuf;
use std::process::ExitCode;

use super::messages::print_answer;
use super::runner::as_argument;
use crate::error::Result;
use crate::job::StoredJob;
use crate::report::show::Explanation;

#[derive(clap::Args)]
pub struct Args {
    /// The job's folder
    job: PathBuf,
    /// A trial's name, its task's name, or the start of either
    trial: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let job = StoredJob::open(args.job)?;
    let explanation = Explanation::read(&job, job.plan.find_trial(&args.trial)?, &as_argument(&job.dir.0));
    print_answer(&if args.json { explanation.json() } else { explanation.text() }).map(|()| ExitCode::SUCCESS)
}
