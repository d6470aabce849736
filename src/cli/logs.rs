//! `logs`: what a trial's agent says and runs.

use std::io::{BufWriter, ErrorKind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use serde::Deserialize;

use crate::agent::{self, transcript::LogFormat};
use crate::config::Experiment;
use crate::error::{Error, Result};
use crate::record::{JobDir, JobPlan};
use crate::report::watch::Transcript;

const POLL: Duration = Duration::from_millis(250);
const NAMES_IN_A_HINT: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The job's folder
    job: PathBuf,
    /// A trial's name, its task's name, or the start of either
    trial: String,
    /// Keep printing until the trial ends or the job's runner does
    #[arg(short, long)]
    follow: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let job = JobDir(args.job);
    let plan = job.required_plan()?;
    let name = find_trial(&plan, args.trial.trim_end_matches('/'))?;
    let dir = job.trial(name);
    let mut transcript = Transcript::new(dir.clone(), log_format(&plan, name)?);
    let mut out = BufWriter::new(std::io::stdout());
    loop {
        // Asked before reading, so that the last read misses nothing.
        let last = !args.follow || dir.result_path().exists() || !job.has_runner();
        match transcript.print_new(&mut out, last) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(ExitCode::SUCCESS),
            printed => printed?,
        }
        if last {
            break;
        }
        tokio::time::sleep(POLL).await;
    }
    if transcript.is_empty() {
        eprintln!("{name} has no output from its agent");
    }
    Ok(ExitCode::SUCCESS)
}

fn log_format(plan: &JobPlan, trial: &str) -> Result<LogFormat> {
    let experiment = Experiment::deserialize(&plan.experiment)?;
    let planned = plan.trials.iter().find(|planned| planned.name == trial);
    let arm = experiment.arms.iter().find(|arm| planned.is_some_and(|planned| planned.arm == arm.name));
    Ok(agent::of(arm.ok_or_else(|| Error::input(format!("the plan has no arm for {trial}")))?).log_format())
}

/// A whole name wins over the start of another.
fn find_trial<'a>(plan: &'a JobPlan, wanted: &str) -> Result<&'a str> {
    let names = |matches: &dyn Fn(&str) -> bool| {
        let trials = plan.trials.iter().filter(|trial| matches(&trial.name) || matches(&trial.task));
        Vec::from_iter(trials.map(|trial| trial.name.as_str()))
    };
    let mut found = names(&|name| name == wanted);
    if found.is_empty() {
        found = names(&|name| name.starts_with(wanted));
    }
    let (message, candidates) = match found[..] {
        [name] => return Ok(name),
        [] => (format!("the job {} has no trial {wanted:?}", plan.name), names(&|_| true)),
        _ => (format!("{wanted:?} matches {} trials", found.len()), found),
    };
    let more = if candidates.len() > NAMES_IN_A_HINT { ", …" } else { "" };
    let shown = candidates[..candidates.len().min(NAMES_IN_A_HINT)].join(", ");
    Err(Error::input(message).hint(format!("name one of {shown}{more}")))
}
