//! Sees the replans within a wake. LoopX's guard hands each decision to `hand_off.py`, and waits for its release.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use super::replan;
use crate::agent::output::{Lines, add_to_tail};
use crate::agent::shell::write_file;
use crate::agent::wake::{Monitor, Wakes};
use crate::checkpoint::{PAUSE_LIMIT, Point};
use crate::error::{Error, Result};
use crate::sandbox::{Output, Process};
use crate::warden::{Blob, Control, Exit, Op, Reply};

const PYTHON: &str = "/opt/lhtb/env/bin/python3";
pub const PROGRAM: &str = "/lhtb/control/hand_off.py";
/// Not in a folder that is copied to the host.
pub const SOCKET: &str = "/lhtb/runtime/hand-off/socket";
const MAX_REFUSALS_NOTED: usize = 10;

pub struct HandOff<'a> {
    listener: Listener<'a>,
    process: Box<dyn Process>,
    lines: Lines,
    stderr: String,
    refusals: usize,
}

struct Listener<'a> {
    wakes: &'a Wakes<'a>,
    folder: String,
    turn: String,
}

impl Listener<'_> {
    /// Returns once it listens. If it cannot, the agent has spoiled its place, and the error is `Rejected`.
    async fn start(&self) -> Result<Box<dyn Process>> {
        let Wakes { work, shell, .. } = self.wakes;
        let argv = [PYTHON, "-I", PROGRAM, SOCKET, &self.folder, &self.turn].map(str::to_owned);
        let argv = [argv.to_vec(), work.journal.read(replan::known_obligations)].concat();
        let files = vec![Op::Remove { path: PROGRAM.to_owned() }, write_file(PROGRAM, include_str!("hand_off.py"))];
        let mut process = work.sandbox.start(work.user(), files, shell.command(argv, Duration::MAX)).await?;
        let mut stderr = Vec::new();
        loop {
            match process.next().await? {
                Reply::Stdout { .. } => return Ok(process),
                Reply::Stderr { bytes } => stderr.extend(bytes.0),
                Reply::Ended { report } => {
                    let error =
                        Output { report, stdout: Vec::new(), stderr, calls: Vec::new(), memory: None }.failure();
                    return Err(error.context("the listener for replans does not start"));
                }
                _ => {}
            }
        }
    }
}

impl<'a> HandOff<'a> {
    /// For the wake whose guard saves its decisions in `folder`, under the ID `turn`.
    pub async fn start(wakes: &'a Wakes<'a>, folder: String, turn: String) -> Result<Self> {
        let listener = Listener { wakes, folder, turn };
        Ok(Self {
            process: listener.start().await?,
            listener,
            lines: Lines::default(),
            stderr: String::new(),
            refusals: 0,
        })
    }

    /// To drop it would freeze the agent.
    pub async fn stop(mut self) -> Result<()> {
        self.process.send(Control::Stop).await;
        Output::of(self.process).await.map(drop)
    }

    async fn take_event(&mut self, event: &Value) -> Option<Point> {
        let Wakes { work, clock, .. } = self.listener.wakes;
        if let Some(reason) = event["refused"].as_str()
            && self.refusals < MAX_REFUSALS_NOTED
        {
            self.refusals += 1;
            work.journal.note(format!("a request on LoopX's hand-off socket was refused: {reason:.200}"));
        }
        let obligation = event["replan"].as_str()?;
        let Some(point) = work.journal.read(|record| replan::point(record, obligation)) else {
            self.release().await;
            return None;
        };
        Some(Point { limit: PAUSE_LIMIT.min(clock.left()), ..point })
    }
}

#[async_trait]
impl Monitor for HandOff<'_> {
    async fn listen(&mut self) -> Result<Reply> {
        self.process.next().await
    }

    async fn consider(&mut self, heard: Reply) -> Result<Option<Point>> {
        let mut point = None;
        match heard {
            Reply::Stdout { bytes } => {
                for line in self.lines.push(&bytes.0) {
                    let event = serde_json::from_slice(&line).unwrap_or_default();
                    point = self.take_event(&event).await.or(point);
                }
            }
            Reply::Stderr { bytes } => add_to_tail(&mut self.stderr, &bytes.0),
            Reply::Ended { report } if matches!(report.exit, Exit::Status { .. }) => {
                return Err(Error::failed(format!("the listener for replans failed: {}", self.stderr.trim())));
            }
            // Agents do run `pkill python`, and without a listener their guard would fail.
            Reply::Ended { .. } => self.process = self.listener.start().await?,
            _ => {}
        }
        Ok(point)
    }

    async fn release(&mut self) {
        self.process.send(Control::Stdin { bytes: Blob(b"\n".into()) }).await;
    }
}
