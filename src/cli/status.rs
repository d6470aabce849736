//! `status`: where a job stands.

use std::path::PathBuf;
use std::process::ExitCode;

use super::messages::{print_answer, print_warnings};
use crate::error::Result;
use crate::job::has_in_queue;
use crate::record::{FORMAT, JobDir};
use crate::report::export;
use crate::report::watch::{Board, job_list, status_lines};

#[derive(clap::Args)]
pub struct Args {
    /// A job's folder, or a folder of jobs to list them all
    #[arg(default_value = "jobs")]
    job: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let job = JobDir(args.job);
    let inner_jobs = jobs_in(&job);
    if !inner_jobs.is_empty() {
        return list(&inner_jobs, args.json).await;
    }
    let board = load_board(&job).await?;
    print_warnings(&board.warnings);
    let width = console::Term::stdout().size_checked().map_or(usize::MAX, |(_, width)| width.into());
    let text = if args.json { format!("{:#}", board.json()) } else { status_lines(&board, width).join("\n") };
    print_answer(&(text + "\n")).map(|()| ExitCode::SUCCESS)
}

async fn load_board(job: &JobDir) -> Result<Board> {
    let plan = job.required_plan()?;
    Board::load(job, &plan, has_in_queue(&plan).await)
}

/// None if `folder` is a job itself.
fn jobs_in(folder: &JobDir) -> Vec<JobDir> {
    if folder.plan_path().exists() {
        return Vec::new();
    }
    let entries = walkdir::WalkDir::new(&folder.0).min_depth(1).max_depth(1).sort_by_file_name().into_iter().flatten();
    entries.map(|entry| JobDir(entry.into_path())).filter(|job| job.plan_path().is_file()).collect()
}

/// One job that cannot be read does not hide the others.
async fn list(jobs: &[JobDir], as_json: bool) -> Result<ExitCode> {
    let mut boards = Vec::new();
    for job in jobs {
        match load_board(job).await {
            Ok(board) => boards.push(board),
            Err(error) => print_warnings([error]),
        }
    }
    let document = || serde_json::json!({"format": FORMAT, "jobs": Vec::from_iter(boards.iter().map(Board::json))});
    print_answer(&if as_json { export::pretty(&document()) } else { job_list(&boards) }).map(|()| ExitCode::SUCCESS)
}
