//! `calls`: what a trial's agent asked its model.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use super::messages::{print_answer, print_bytes, say};
use crate::error::{Error, Result};
use crate::job::StoredJob;
use crate::report::calls::CallList;
use crate::report::{printable, printable_lines};

#[derive(clap::Args)]
pub struct Args {
    /// The job's folder
    job: PathBuf,
    /// TASK, TASK/ARM, TASK/ARM/ATTEMPT or the trial's name; the start of a task or a name will do
    trial: String,
    /// Print the body of this call's request, byte for byte
    #[arg(long, value_name = "CALL", group = "form")]
    request: Option<u64>,
    /// The same for its answer
    #[arg(long, value_name = "CALL", group = "form")]
    answer: Option<u64>,
    /// List the calls as JSON
    #[arg(long, group = "form")]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let job = StoredJob::open(args.job)?;
    let trial = job.plan.find_trial(&args.trial)?;
    let dir = job.dir.trial(&trial.name);
    if let Some(number) = args.request.or(args.answer) {
        let call = dir.calls().find(|call| call.number == number).ok_or_else(|| {
            Error::input(format!("the trial {} has no call {number}", trial.name))
                .hint("`lhtb-docker calls JOB TRIAL` lists them")
        })?;
        let bytes = if args.request.is_some() { &*call.request } else { &call.answer };
        if std::io::stdout().is_terminal() {
            print_answer(&printable_lines(&String::from_utf8_lossy(bytes)))?;
        } else {
            print_bytes(bytes)?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let calls = CallList::read(&dir, &job.record(trial)?, &job.plan.pricing(trial));
    if args.json {
        print_answer(&calls.json(&trial.name))?;
    } else if calls.is_empty() {
        say(&printable(&format!("{} has no recorded call", trial.name)));
    } else {
        print_answer(&calls.text())?;
    }
    Ok(ExitCode::SUCCESS)
}
