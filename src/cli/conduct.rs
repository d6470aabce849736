//! What every command that runs a job does: signals, the live display, the summary and the exit status.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::unbounded_channel;
use tokio_util::sync::CancellationToken;

use super::{print_error, say};
use crate::engine::Engine;
use crate::error::Result;
use crate::job::{Ending, Job, Request};
use crate::record::JobDir;
use crate::report;

pub const INTERRUPTED: u8 = 130;

pub async fn conduct(request: Request, quiet: bool) -> Result<ExitCode> {
    let dir = request.dir.clone();
    let Some(ending) = attend(request, quiet).await? else { return Ok(INTERRUPTED.into()) };
    let status = match ending {
        Ending::Finished { failed } => return summarise(&dir).map(|()| u8::from(failed > 0).into()),
        Ending::Interrupted => INTERRUPTED,
        Ending::Parked(reason) | Ending::Held(reason) => {
            print_error(&reason);
            1
        }
    };
    say(&format!("The job is parked, and its agents are frozen. To go on: lhtb-docker resume {}", as_argument(&dir.0)));
    Ok(status.into())
}

/// Runs the job and shows its progress. `None` after a signal that came before any trial started.
pub async fn attend(request: Request, quiet: bool) -> Result<Option<Ending>> {
    let interrupt = on_interrupt()?;
    let opening = async { Job::open(request, &Engine::connect().await?, &say).await };
    let Some(job) = interrupt.run_until_cancelled(opening).await.transpose()? else { return Ok(None) };
    let (sender, events) = unbounded_channel();
    let display = report::watch::follow(job.dir().clone(), job.plan.clone(), events, quiet);
    let (ending, ()) = tokio::join!(job.run(&interrupt, sender), display);
    ending.map(Some)
}

pub fn summarise(dir: &JobDir) -> Result<()> {
    // The results are on disk, whatever has become of stdout.
    let _ = std::io::stdout().write_all(report::summary(dir)?.as_bytes());
    say(&format!("For more: lhtb-docker report {}", as_argument(&dir.0)));
    Ok(())
}

/// A folder as the user would type it here.
pub fn as_argument(folder: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let folder = folder.strip_prefix(here).ok().filter(|path| path.parent().is_some()).unwrap_or(folder);
    shlex::try_quote(&folder.to_string_lossy()).unwrap_or_default().into_owned()
}

/// The first Ctrl-C or SIGTERM cancels the token, and the second ends the program.
pub fn on_interrupt() -> Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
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
