//! `logs`: what a trial's agent says and runs.

use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use super::messages::say;
use crate::agent;
use crate::error::Result;
use crate::job::StoredJob;
use crate::record::{PlannedTrial, TrialDir};
use crate::report::watch::{Transcript, print_harbors};
use crate::report::{Reading, printable};

const POLL: Duration = Duration::from_millis(250);
/// Of each log of a class, so much of the end is shown.
const SHOWN_LOG_BYTES: u64 = 32 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a job, written by this program or by Harbor
    job: PathBuf,
    /// TASK, TASK/ARM, TASK/ARM/ATTEMPT or the trial's name; the start of a task or a name will do
    trial: String,
    /// Keep printing until the trial ends or the job's runner does
    #[arg(short, long)]
    follow: bool,
    /// Cut no output, and print each wake's prompt
    #[arg(long)]
    full: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let reading = Reading::open(args.job.clone())?;
    let planned = reading.naming().one(&args.trial)?;
    let name = &planned.name;
    say(&printable(&format!("{name}: task {}, arm {}, attempt {}", planned.task, planned.arm, planned.attempt)));
    let mut out = BufWriter::new(std::io::stdout());
    let printed = match reading.ours() {
        Some(job) => print_ours(job, planned, &args, &mut out).await,
        None => print_harbors(&reading, planned, args.full, &mut out),
    };
    match printed {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error.into()),
        Ok(false) => say(&printable(&format!("{name} has no output from its agent"))),
        _ => {}
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns whether there was anything.
async fn print_ours(job: &StoredJob, planned: &PlannedTrial, args: &Args, out: &mut impl Write) -> io::Result<bool> {
    let dir = job.dir.trial(&planned.name);
    let agent = agent::of(job.plan.arm(planned));
    let mut transcript = Transcript::new(dir.clone(), agent.log_format(), args.full);
    loop {
        // Asked before reading, so that the last read misses nothing.
        let last = !args.follow || dir.result_path().exists() || !job.dir.has_runner();
        transcript.print_new(out, last)?;
        if last {
            break;
        }
        tokio::time::sleep(POLL).await;
    }
    let logs = if agent.logs_to_stderr() { logs_of_class(&dir) } else { Vec::new() };
    let most_bytes = if args.full { u64::MAX } else { SHOWN_LOG_BYTES };
    logs.iter().try_for_each(|log| print_log(&dir, log, most_bytes, out))?;
    Ok(!transcript.is_empty() || !logs.is_empty())
}

/// Those that hold anything.
fn logs_of_class(dir: &TrialDir) -> Vec<PathBuf> {
    let mut logs = vec![dir.0.join(agent::SETUP_LOG)];
    for step in dir.record().ok().flatten().iter().flat_map(|record| &record.steps) {
        logs.extend(step.wakes().map(|wake| dir.wake(step.name.as_deref(), &wake.id).join("stderr.txt")));
    }
    logs.retain(|log| log.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() > 0));
    logs
}

fn print_log(dir: &TrialDir, log: &Path, most_bytes: u64, out: &mut impl Write) -> io::Result<()> {
    let mut file = fs_err::File::open(log)?;
    let left_out = file.metadata()?.len().saturating_sub(most_bytes);
    file.seek(SeekFrom::Start(left_out))?;
    let mut end = Vec::new();
    file.take(most_bytes).read_to_end(&mut end)?;
    writeln!(out, "== the class's log, {}", printable(&log.strip_prefix(&dir.0).unwrap_or(log).to_string_lossy()))?;
    if left_out > 0 {
        writeln!(out, "  [{left_out} bytes left out]")?;
    }
    String::from_utf8_lossy(&end).lines().try_for_each(|line| writeln!(out, "  | {}", printable(line)))?;
    out.flush()
}
