//! `run`, `smoke` and `full`: a new job, or one whose name is given again.

use std::path::PathBuf;
use std::process::ExitCode;

use super::consent::agree_to_variables;
use super::flags::JobFlags;
use super::messages::{print_answer, print_warnings};
use super::preflight::{prepare_and_check, require};
use super::print_config::print_config;
use super::runner;
use super::slurm::PlaceFlags;
use crate::config::{self, Loaded, Preset};
use crate::engine::Engine;
use crate::error::Result;
use crate::job::{Forecast, Request};
use crate::preflight::Preflight;
use crate::record::JobDir;
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    /// Print the settings that the job would run with, as a job file, and start nothing
    #[arg(long)]
    print_config: bool,
    /// Print the trials, and the most time, disk and money that they can take, and start nothing
    #[arg(long, conflicts_with = "print_config")]
    dry_run: bool,
    /// With --dry-run: also what this pilot job makes likely, and the difference that could be detected
    #[arg(long, value_name = "JOB", requires = "dry_run")]
    like: Option<PathBuf>,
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
    run(args, Preset::Smoke(task)).await
}

pub async fn run(args: Args, preset: Preset) -> Result<ExitCode> {
    let loaded = config::load(&args.job.overrides(), preset.clone())?;
    print_warnings(&loaded.warnings);
    if args.print_config {
        return print_config(&loaded).map(|()| ExitCode::SUCCESS);
    }
    if args.dry_run {
        return dry_run(loaded, &args).await;
    }
    let quiet = loaded.quiet;
    let is_slurm = args.place.is_slurm()?;
    let request = if preset == Preset::Run {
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
    runner::run_to_end(request, quiet).await
}

async fn dry_run(loaded: Loaded, args: &Args) -> Result<ExitCode> {
    let pilot = args.like.clone().map(|folder| report::Job::read(&JobDir(folder))).transpose()?;
    let all_tasks = loaded.tasks.clone();
    let request = Request::new(loaded).narrowed_to(args.job.shard)?;
    request.check_budgets()?;
    print_warnings(&Vec::from_iter(request.review_tasks()?.warnings));
    // Under Slurm the engines that count are the nodes'.
    if !args.place.is_slurm()? && request.depends_on_engine() {
        match Engine::connect().await {
            Ok(engine) => request.check_features_and_heredocs(&engine).await?,
            Err(error) => print_warnings(&[format!("heredocs, runtimes and CDI devices are not checked: {error}")]),
        }
    }
    let text = report::forecast::text(&Forecast::new(&request, &all_tasks), pilot.as_ref())?;
    print_answer(&text).map(|()| ExitCode::SUCCESS)
}
