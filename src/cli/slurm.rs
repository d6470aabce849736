//! `--on slurm`, and the command that each element of the array runs.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::flags::HostFlags;
use super::messages::say;
use super::runner::{INTERRUPTED, as_argument, on_interrupt, open, run_and_show, summarise};
use crate::error::{Error, Result};
use crate::job::{Request, slurm};
use crate::record::{Event, EventKind, JobDir};
use crate::report::count;
use crate::sandbox::Halt;

#[derive(clap::Args)]
#[command(next_help_heading = "Where")]
pub struct PlaceFlags {
    /// Where the trials run; slurm submits a job array and returns
    #[arg(long, value_name = "PLACE", default_value = "local")]
    on: Place,
    /// A flag for sbatch, as in --sbatch=--partition=long
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    sbatch: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Place {
    Local,
    Slurm,
}

#[derive(clap::Args)]
pub struct ElementArgs {
    /// The job's folder
    job: PathBuf,
    /// The place in the job's plan of the array's element 0
    #[arg(long, default_value_t = 0)]
    first: usize,
    #[command(flatten)]
    host: HostFlags,
}

impl PlaceFlags {
    pub fn is_slurm(&self) -> Result<bool> {
        if self.on == Place::Local && !self.sbatch.is_empty() {
            return Err(Error::input("--sbatch is for jobs on Slurm").hint("add --on slurm"));
        }
        Ok(self.on == Place::Slurm)
    }

    pub async fn submit(&self, request: Request, env_file: Option<&Path>) -> Result<ExitCode> {
        let mut command = vec![std::env::current_exe()?.into(), "slurm-element".into()];
        if let Some(path) = env_file {
            command.extend(["--env-file".into(), std::path::absolute(path)?.into()]);
        }
        let dir = request.dir.clone();
        let at_once = request.schedule.concurrency;
        match slurm::submit(request, &command, &self.sbatch).await? {
            Some(slurm::Submitted { arrays, trials }) => {
                println!("{}", arrays.join("\n"));
                let array = format!("array{} {}", if arrays.len() > 1 { "s" } else { "" }, arrays.join(", then "));
                say(&format!("Slurm has {} as the {array}, to run {at_once} at once (-n).", count(trials, "trial")));
                say(&format!("To watch them: lhtb-docker status {}", as_argument(&dir.0)));
            }
            None => summarise(&dir)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub async fn run_element(ElementArgs { job, first, host }: ElementArgs) -> Result<ExitCode> {
    let index: Option<usize> = std::env::var("SLURM_ARRAY_TASK_ID").ok().and_then(|id| id.parse().ok());
    let index =
        first + index.ok_or_else(|| Error::input("only Slurm runs this command").hint("use `run --on slurm`"))?;
    let dir = JobDir(job);
    let plan = dir.required_plan()?;
    let interrupt = on_interrupt()?;
    let opened = async {
        let request = Request::stored_trial(dir.clone(), &host.overrides(), index)?;
        slurm::require_gpus(&request, index, &plan)?;
        open(request, &interrupt).await
    };
    // Nobody reads this element's output unless `status` says that something is wrong.
    let opened = opened.await.inspect_err(|error| {
        let trial = plan.trials.get(index).map(|planned| planned.name.clone());
        Event::now(trial, EventKind::JobParked { reason: error.to_string() }).append_to(&dir.events_path());
    });
    let Some(job) = opened? else { return Ok(INTERRUPTED.into()) };
    match run_and_show(job, &interrupt, false).await {
        Ok(failed) => Ok(u8::from(failed > 0).into()),
        Err(Halt::Interrupted) => Ok(INTERRUPTED.into()),
        Err(Halt::ParkJob(reason)) => {
            slurm::cancel_waiting(&plan).await.unwrap_or_else(|error| super::messages::print_error(&error));
            Err(reason)
        }
        Err(halt) => Err(halt.into_error()),
    }
}
