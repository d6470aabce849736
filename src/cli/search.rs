//! `search`: a pattern in what a job's agents and graders said.

use std::path::PathBuf;
use std::process::ExitCode;

use super::messages::print_answer;
use crate::error::{Error, Result};
use crate::record::JobDir;
use crate::report::Job;
use crate::report::search::{Place, Search};

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a job, written by this program or by Harbor
    job: PathBuf,
    /// A regular expression, which is tried on each line
    pattern: String,
    /// Take the pattern as plain text
    #[arg(short = 'F', long)]
    fixed_strings: bool,
    /// Ignore the letters' case
    #[arg(short, long)]
    ignore_case: bool,
    /// Look only here; several may have commas between them [default: everywhere]
    #[arg(long = "in", value_name = "PLACE", value_delimiter = ',')]
    places: Vec<Place>,
    /// Show so many lines of each trial; all are counted [default: 5, and all with --json]
    #[arg(short, long, value_name = "N")]
    max_count: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Like grep, it exits with 1 if nothing matches.
pub fn run(args: Args) -> Result<ExitCode> {
    let text = if args.fixed_strings { regex::escape(&args.pattern) } else { args.pattern };
    let pattern = regex::RegexBuilder::new(&text).case_insensitive(args.ignore_case).build().map_err(|error| {
        Error::input(format!("the pattern is no regular expression: {error}"))
            .hint("pass -F to look for it as it stands")
    })?;
    let most = args.max_count.unwrap_or(if args.json { usize::MAX } else { 5 });
    let found = Search { pattern: &pattern, places: &args.places, most }.run(&Job::read(&JobDir(args.job))?);
    print_answer(&if args.json { found.json() } else { found.text() })?;
    Ok(u8::from(found.is_empty()).into())
}
