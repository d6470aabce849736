//! `regrade`: the present tests on a job's saved work.

use std::path::PathBuf;
use std::process::ExitCode;

use super::consent::agree_to_variables;
use super::derived::NewJobFlags;
use super::messages::print_warnings;
use crate::config::Overrides;
use crate::error::Result;
use crate::job::{Regrade, StoredJob};
use crate::record::CheckpointRecord;

#[derive(clap::Args)]
pub struct Args {
    /// The job's folder; it is only read
    job: PathBuf,
    /// Regrade only these tasks, with their files from here [default: every task, from where it was]
    #[arg(short, long, value_name = "DIR")]
    path: Vec<PathBuf>,
    /// Regrade only this trial: TASK, TASK/ARM, TASK/ARM/ATTEMPT or its name
    #[arg(long, value_name = "TRIAL")]
    trial: Option<String>,
    /// The checkpoint to grade, or `all` for the reward over time
    #[arg(long, value_name = "POINT", default_value = CheckpointRecord::FINAL)]
    at: String,
    /// Grade the same work so many times, each as a trial of its own
    #[arg(short = 'k', long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    n_attempts: u32,
    /// Give changed tasks the host variables that they ask for, without a question
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    new: NewJobFlags,
}

pub async fn run(Args { job, path, trial, at, n_attempts, yes, new }: Args) -> Result<ExitCode> {
    let parent = StoredJob::open(job)?;
    let flags = Overrides { paths: path, ..new.run.overrides() };
    let trials = match trial {
        Some(wanted) => std::slice::from_ref(parent.plan.find_trial(&wanted)?),
        None => &parent.plan.trials[..],
    };
    let mut regrade = Regrade::plan(&parent, trials, &at, new.folder(&parent, "regrade")?, &flags)?;
    let review = regrade.review()?;
    print_warnings(&review.warnings);
    agree_to_variables(&review, yes)?;
    regrade.repeat(n_attempts);
    new.run.start(regrade.write()?).await
}
