//! `compare`: jobs, or the arms of one job, paired by task.

use std::path::PathBuf;
use std::process::ExitCode;

use super::messages::print_warnings;
use super::output::{Form, Output, announce};
use crate::error::Result;
use crate::report::compare::{Comparison, output, pool_equal_arms, pool_forks};
use crate::report::paper::Paper;
use crate::report::{Breakdown, figures, html};

#[derive(clap::Args)]
pub struct Args {
    /// The folders of several jobs, or of one job with several arms
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<PathBuf>,
    /// The arm that the others are set against [default: the first]
    #[arg(long, value_name = "ARM")]
    baseline: Option<String>,
    /// Join the arms that have the same settings in several jobs
    #[arg(long)]
    pool: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let jobs = args.output.read(args.jobs)?;
    let (jobs, warnings) = if args.pool { pool_equal_arms(jobs) } else { (pool_forks(jobs), Vec::new()) };
    let mut comparison = Comparison::new(&jobs, args.baseline.as_deref())?;
    comparison.warnings.extend(warnings);
    print_warnings(&comparison.warnings);
    let arms = comparison.named_arms();
    let breakdown = args.output.breakdown(&arms)?;
    let breakdown = breakdown.as_ref();
    args.output.write(&match args.output.form()? {
        Form::Text => output::text(&comparison, breakdown),
        Form::Json => output::json(&comparison, breakdown),
        Form::Csv => breakdown.map_or_else(|| output::csv(&comparison), Breakdown::csv)?,
        Form::Html => html::comparison(&comparison, breakdown)?,
        Form::Site(folder) => return announce(html::comparison_site(&comparison, breakdown, &folder)?),
        Form::Markdown => Paper::new(&arms, Some(&comparison), breakdown).markdown(),
        Form::Latex => Paper::new(&arms, Some(&comparison), breakdown).latex(),
        Form::Svg(figure) => figures::svg(&arms, figure)?,
    })
}
