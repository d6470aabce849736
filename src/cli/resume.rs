//! `resume`: goes on with a job that was parked, or whose runner died.

use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::HostFlags;
use super::messages::print_warnings;
use super::setting_flags::{OfSchedule, SettingFlags};
use super::slurm::PlaceFlags;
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
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    schedule: SettingFlags<OfSchedule>,
    #[command(flatten)]
    host: HostFlags,
    #[command(flatten)]
    place: PlaceFlags,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let flags = Overrides { paths: args.path, job: args.schedule.given, ..args.host.overrides() };
    let request = Request::stored(JobDir(args.job), &flags)?;
    print_warnings(&request.host.warnings);
    request.review()?;
    if args.place.is_slurm()? {
        return args.place.submit(request, args.host.env_file.as_deref()).await;
    }
    if request.experiment.audit.is_some() {
        let conclude = |dir: &JobDir, _| audit::conclude(dir, None, &audit::FormFlags::default());
        return runner::run_and_then(request, args.quiet, conclude).await;
    }
    runner::run_to_end(request, args.quiet).await
}
