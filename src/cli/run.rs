//! `run`, `smoke` and `full`: a new job, or one whose name is given again.

use std::path::PathBuf;
use std::process::ExitCode;

use super::consent::agree_to_variables;
use super::flags::{self, JobFlags};
use super::messages::{print_answer, print_warnings};
use super::preflight::{prepare_and_check, require};
use super::print_config::print_config;
use super::runner;
use super::slurm::PlaceFlags;
use crate::config::Preset;
use crate::engine::Engine;
use crate::error::Result;
use crate::job::{Forecast, Request};
use crate::preflight::Preflight;
use crate::record::JobDir;
use crate::report;
use crate::task::Task;

#[derive(clap::Args)]
pub struct Args {
    /// Print the settings that the job would run with, as a job file, and start nothing
    #[arg(long)]
    print_config: bool,
    /// Print the trials, and the most time, disk and money that they can take, and start nothing
    #[arg(long, conflicts_with = "print_config")]
    dry_run: bool,
    /// Start first what took longest in this job; with --dry-run, also print what it makes likely
    #[arg(long, value_name = "JOB")]
    like: Option<PathBuf>,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    place: PlaceFlags,
}

#[derive(clap::Args)]
pub struct SmokeArgs {
    /// The name of the task's folder [default: one that the edition names, or the first]
    task: Option<String>,
    #[command(flatten)]
    args: Args,
}

pub async fn smoke(SmokeArgs { task, args }: SmokeArgs) -> Result<ExitCode> {
    run(args, Preset::Smoke(task)).await
}

pub async fn run(args: Args, preset: Preset) -> Result<ExitCode> {
    let loaded = flags::load(&args.job.overrides(), preset.clone())?;
    print_warnings(&loaded.warnings);
    if args.print_config {
        return print_config(&loaded).map(|()| ExitCode::SUCCESS);
    }
    let pilot = args.like.clone().map(|folder| report::Job::read(&JobDir(folder))).transpose()?;
    let likely_sec = pilot.as_ref().map(report::likely_sec).transpose()?.unwrap_or_default();
    let request_of = |loaded| Request { likely_sec, ..Request::new(loaded) }.narrowed_to(args.job.shard);
    if args.dry_run {
        let all_tasks = loaded.tasks.clone();
        return dry_run(request_of(loaded)?, &all_tasks, pilot.as_ref(), &args).await;
    }
    let quiet = loaded.quiet;
    let is_slurm = args.place.is_slurm()?;
    // It keeps a login over ssh open for the runner.
    let mut _engine = None;
    let request = if preset == Preset::Run {
        let request = request_of(loaded)?;
        let review = request.review()?;
        request.check_budgets()?;
        request.check_exposures()?;
        print_warnings(&review.warnings);
        agree_to_variables(&review, args.job.yes)?;
        request
    } else {
        let shape = loaded.check_shape();
        let preflight = Preflight::new(request_of(loaded)?, shape);
        // What is wrong with the tasks is for the checks to list, all of it at once.
        if let Ok(review) = preflight.request.review() {
            agree_to_variables(&review, args.job.yes)?;
        }
        // Each node prepares its own engine, and the machine that submits need not have one.
        if is_slurm {
            require(preflight.check_settings().await)?;
        } else {
            _engine = Some(prepare_and_check(&preflight).await?);
        }
        preflight.request
    };
    if is_slurm {
        return args.place.submit(request, args.job.select.host.env_file.as_deref()).await;
    }
    runner::run_to_end(request, quiet).await
}

async fn dry_run(
    mut request: Request,
    all_tasks: &[Task],
    pilot: Option<&report::Job>,
    args: &Args,
) -> Result<ExitCode> {
    request.check_budgets()?;
    request.check_exposures()?;
    print_warnings(request.review_tasks()?.warnings);
    // Under Slurm the engines that count are the nodes'.
    if !args.place.is_slurm()? {
        match Engine::connect().await {
            Ok(engine) => {
                request.schedule = request.schedule.on_machine(engine.info.cpus, engine.info.memory_bytes);
                if request.depends_on_engine() {
                    request.check_features_and_heredocs(&engine).await?;
                }
            }
            Err(error) if request.depends_on_engine() => {
                print_warnings([format!("heredocs, runtimes and CDI devices are not checked: {error}")]);
            }
            Err(_) => {}
        }
    }
    let text = report::forecast::text(&Forecast::new(&request, all_tasks), pilot)?;
    print_answer(&text).map(|()| ExitCode::SUCCESS)
}
