//! `--on slurm`, and the commands that Slurm's jobs run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::flags::HostFlags;
use super::messages::{as_argument, print_error, print_warnings, say};
use super::runner::{INTERRUPTED, on_interrupt, open, run_and_show, summarise};
use crate::error::{Error, Result};
use crate::job::slurm::{Commands, SbatchFlags, Submitted};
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

#[derive(clap::Args)]
pub struct RestArgs {
    #[arg(long, allow_hyphen_values = true)]
    sbatch: Vec<String>,
    #[command(flatten)]
    from: ElementArgs,
}

impl PlaceFlags {
    pub fn is_slurm(&self) -> Result<bool> {
        if self.on == Place::Local && !self.sbatch.is_empty() {
            return Err(Error::input("--sbatch is for jobs on Slurm").hint("add --on slurm"));
        }
        Ok(self.on == Place::Slurm)
    }

    pub async fn submit(&self, request: Request, env_file: Option<&Path>) -> Result<ExitCode> {
        let flags = SbatchFlags(&self.sbatch);
        print_warnings(flags.check()?);
        let dir = request.dir.clone();
        let at_once = request.schedule.concurrency;
        match slurm::submit(request, &commands(env_file, flags)?, flags).await? {
            Some(submitted) => {
                announce(&submitted, at_once);
                say(&format!("To watch them: lhtb-docker status {}", as_argument(&dir.0)));
            }
            None => summarise(&dir)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn commands(env_file: Option<&Path>, flags: SbatchFlags) -> Result<Commands> {
    let own = |name: &str| -> Result<Vec<OsString>> {
        let mut command = vec![std::env::current_exe()?.into(), name.into()];
        if let Some(path) = env_file {
            command.extend(["--env-file".into(), std::path::absolute(path)?.into()]);
        }
        Ok(command)
    };
    let mut rest = own("slurm-rest")?;
    rest.extend(flags.0.iter().map(|flag| format!("--sbatch={flag}").into()));
    Ok(Commands { element: own("slurm-element")?, rest })
}

fn announce(submitted: &Submitted, at_once: usize) {
    let Submitted { ids, cluster, trials, left_for_later, warning } = submitted;
    println!("{}", ids.join("\n"));
    print_warnings(warning);
    let (arrays, for_the_rest) = ids.split_at(ids.len() - usize::from(*left_for_later > 0));
    let array = format!("array{} {}", if arrays.len() > 1 { "s" } else { "" }, arrays.join(", then "));
    let place = cluster.as_ref().map(|cluster| format!(" on {cluster}")).unwrap_or_default();
    say(&format!("Slurm has {} as the {array}{place}, to run {at_once} at once (-n).", count(*trials, "trial")));
    for id in for_the_rest {
        say(&format!("The site allows no more jobs at a time, so job {id} then submits the other {left_for_later}."));
    }
}

pub async fn submit_rest(RestArgs { sbatch, from }: RestArgs) -> Result<ExitCode> {
    let dir = JobDir(from.job);
    let flags = SbatchFlags(&sbatch);
    let submission = async {
        let request = Request::stored(dir.clone(), &from.host.overrides())?;
        slurm::submit_rest(request, from.first, &commands(from.host.env_file.as_deref(), flags)?, flags).await
    };
    let submitted = submission.await.inspect_err(|error| note_parking(&dir, None, error))?;
    if let Some(submitted) = submitted {
        announce(&submitted, dir.required_plan()?.schedule.concurrency);
    }
    Ok(ExitCode::SUCCESS)
}

/// Nobody reads the output of Slurm's jobs unless `status` says that something is wrong.
fn note_parking(dir: &JobDir, trial: Option<String>, error: &Error) {
    Event::now(trial, EventKind::JobParked { reason: error.to_string() }).append_to(&dir.events_path());
}

pub async fn run_element(ElementArgs { job, first, host }: ElementArgs) -> Result<ExitCode> {
    let index: Option<usize> = std::env::var("SLURM_ARRAY_TASK_ID").ok().and_then(|id| id.parse().ok());
    let index = index.ok_or_else(|| Error::input("only Slurm runs this command").hint("use `run --on slurm`"))?;
    let index = first + index;
    let dir = JobDir(job);
    let plan = dir.required_plan()?;
    let interrupt = on_interrupt()?;
    let opened = async {
        let request = Request::stored_trial(dir.clone(), &host.overrides(), index)?;
        slurm::require_gpus(&request, index, &plan)?;
        open(request, &interrupt).await
    };
    let trial = plan.trials.get(index).map(|planned| planned.name.clone());
    let opened = opened.await.inspect_err(|error| note_parking(&dir, trial, error));
    let Some(job) = opened? else { return Ok(INTERRUPTED.into()) };
    match run_and_show(job, &interrupt, false).await {
        Ok(failed) => Ok(u8::from(failed > 0).into()),
        Err(Halt::Interrupted) => Ok(INTERRUPTED.into()),
        Err(Halt::ParkJob(reason)) => {
            if let Err(error) = slurm::cancel_waiting(&plan).await {
                print_error(&error);
            }
            Err(reason)
        }
        Err(halt) => Err(halt.into_error()),
    }
}
