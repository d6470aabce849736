//! What every command that runs a job does: signals, the live display, the summary and the exit status.

use std::io::Write;
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::unbounded_channel;
use tokio_util::sync::CancellationToken;

use super::messages::{as_argument, print_error, say};
use crate::engine::Engine;
use crate::error::Result;
use crate::job::{Job, Request};
use crate::record::JobDir;
use crate::report;
use crate::sandbox::Halt;

pub const INTERRUPTED: u8 = 130;

pub async fn run_to_end(request: Request, quiet: bool) -> Result<ExitCode> {
    run_and_then(request, quiet, |dir, failed| summarise(dir).map(|()| u8::from(failed > 0).into())).await
}

/// `conclude` is given the job that has ended, and the number of its errors.
pub async fn run_and_then(
    request: Request,
    quiet: bool,
    conclude: impl FnOnce(&JobDir, usize) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let named = request.dir.clone();
    let interrupt = on_interrupt()?;
    let Some(job) = open(request, &interrupt).await? else { return Ok(INTERRUPTED.into()) };
    let folder = job.folder.clone();
    let outcome = run_and_show(job, &interrupt, quiet).await;
    // It may have been renamed meanwhile.
    let real = folder.dir().real_path();
    let dir = if named.0.canonicalize().is_ok_and(|path| path == real) { named } else { JobDir(real) };
    let status = match outcome {
        Ok(failed) => return conclude(&dir, failed),
        Err(Halt::Interrupted) => INTERRUPTED,
        Err(halt) => {
            print_error(&halt.into_error());
            1
        }
    };
    say(&format!("The job is parked, and its agents are frozen. To go on: lhtb-docker resume {}", as_argument(&dir.0)));
    Ok(status.into())
}

/// `None` after a signal.
pub async fn open(request: Request, interrupt: &CancellationToken) -> Result<Option<Job>> {
    let opening = async { Job::open(request, &Engine::connect().await?, &say).await };
    interrupt.run_until_cancelled(opening).await.transpose()
}

pub async fn run_and_show(job: Job, interrupt: &CancellationToken, quiet: bool) -> Result<usize, Halt> {
    // The display outlives the job, and reads through the folder that it holds open.
    let _folder = job.folder.clone();
    let (sender, events) = unbounded_channel();
    let display = report::watch::follow(job.dir().clone(), job.plan.clone(), events, quiet);
    let (outcome, ()) = tokio::join!(job.run(interrupt, sender), display);
    outcome
}

pub fn summarise(dir: &JobDir) -> Result<()> {
    // The results are on disk, whatever has become of stdout.
    let _ = std::io::stdout().write_all(report::summary(dir)?.as_bytes());
    say(&format!("For more: lhtb-docker report {}", as_argument(&dir.0)));
    Ok(())
}

/// The first Ctrl-C or SIGTERM cancels the token, and the second ends the program.
pub fn on_interrupt() -> Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let token = CancellationToken::new();
    let first = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if first.is_cancelled() {
                std::process::exit(INTERRUPTED.into());
            }
            first.cancel();
        }
    });
    Ok(token)
}
