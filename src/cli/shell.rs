//! `shell`: a throwaway container with a trial's saved work in it.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

use super::derived::PointFlags;
use super::flags::HostFlags;
use super::messages::{print_warnings, say};
use super::runner::{INTERRUPTED, on_interrupt};
use super::terminal;
use crate::checkpoint::Snapshot;
use crate::config::Overrides;
use crate::engine::UsersCommand;
use crate::error::Result;
use crate::job::{StoredJob, Throwaway};
use crate::record::CheckpointRecord;
use crate::report::{printable, some};

const BEST_SHELL: [&str; 3] = ["sh", "-c", "if command -v bash >/dev/null; then exec bash; else exec sh; fi"];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    point: PointFlags,
    /// Where the task is now, if it has moved
    #[arg(short, long, value_name = "DIR")]
    path: Vec<PathBuf>,
    /// Run as this user [default: the agent's]
    #[arg(short, long, value_name = "USER")]
    user: Option<String>,
    /// Run this in place of a shell, and exit with its status
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
    #[command(flatten)]
    host: HostFlags,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let job = StoredJob::open(args.point.job.clone())?;
    let trial = job.plan.find_trial(&args.point.trial)?;
    let (checkpoint, snapshot) = job.checkpoint(trial, &args.point.at)?;
    let throwaway =
        Throwaway::new(&job, trial, &Overrides { paths: args.path.clone(), ..args.host.overrides() }).await?;
    let interrupt = on_interrupt()?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let status = tokio::select! {
        status = visit(&throwaway, &checkpoint, snapshot, &args) => status,
        () = interrupt.cancelled() => Ok(INTERRUPTED),
        _ = hang_up.recv() => Ok(INTERRUPTED),
    };
    let removed = throwaway.remove().await;
    Ok(status.and_then(|status| removed.map(|()| status))?.into())
}

async fn visit(throwaway: &Throwaway, checkpoint: &CheckpointRecord, snapshot: Snapshot, args: &Args) -> Result<u8> {
    let place = throwaway.restore(checkpoint, snapshot).await?;
    let mut warnings = place.notes;
    warnings.extend(checkpoint.left_out.iter().map(|what| format!("the checkpoint could not hold {what}")));
    if !checkpoint.processes.is_empty() {
        let commands = Vec::from_iter(checkpoint.processes.iter().map(|process| format!("`{:.60}`", process.command)));
        warnings.push(format!("a checkpoint holds no processes, and these were alive: {}", some(&commands)));
    }
    print_warnings(warnings.iter().map(|warning| printable(warning)));

    let has_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    if has_terminal && args.command.is_empty() {
        say("This container is removed when you leave it, and the job stays as it is.");
    }
    let argv = if args.command.is_empty() { &BEST_SHELL.map(str::to_owned)[..] } else { &args.command };
    let user = args.user.as_deref().or(place.user.as_deref());
    let command = UsersCommand { argv, user, workdir: &place.workdir, variables: &place.variables, has_terminal };
    terminal::attach(&throwaway.engine, &place.container, &command).await
}
