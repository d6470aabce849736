//! `show`: why one trial has its reward, or a task's trials side by side.

use std::path::PathBuf;
use std::process::ExitCode;

use super::messages::{as_argument, print_answer};
use crate::error::Result;
use crate::report::show::Explanation;
use crate::report::side_by_side::SideBySide;
use crate::report::{Reading, quoted};

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a job, written by this program or by Harbor
    job: PathBuf,
    /// TASK, TASK/ARM, TASK/ARM/ATTEMPT or the trial's name; the start of a task or a name will do
    trial: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let job = as_argument(&args.job);
    let reading = Reading::open(args.job)?;
    let naming = reading.naming();
    let found = naming.all(&args.trial)?;
    if found.iter().any(|trial| trial.task != found[0].task) {
        return Err(naming.ambiguity(&args.trial, &found));
    }
    let trials = Vec::from_iter(found.iter().map(|trial| Explanation::read(&reading, trial, &job)));
    let answer = if let [only] = &trials[..] {
        if args.json { only.json() } else { only.text() }
    } else {
        let name = naming.short_name(found[0]);
        let next = format!("lhtb-docker show {job} {}", quoted(&name));
        let all = SideBySide { trials, next };
        if args.json { all.json() } else { all.text() }
    };
    print_answer(&answer).map(|()| ExitCode::SUCCESS)
}
