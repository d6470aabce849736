//! `amend`: changes a job's plan, for `resume` to carry out, or rules on its rewards.

use std::path::PathBuf;
use std::process::ExitCode;

use super::consent::{agrees, list_variables};
use super::flags::HostFlags;
use super::messages::{as_argument, print_answer, print_warnings, say};
use crate::config::{Override, Overrides};
use crate::error::{Error, Result};
use crate::job::{Amending, Overruling, RulingRequest, Wishes};
use crate::record::{Change, Decision};
use crate::report::amendments::preview;

/// A ruling is an amendment of its own, so that its reason is not read as that of another change.
const OTHER_CHANGES: [&str; 8] = ["rerun", "replace", "drop", "variable", "rebuild", "n_attempts", "path", "config"];
const NOTHING_TO_AMEND: &str = "nothing to amend: the job has all that already";

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
#[command(group = clap::ArgGroup::new("ruling").multiple(true).requires("why").conflicts_with_all(OTHER_CHANGES))]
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
    /// Let the job take a new value of a variable that its tasks read, such as a key that has expired
    #[arg(long, value_name = "NAME", group = "change")]
    variable: Vec<String>,
    /// Let the job take new builds of images that it has built and that are gone
    #[arg(long, group = "change")]
    rebuild: bool,
    /// The trials that each task and arm is to have in all
    #[arg(short = 'k', long, value_name = "N", group = "change")]
    n_attempts: Option<String>,
    /// Add the tasks here that the job lacks; also where its own are now
    #[arg(short, long, value_name = "DIR", group = "change")]
    path: Vec<PathBuf>,
    /// Add the arms, tasks and attempts of this job file that the job lacks, and take its prices
    #[arg(short, long, value_name = "FILE", group = "change")]
    config: Vec<PathBuf>,
    /// Let what the grader wrote count in this trial, though it is void or doubted
    #[arg(long, value_name = "TRIAL", groups = ["change", "ruling"])]
    accept: Vec<String>,
    /// Void this trial's reward, which then counts as 0
    #[arg(long, value_name = "TRIAL", groups = ["change", "ruling"])]
    void: Vec<String>,
    /// Your reason for --accept or --void; reports show it
    #[arg(long, value_name = "TEXT", requires = "ruling", conflicts_with_all = OTHER_CHANGES)]
    why: Option<String>,
    /// Ask nothing
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    host: HostFlags,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    match &args.why {
        Some(why) => rule(&args, why).await?,
        None => change_plan(args).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn change_plan(args: Args) -> Result<()> {
    let Args { job, rerun, replace, drop, variable, rebuild, n_attempts, path, config, yes, host, .. } = args;
    let attempts = Vec::from_iter(n_attempts.map(|count| Override::new("--n-attempts", "n_attempts", count)));
    let flags = Overrides { paths: path, job_files: config, job: attempts, ..host.overrides() };
    let wishes = Wishes { rerun, replace, drop, variables: variable, rebuild, flags };
    let amending = Amending::draft(job.clone(), &wishes, &say).await?;
    let review = amending.review()?;
    print_warnings(&review.warnings);
    if amending.changes().is_empty() {
        say(NOTHING_TO_AMEND);
        return Ok(());
    }
    print_answer(&preview(amending.plan(), amending.changes()))?;
    if !yes {
        list_variables(&review);
        ask()?;
    }
    let sets_only_prices = amending.changes().iter().all(Change::sets_a_price);
    amending.apply()?;
    let next = if sets_only_prices {
        "For its costs: lhtb-docker report"
    } else {
        "To run what is missing: lhtb-docker resume"
    };
    say(&format!("The job is amended. {next} {}", as_argument(&job)));
    Ok(())
}

async fn rule(args: &Args, why: &str) -> Result<()> {
    let mut requests = Vec::new();
    for (trials, decision) in [(&args.accept, Decision::Accepted), (&args.void, Decision::Voided)] {
        requests.extend(trials.iter().map(|trial| RulingRequest { trial: trial.clone(), decision }));
    }
    let overruling = Overruling::draft(args.job.clone(), &requests, why).await?;
    print_warnings(&overruling.warnings);
    if overruling.changes().is_empty() {
        say(NOTHING_TO_AMEND);
        return Ok(());
    }
    print_answer(&preview(overruling.plan(), overruling.changes()))?;
    if !args.yes {
        ask()?;
    }
    overruling.apply()?;
    say(&format!("The job is amended. For its scores: lhtb-docker report {}", as_argument(&args.job)));
    Ok(())
}

fn ask() -> Result<()> {
    if agrees("Reports will list this amendment. Make it?")? {
        return Ok(());
    }
    Err(Error::input("the amendment was not agreed to, and the job is as it was").hint("pass -y to agree"))
}
