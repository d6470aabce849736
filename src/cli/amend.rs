//! `amend`: changes a job's plan, for `resume` to carry out.

use std::path::PathBuf;
use std::process::ExitCode;

use super::consent::{agrees, list_variables};
use super::flags::HostFlags;
use super::messages::{print_answer, print_warnings, say};
use super::runner::as_argument;
use crate::config::{Override, Overrides};
use crate::error::{Error, Result};
use crate::job::{Amending, Wishes};
use crate::report::amendments::preview;

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Args {
    /// The job's folder
    job: PathBuf,
    /// Run trials again: `errors`, those with an exception of this class, or one trial
    #[arg(long, value_name = "WHICH", group = "change")]
    rerun: Vec<String>,
    /// Take the task's present files; its trials are regraded if only its tests changed, and else run again
    #[arg(long, value_name = "TASK", group = "change")]
    replace: Vec<String>,
    /// Take the task out of the plan; its trials' folders stay
    #[arg(long, value_name = "TASK", group = "change")]
    drop: Vec<String>,
    /// The trials that each task and arm is to have in all
    #[arg(short = 'k', long, value_name = "N", group = "change")]
    n_attempts: Option<String>,
    /// Add the tasks here that the job lacks; with --replace, also where that task is now
    #[arg(short, long, value_name = "DIR", group = "change")]
    path: Vec<PathBuf>,
    /// Add the arms, tasks and attempts of this job file that the job lacks
    #[arg(short, long, value_name = "FILE", group = "change")]
    config: Vec<PathBuf>,
    /// Ask nothing
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    host: HostFlags,
}

pub async fn run(Args { job, rerun, replace, drop, n_attempts, path, config, yes, host }: Args) -> Result<ExitCode> {
    let attempts = Vec::from_iter(n_attempts.map(|count| Override::new("--n-attempts", "n_attempts", count)));
    let flags = Overrides { paths: path, job_files: config, job: attempts, ..host.overrides() };
    let amending = Amending::draft(job.clone(), &Wishes { rerun, replace, drop, flags }).await?;
    let review = amending.review()?;
    print_warnings(&Vec::from_iter(review.warnings.iter().cloned()));
    if amending.changes().is_empty() {
        say("nothing to amend: the job has all that already");
        return Ok(ExitCode::SUCCESS);
    }
    print_answer(&preview(amending.plan(), amending.changes()))?;
    if !yes {
        list_variables(&review);
        if !agrees("Reports will list this amendment. Make it?")? {
            return Err(
                Error::input("the amendment was not agreed to, and the job is as it was").hint("pass -y to agree")
            );
        }
    }
    amending.apply()?;
    say(&format!("The job is amended. To run what is missing: lhtb-docker resume {}", as_argument(&job)));
    Ok(ExitCode::SUCCESS)
}
