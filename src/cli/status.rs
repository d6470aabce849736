//! `status`: where a job stands.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::error::Result;
use crate::job::has_in_queue;
use crate::record::JobDir;
use crate::report::watch::{Board, status_lines};

#[derive(clap::Args)]
pub struct Args {
    /// The job's folder
    job: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let job = JobDir(args.job);
    let plan = job.required_plan()?;
    let board = Board::load(&job, &plan, has_in_queue(&plan).await)?;
    super::messages::print_warnings(&board.warnings);
    let width = console::Term::stdout().size_checked().map_or(usize::MAX, |(_, width)| width.into());
    let text = if args.json { format!("{:#}", board.json()) } else { status_lines(&board, width).join("\n") };
    super::messages::print_answer(&(text + "\n")).map(|()| ExitCode::SUCCESS)
}
