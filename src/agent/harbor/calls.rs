//! Does in the task's containers what a class asks for: a command under the warden, an upload or a download.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{Mutex, OwnedRwLockReadGuard, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::protocol::{Answer, Call, Exec};
use super::shared_logs::{Flow, SharedLogs};
use crate::agent::Clock;
use crate::agent::output::Lines;
use crate::agent::pause::set_limit;
use crate::agent::shell::Shell;
use crate::engine::Archive;
use crate::error::{Kind, Result};
use crate::sandbox::{BRIDGE, Filter, Process, Sandbox, Unpacked};
use crate::warden::{Command, Control, Exit, ExitReport, Reply};

/// As a shell says that it cannot run a program.
const CANNOT_RUN: i32 = 126;
const IN_FOLDER: &str = r#"cd -- "$1" || exit 126; exec sh -c "$2""#;
/// For Claude Code to end by itself after its result.
const GRACE_AFTER_RESULT: Duration = Duration::from_secs(5);

/// What all the calls of one order share.
#[derive(Clone)]
pub struct Calls {
    pub sandbox: Arc<dyn Sandbox>,
    pub shell: Shell,
    /// A command's own limit is measured on it, so that a pause does not count.
    pub clock: Clock,
    /// The order's.
    pub deadline: watch::Receiver<Instant>,
    /// Whether a command's output may be Claude Code's events.
    pub ends_with_result: bool,
    pub logs: Arc<Mutex<SharedLogs>>,
    /// Whether each call finds the class's logs in the container, and the class then finds what the call left there.
    pub are_logs_live: bool,
    /// Each start in a sidecar writes the warden there, which must not happen while another start runs it.
    pub sidecar_start: Arc<Mutex<()>>,
}

pub struct Served {
    pub answer: Answer,
    pub report: Option<ExitReport>,
}

impl Calls {
    /// `starting` is held until freezing the agent would stop the call too. An error is the machine's.
    pub async fn serve(
        self,
        call: Call,
        starting: OwnedRwLockReadGuard<()>,
        stop: CancellationToken,
    ) -> Result<Served> {
        if !self.are_logs_live || matches!(call, Call::ShareLogs) {
            return self.carry_out(call, starting, stop).await;
        }
        let logs = self.logs.clone();
        logs.lock().await.share(Flow::ToTask).await?;
        let served = self.carry_out(call, starting, stop).await?;
        logs.lock().await.share(Flow::ToBridge).await?;
        Ok(served)
    }

    async fn carry_out(
        self,
        call: Call,
        starting: OwnedRwLockReadGuard<()>,
        stop: CancellationToken,
    ) -> Result<Served> {
        let transfer = match call {
            // The wake may have ended while the logs were copied.
            _ if stop.is_cancelled() => None,
            Call::Exec(exec) => return self.exec(exec, starting, stop).await,
            Call::Upload { source, folder, name } => {
                stop.run_until_cancelled(self.upload(&source, &folder, name)).await
            }
            Call::Download { service, source, target } => {
                stop.run_until_cancelled(self.download(service.as_deref(), &source, target)).await
            }
            Call::ShareLogs => {
                self.logs.lock().await.share_if_possible(Flow::Both).await;
                Some(Ok(()))
            }
        };
        let answer = match transfer {
            Some(Ok(())) => Answer::default(),
            Some(Err(error)) if [Kind::Rejected, Kind::NotFound].contains(&error.kind) => Answer::error(error),
            Some(Err(error)) => return Err(error),
            None => Answer::error("the call was stopped"),
        };
        Ok(Served { answer, report: None })
    }

    async fn exec(mut self, exec: Exec, starting: OwnedRwLockReadGuard<()>, stop: CancellationToken) -> Result<Served> {
        let left = *self.deadline.borrow_and_update() - Instant::now();
        let started = match &exec.sidecar {
            Some(sidecar) => self.start_in_sidecar(sidecar, &exec, left).await,
            None => self.start_in_main(&exec, left).await,
        };
        drop(starting);
        let mut process = match started {
            Err(error) if error.kind == Kind::Rejected && exec.sidecar.is_some() => {
                let answer = Answer { output: error.to_string(), status: CANNOT_RUN, error: None };
                return Ok(Served { answer, report: None });
            }
            started => started?,
        };
        let mut served = self.follow(&mut *process, &exec, stop).await?;
        // Only the main container's counters are the trial's.
        if exec.sidecar.is_some() {
            served.report = None;
        }
        Ok(served)
    }

    async fn start_in_main(&self, exec: &Exec, left: Duration) -> Result<Box<dyn Process>> {
        let argv = vec!["bash".to_owned(), "-c".to_owned(), exec.command.clone()];
        let mut command = Command { merge_output: true, ..self.shell.command(argv, left) };
        command.env.extend(exec.env.clone());
        command.cwd = exec.cwd.clone().unwrap_or(command.cwd);
        Ok(without_input(self.sandbox.start(exec.user.as_deref(), Vec::new(), command).await?).await)
    }

