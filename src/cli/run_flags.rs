//! The flags that say how a job whose folder exists is to run.

use std::process::ExitCode;

use super::flags::HostFlags;
use super::messages::print_warnings;
use super::runner;
use super::setting_flags::{OfSchedule, SettingFlags};
use super::slurm::PlaceFlags;
use crate::config::Overrides;
use crate::error::Result;
use crate::job::Request;

#[derive(clap::Args)]
pub struct RunFlags {
    /// Show no progress
    #[arg(short, long)]
    pub quiet: bool,
    #[command(flatten)]
    schedule: SettingFlags<OfSchedule>,
    #[command(flatten)]
    host: HostFlags,
    #[command(flatten)]
    pub place: PlaceFlags,
}

impl RunFlags {
    pub fn overrides(&self) -> Overrides {
        Overrides { job: self.schedule.given.clone(), ..self.host.overrides() }
    }

    pub async fn start(&self, request: Request) -> Result<ExitCode> {
        print_warnings(&request.host.warnings);
        if self.place.is_slurm()? {
            return self.submit(request).await;
        }
        runner::run_to_end(request, self.quiet).await
    }

    pub async fn submit(&self, request: Request) -> Result<ExitCode> {
        self.place.submit(request, self.host.env_file.as_deref()).await
    }
}
