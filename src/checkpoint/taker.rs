//! Takes a trial's checkpoints, outside the agent's time. One that fails is recorded as missed.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::capture::Capture;
use super::folder::open_store;
use super::listing::{ImageListing, ImageListings};
use super::masks::{Masker, Masks};
use super::originals;
use super::scan::Reach;
use super::snapshot::{Draft, Snapshot};
use super::store::NewPack;
use crate::config::{CheckpointTimes, Secret};
use crate::error::{Error, Kind, Result};
use crate::record::{CheckpointRecord, Journal, LiveProcess};
use crate::sandbox::{Exemptions, Sandbox};
use crate::warden::Op;

/// For a capture in the middle of a wake. LoopX's guard waits for 120 s.
pub const PAUSE_LIMIT: Duration = Duration::from_secs(90);
const LIMIT: Duration = Duration::from_secs(15 * 60);

/// What is the same for all of a trial's checkpoints.
pub struct Policy {
    pub times: CheckpointTimes,
    pub max_mb: u64,
    pub min_free_disk_mb: u64,
    pub masks: Masks,
    pub exemptions: Exemptions,
    /// What the arm wants said of each.
    pub about: Option<Value>,
    pub images: Arc<ImageListings>,
}

impl Policy {
    /// The agent's own helpers are no part of its work.
    pub(super) fn leave_out_helpers(&self, processes: &mut Vec<LiveProcess>) {
        processes.retain(|process| !(process.of_agent && self.exemptions.is_helper(&process.command)));
    }
}

pub struct Point {
    pub name: String,
    pub about: Option<Value>,
    pub limit: Duration,
    /// Of the wake that it is taken in.
    pub token: Option<Secret>,
    pub log_bytes: Option<u64>,
}

impl Point {
    pub fn named(name: String) -> Self {
        Self { name, about: None, limit: LIMIT, token: None, log_bytes: None }
    }
}

pub struct Checkpoints<'a> {
    pub policy: &'a Policy,
    journal: &'a Journal,
    sandbox: Arc<dyn Sandbox>,
    /// Held so that the job keeps them while the sandbox is in use.
    _images: Vec<Arc<ImageListing>>,
}

impl<'a> Checkpoints<'a> {
    pub fn new(policy: &'a Policy, journal: &'a Journal, sandbox: Arc<dyn Sandbox>) -> Self {
        let _images = sandbox.read_back().iter().map(|container| policy.images.of(&container.image_id)).collect();
        Self { policy, journal, sandbox, _images }
    }

    /// Of an agent that is still. An error is one that the trial would meet next: a lost container, or a failed save.
    pub async fn take(&self, point: Point) -> Result<()> {
        let _pause = self.journal.pause_clock();
        let outcome = self.capture_in_time(&point).await;
        self.put_on_record(&point, outcome).await
    }

    /// The same at a step's end, where a full disk is an error too: the work can wait for room, and cannot be had again.
    pub async fn take_last_of_step(&self, point: Point) -> Result<()> {
        match self.capture_in_time(&point).await {
            Err(error) if error.kind == Kind::DiskFull => Err(error),
            outcome => self.put_on_record(&point, outcome).await,
        }
    }

    /// Freezes the agent for it, and lets it run again.
    pub async fn take_in_a_pause(&self, point: Point) -> Result<()> {
        let _pause = self.journal.pause_clock();
        // A second try, after a fault, would hold later work under this name.
        let missed = Some("a fault cut it short".to_owned());
        self.journal.add_checkpoint(CheckpointRecord { missed, ..self.new_record(&point) })?;
        let freeze = Op::Still { kill: false, spare: self.policy.exemptions.spare.clone() };
        let outcome = match self.sandbox.perform_as_root(vec![freeze]).await {
            Ok(_) => self.capture_in_time(&point).await,
            Err(error) => Err(error),
        };
        self.put_on_record(&point, outcome).await?;
        self.sandbox.thaw().await
    }