    /// As in Harbor with `sh`, which more images have.
    async fn start_in_sidecar(&self, sidecar: &str, exec: &Exec, left: Duration) -> Result<Box<dyn Process>> {
        let argv = ["sh", "-c", IN_FOLDER, "sh", exec.cwd.as_deref().unwrap_or("."), &exec.command];
        let env = exec.env.clone().into_iter().collect();
        let command = Command { merge_output: true, env, ..self.sandbox.command(argv, left) };
        let _alone = self.sidecar_start.lock().await;
        Ok(without_input(self.sandbox.start_in(sidecar, exec.user.as_deref(), command).await?).await)
    }

    async fn follow(&mut self, process: &mut dyn Process, exec: &Exec, stop: CancellationToken) -> Result<Served> {
        let timeout = exec.timeout_sec.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        // On the agent's clock.
        let mut stop_at = timeout.map(|timeout| self.clock.spent().saturating_add(timeout));
        let mut output = Vec::new();
        let mut lines = Lines::default();
        let mut status_of_result = None;
        let mut is_stopping = false;
        let report = loop {
            let left = stop_at.map_or(Duration::MAX, |at| at.saturating_sub(self.clock.spent()));
            if !is_stopping && (left.is_zero() || stop.is_cancelled()) {
                is_stopping = true;
                process.send(Control::Stop).await;
            }
            let reply = tokio::select! {
                biased;
                Ok(()) = self.deadline.changed() => {
                    let left = *self.deadline.borrow_and_update() - Instant::now();
                    set_limit(process, left).await;
                    continue;
                }
                () = stop.cancelled(), if !is_stopping => continue,
                () = tokio::time::sleep(left), if !is_stopping => continue,
                reply = process.next() => reply,
            };
            match reply {
                Ok(Reply::Stdout { bytes }) => {
                    output.extend_from_slice(&bytes.0);
                    if output.len() > 2 * exec.kept_bytes {
                        output.drain(..output.len() - exec.kept_bytes);
                    }
                    if self.ends_with_result && status_of_result.is_none() {
                        status_of_result = lines.push(&bytes.0).iter().find_map(|line| status_in_result(line));
                        if status_of_result.is_some() {
                            stop_at = Some(self.clock.spent() + GRACE_AFTER_RESULT);
                        }
                    }
                }
                Ok(Reply::Ended { report }) => break report,
                Ok(_) => {}
                Err(error) if error.kind == Kind::Rejected => {
                    break ExitReport::of(Exit::NotStarted { reason: error.to_string() });
                }
                Err(error) => return Err(error),
            }
        };
        let output = String::from_utf8_lossy(&output[output.len().saturating_sub(exec.kept_bytes)..]).into_owned();
        let answer = match (&report.exit, report.exit.status().or(status_of_result), exec.timeout_sec) {
            (_, Some(status), _) => Answer { output, status, error: None },
            (Exit::NotStarted { reason }, ..) => Answer { output: reason.clone(), status: CANNOT_RUN, error: None },
            // Harbor's words, which classes look for.
            (Exit::Stopped, _, Some(seconds)) => Answer::error(format!("Command timed out after {seconds} seconds")),
            (exit, ..) => Answer::error(format!("the command {exit}")),
        };
        Ok(Served { answer, report: Some(report) })
    }

    async fn upload(&self, source: &str, folder: &str, name: String) -> Result<()> {
        let fill = self.fetch(Some(BRIDGE), source, name.into()).await?;
        self.sandbox.upload(folder, Box::new(fill)).await
    }

    async fn download(&self, service: Option<&str>, source: &str, target: PathBuf) -> Result<()> {
        let fill = self.fetch(service, source, target.strip_prefix("/")?.to_owned()).await?;
        self.sandbox.upload_to_root(BRIDGE, Box::new(fill)).await
    }

    /// Copies to the host, and returns what writes the copy into a tar as `name`.
    async fn fetch(
        &self,
        service: Option<&str>,
        source: &str,
        name: PathBuf,
    ) -> Result<impl Fn(&mut Archive) -> Result<()> + use<>> {
        let folder = tempfile::tempdir()?;
        let unpacked = self.sandbox.download(service, source, &folder.path().join("copy"), Filter::default()).await?;
        Ok(move |archive: &mut Archive| {
            let copy = folder.path().join("copy");
            if name != Path::new("") {
                archive.entry(&name, &copy)?;
            }
            if unpacked == Unpacked::Directory { archive.tree(&name, &copy) } else { Ok(()) }
        })
    }
}

/// Returns once it has started.
async fn without_input(mut process: Box<dyn Process>) -> Box<dyn Process> {
    process.send(Control::CloseStdin).await;
    process.wait_for_start().await;
    process
}

/// The status with which Claude Code is about to end, if the line is its `result` event.
fn status_in_result(line: &[u8]) -> Option<i32> {
    let event: Value = serde_json::from_slice(line).ok()?;
    (event["type"] == "result").then(|| i32::from(event["is_error"] == true))
}
