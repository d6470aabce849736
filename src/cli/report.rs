//! `report`: the results of one job.

use std::path::PathBuf;
use std::process::ExitCode;

use super::output::{Form, Output, announce};
use crate::error::Result;
use crate::report::paper::Paper;
use crate::report::{Breakdown, export, figures, html, text};

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a job, finished or running, written by this program or by Harbor
    job: PathBuf,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let job = args.output.read(vec![args.job])?.remove(0);
    let arms = job.named_arms();
    let breakdown = args.output.breakdown(&arms)?;
    let breakdown = breakdown.as_ref();
    args.output.write(&match args.output.form()? {
        Form::Text => text::report(&job, breakdown),
        Form::Json => export::json(&job, breakdown),
        Form::Csv => breakdown.map_or_else(|| export::csv(&job), Breakdown::csv)?,
        Form::Html => html::report(&job, breakdown)?,
        Form::Site(folder) => return announce(html::site(&job, breakdown, &folder)?),
        Form::Markdown => Paper::new(&arms, None, breakdown).markdown(),
        Form::Latex => Paper::new(&arms, None, breakdown).latex(),
        Form::Svg(figure) => figures::svg(&arms, figure)?,
    })
}
