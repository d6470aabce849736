//! `run`, `smoke` and `full`: a new job, or one whose name is given again.

use std::io::IsTerminal;
use std::process::ExitCode;

use super::flags::JobFlags;
use super::preflight::{prepare_and_check, require};
use super::print_config::print_config;
use super::slurm::PlaceFlags;
use super::{conduct, print_warnings};
use crate::config::{self, Entry};
use crate::error::{Error, Result};
use crate::job::{Request, Review};
use crate::preflight::Preflight;

#[derive(clap::Args)]
pub struct Args {
    /// Print the settings that the job would run with, as a job file, and start nothing
    #[arg(long)]
    print_config: bool,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    place: PlaceFlags,
}

#[derive(clap::Args)]
pub struct SmokeArgs {
    /// The name of the task's folder [default: tabular-data-feature-covshift]
    task: Option<String>,
    #[command(flatten)]
    args: Args,
}

pub async fn smoke(SmokeArgs { task, args }: SmokeArgs) -> Result<ExitCode> {
    run(args, Entry::Smoke(task)).await
}

pub async fn run(args: Args, entry: Entry) -> Result<ExitCode> {
    let loaded = config::load(&args.job.overrides(), entry.clone())?;
    print_warnings(&loaded.warnings);
    if args.print_config {
        return print_config(&loaded).map(|()| ExitCode::SUCCESS);
    }
    let (quiet, is_slurm) = (loaded.quiet, args.place.is_slurm()?);
    let request = if entry == Entry::Run {
        let request = Request::new(loaded).narrowed_to(args.job.shard)?;
        let review = request.review()?;
        request.check_budgets()?;
        print_warnings(&Vec::from_iter(review.warnings.iter().cloned()));
        agree_to_variables(&review, args.job.yes)?;
        request
    } else {
        let preflight = Preflight::new(loaded, args.job.shard)?;
        // What is wrong with the tasks is for the checks to list, all of it at once.
        preflight.request.review().map_or(Ok(()), |review| agree_to_variables(&review, args.job.yes))?;
        // Each node prepares its own engine, and the machine that submits need not have one.
        if is_slurm { require(preflight.check_settings().await) } else { prepare_and_check(&preflight).await }?;
        preflight.request
    };
    if is_slurm {
        return args.place.submit(request, args.job.select.host.env_file.as_deref()).await;
    }
    conduct::conduct(request, quiet).await
}

pub fn agree_to_variables(Review { variables, .. }: &Review, has_agreed: bool) -> Result<()> {
    if has_agreed || variables.is_empty() {
        return Ok(());
    }
    eprintln!("Tasks ask for these variables of yours, and their agents could read them:");
    for (name, tasks) in variables {
        eprintln!("  {name}: {}", Vec::from_iter(tasks.iter().map(String::as_str)).join(", "));
    }
    let mut answer = String::new();
    if std::io::stdin().is_terminal() {
        eprint!("Hand them over? [y/N] ");
        std::io::stdin().read_line(&mut answer)?;
    }
    if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        return Ok(());
    }
    Err(Error::input("the tasks' variables were not agreed to")
        .hint("pass -y to agree, or leave those tasks out with -x"))
}