    async fn put_on_record(&self, point: &Point, outcome: Result<CheckpointRecord>) -> Result<()> {
        let error = match outcome {
            Ok(taken) => return self.journal.add_checkpoint(taken),
            Err(error) => error,
        };
        self.sandbox.check_intact().await?;
        let reason = format!("{:.500}", error.to_string());
        let which = if point.name == CheckpointRecord::FINAL { "its final checkpoint" } else { "a checkpoint" };
        if point.name != CheckpointRecord::START {
            self.journal.note(format!("{which} was missed: {reason}"));
        }
        self.journal.add_checkpoint(CheckpointRecord { missed: Some(reason), ..self.new_record(point) })
    }

    fn new_record(&self, point: &Point) -> CheckpointRecord {
        let (step, agent_sec) = self.journal.read(|record| (record.steps.len() - 1, record.agent_sec()));
        let mut about = self.policy.about.clone().unwrap_or_default();
        if let Some(own) = &point.about {
            json_patch::merge(&mut about, own);
        }
        let name = point.name.clone();
        let about = Some(about).filter(|about| !about.is_null());
        CheckpointRecord { name, taken_at: chrono::Utc::now(), step, agent_sec, about, ..CheckpointRecord::default() }
    }

    async fn capture_in_time(&self, point: &Point) -> Result<CheckpointRecord> {
        let began = Instant::now();
        let tries = async {
            match self.capture(point).await {
                Err(error) if !matches!(error.kind, Kind::Rejected | Kind::DiskFull) => self.capture(point).await,
                outcome => outcome,
            }
        };
        let too_slow = |_| Error::failed(format!("it took more than {:.0} s", point.limit.as_secs_f64()));
        let outcome = timeout_at(began + point.limit, tries).await.map_err(too_slow).flatten();
        // What is left goes with the trial's other containers.
        let _ = self.sandbox.close_images().await;
        outcome.map(|taken| CheckpointRecord { took_sec: began.elapsed().as_secs_f64(), ..taken })
    }

    async fn capture(&self, point: &Point) -> Result<CheckpointRecord> {
        let dir = &self.journal.dir;
        let policy = self.policy;
        let new_record = self.new_record(point);
        let record = self.journal.masked_record()?;
        let store = Arc::new(open_store(dir)?);
        let latest = record.latest_checkpoint();
        let previous = latest.and_then(|latest| Snapshot::open_in(store.clone(), dir, &latest.name).ok());
        let previous = previous.map(|snapshot| snapshot.unmasked(&policy.masks));

        let mut pack = NewPack::begin(&store, policy.min_free_disk_mb)?;
        let masker = &Masker::new(&policy.masks, point.token.as_ref())?;
        let capture = Capture {
            sandbox: &*self.sandbox,
            pack: &mut pack,
            masker,
            previous: previous.as_ref().map(|snapshot| &snapshot.manifest),
            max_mb: policy.max_mb,
            reach: Reach::Portable,
            captured: Default::default(),
        };
        let mut captured = capture.run(&policy.images, |_| true).await?;
        // A sidecar that was stopped meanwhile looks like one that has ended by itself.
        if !captured.left_out.is_empty() {
            self.sandbox.check_intact().await?;
        }
        if new_record.ends_a_step() {
            for files in &mut captured.manifest.services {
                // They only help to read the work, and are no reason to lose it.
                if let Err(error) = originals::add(files, &*self.sandbox, &mut pack, masker).await {
                    tracing::debug!(%error, "the image's files were not saved");
                }
            }
        }
        let draft =
            Draft { manifest: &captured.manifest, masks: &policy.masks, record: &record, log_bytes: point.log_bytes };
        let stored_bytes = draft.write(dir, &point.name, pack)?;
        policy.leave_out_helpers(&mut captured.processes);
        let changed_bytes = captured.changed_bytes;
        let processes = captured.processes;
        let left_out = captured.left_out;
        Ok(CheckpointRecord { changed_bytes, stored_bytes, processes, left_out, ..new_record })
    }
}
