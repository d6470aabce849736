//! `logs`: what a trial's agent says and runs.

use std::io::{BufWriter, ErrorKind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use crate::agent;
use crate::error::Result;
use crate::job::StoredJob;
use crate::report::printable;
use crate::report::watch::Transcript;

const POLL: Duration = Duration::from_millis(250);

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
    let job = StoredJob::open(args.job)?;
    let planned = job.plan.find_trial(&args.trial)?;
    let name = &planned.name;
    let dir = job.dir.trial(&planned.name);
    let mut transcript = Transcript::new(dir.clone(), agent::of(job.plan.arm(planned)).log_format());
    eprintln!(
        "{}",
        printable(&format!("{name}: task {}, arm {}, attempt {}", planned.task, planned.arm, planned.attempt))
    );
    let mut out = BufWriter::new(std::io::stdout());
    loop {
        // Asked before reading, so that the last read misses nothing.
        let last = !args.follow || dir.result_path().exists() || !job.dir.has_runner();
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
