//! `resume`: goes on with a job that was parked, or whose runner died.

use std::path::PathBuf;
use std::process::ExitCode;

use super::messages::print_warnings;
use super::run_flags::RunFlags;
use super::{audit, runner};
use crate::config::Overrides;
use crate::error::Result;
use crate::job::Request;
use crate::record::JobDir;

#[derive(clap::Args)]
pub struct Args {
    /// The job's folder
    job: PathBuf,
    /// Where the tasks are now, if they have moved apart from the job
    #[arg(short, long, value_name = "DIR")]
    path: Vec<PathBuf>,
    #[command(flatten)]
    run: RunFlags,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let flags = Overrides { paths: args.path, ..args.run.overrides() };
    let request = Request::stored(JobDir(args.job), &flags)?;
    print_warnings(&request.host.warnings);
    request.review()?;
    if args.run.place.is_slurm()? {
        return args.run.submit(request).await;
    }
    if request.experiment.audit.is_some() {
        let conclude = |dir: &JobDir, _| audit::conclude(dir, None, &audit::FormFlags::default());
        return runner::run_and_then(request, args.run.quiet, conclude).await;
    }
    runner::run_to_end(request, args.run.quiet).await
}
