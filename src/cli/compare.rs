//! `compare`: jobs, or the arms of one job, paired by task.

use std::path::PathBuf;
use std::process::ExitCode;

use super::report::{Form, Output};
use crate::error::Result;
use crate::record::JobDir;
use crate::report::compare::{Comparison, output, pool_forks};
use crate::report::{Job, html};

#[derive(clap::Args)]
pub struct Args {
    /// The folders of several jobs, or of one job with several arms
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<PathBuf>,
    /// The arm that the others are set against [default: the first]
    #[arg(long, value_name = "ARM")]
    baseline: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let jobs = args.jobs.into_iter().map(|path| Job::read(&JobDir(path))).collect::<Result<Vec<_>>>()?;
    let jobs = pool_forks(jobs);
    let comparison = Comparison::new(&jobs, args.baseline.as_deref())?;
    super::messages::print_warnings(&comparison.warnings);
    args.output.write(&match args.output.form()? {
        Form::Text => output::text(&comparison),
        Form::Json => output::json(&comparison),
        Form::Csv => output::csv(&comparison)?,
        Form::Html => html::comparison(&comparison)?,
    })
}
