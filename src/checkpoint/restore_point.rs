//! The work as it was just before a grading. The grading is undone from it, and experiments run on copies of it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::capture::{Capture, Captured, SHARED_MEMORY};
use super::changes::{Verb, differences};
use super::folder::{open_store, remove_all, share};
use super::manifest::{Bytes, Entry, Manifest, ServiceFiles, Stamp};
use super::masks::Masker;
use super::put_back::Saved;
use super::scan::{MADE_ANEW, Reach};
use super::snapshot::{Draft, Snapshot};
use super::store::NewPack;
use super::taker::Policy;
use super::undo::Undo;
use super::undo_plan::KeptWrites;
use crate::error::{Kind, Result};
use crate::record::{
    CheckpointRecord, Journal, LiveProcess, ServiceReadBack, TrialDir, TrialRecord, read_json, remove_if_present,
    write_json,
};
use crate::runtime::MOUNT;
use crate::sandbox::Sandbox;
use crate::task::MAIN_SERVICE;

/// The main container's files, with its private mounts.
const BEFORE: &str = "before";
/// What can be given to other containers, with the sidecars' files.
const PORTABLE: &str = "portable";
/// A daemon may get in the way, and on fuse-overlayfs deleting a file can bring back the image's folder of that name.
const UNDO_TRIES: usize = 4;
/// So much of earlier restore points may stay, beyond twice the size of the work.
const SLACK_BYTES: u64 = 256 << 20;
const MAX_WRITTEN_BYTES: u64 = 128 << 10;

pub struct RestorePoints<'a> {
    policy: &'a Policy,
    journal: &'a Journal,
    sandbox: Arc<dyn Sandbox>,
    dir: TrialDir,
    /// The image's files that an undo has written again. They are no work of the agent's.
    rewritten: Mutex<HashMap<Bytes, Stamp>>,
}

pub struct RestorePoint {
    snapshot: Snapshot,
    /// The checkpoint of the container as the agent found it.
    start: Option<Snapshot>,
    notes: Notes,
}

/// While these are on disk, the container may hold traces of a grading.
#[derive(Serialize, Deserialize)]
struct Notes {
    container_id: String,
    started_at: String,
    changed_bytes: u64,
    unsaved: Vec<(Bytes, Stamp)>,
    mounts: Vec<Bytes>,
    processes: Vec<LiveProcess>,
    shares_volumes: bool,
}

/// A file or a link that the agent has added or changed.
#[derive(Clone, Debug)]
pub struct WorkFile {
    pub path: String,
    pub is_added: bool,
}

/// A regular file that the agent has given content.
pub struct WrittenFile {
    pub path: String,
    pub size: u64,
    pub is_executable: bool,
    /// Absent for a large one.
    pub content: Option<Vec<u8>>,
}

impl<'a> RestorePoints<'a> {
    pub fn new(policy: &'a Policy, journal: &'a Journal, sandbox: Arc<dyn Sandbox>) -> Self {
        Self { policy, journal, sandbox, dir: journal.dir.restore_point(), rewritten: Mutex::default() }
    }

    /// Of an agent that is still. It stays `due` until it is undone or dismissed.
    pub async fn take(&self) -> Result<RestorePoint> {
        let began = Instant::now();
        self.make_room()?;
        share(&self.journal.dir, &self.dir, &[])?;
        let previous = Snapshot::open(&self.dir, BEFORE).ok().or_else(|| self.latest_checkpoint());
        let store = open_store(&self.dir)?;
        let mut pack = NewPack::begin(&store, self.policy.min_free_disk_mb)?;
        let captured = self.capture(&mut pack, previous.as_ref(), Reach::Whole).await?;
        let draft = Draft {
            manifest: &captured.manifest,
            masks: &self.policy.masks,
            record: &TrialRecord::default(),
            log_bytes: None,
        };
        draft.write(&self.dir, BEFORE, pack)?;

        let ServiceReadBack { container_id, started_at, .. } = self.main();
        let Captured { changed_bytes, unsaved, mounts, processes, .. } = captured;
        let unsaved = unsaved.into_iter().collect();
        let shares_volumes = !self.sandbox.areas().shared_volumes.is_empty();
        let notes = Notes { container_id, started_at, changed_bytes, unsaved, mounts, processes, shares_volumes };
        write_json(&self.notes_path(), &self.journal.secrets.masked(&notes))?;
        tracing::debug!(saved_sec = began.elapsed().as_secs_f64());
        self.open(notes)
    }

    /// That of a grading in this container which has not been undone.
    pub fn due(&self) -> Result<Option<RestorePoint>> {
        let notes = read_json::<Notes>(&self.notes_path())?;
        let Some(notes) = notes.filter(|notes| notes.container_id == self.main().container_id) else { return Ok(None) };
        self.open(self.journal.secrets.unmasked(notes)?).map(Some)
    }

    pub fn dismiss(&self) -> Result<()> {
        Ok(remove_if_present(&self.notes_path())?)
    }

    /// Makes the main container's files what they were, and those in `without` what the agent found.
    /// Returns the files that have changed and were too large to be saved.
    pub async fn undo(
        &self,
        restore_point: &RestorePoint,
        kept: &KeptWrites,
        without: &[String],
    ) -> Result<Vec<String>> {
        let began = Instant::now();
        let main = self.main();
        let mut before = restore_point.main_without(without);
        // A container that was started again has new mounts.
        let reach = if main.started_at == restore_point.notes.started_at { Reach::Whole } else { Reach::Portable };
        if reach == Reach::Portable {
            before.entries.retain(|entry| restore_point.is_portable(&entry.path));
        }
        let undo = Undo {
            sandbox: &*self.sandbox,
            image: &self.policy.images.of(&main.image_id),
            saved: Saved { store: &restore_point.snapshot.store, masks: &self.policy.masks },
            before: &before,
            unsaved: &restore_point.notes.unsaved.iter().cloned().collect(),
            kept,
        };
        let mut undone = undo.run(reach, without).await;
        for _ in 1..UNDO_TRIES {
            if undone.as_ref().is_err_and(|error| error.kind == Kind::Rejected) {
                undone = undo.run(reach, without).await;
            }
        }
        self.sandbox.close_images().await?;
        let undone = undone?;
        tracing::debug!(undone_sec = began.elapsed().as_secs_f64());
        self.rewritten.lock().unwrap().extend(undone.rewritten);
        Ok(undone.lost.iter().map(|path| path.path().to_string_lossy().into_owned()).collect())
    }

    pub fn work_files(&self, restore_point: &RestorePoint) -> Vec<WorkFile> {
        let rewritten = self.rewritten.lock().unwrap();
        let mut files = Vec::new();
        for difference in differences(&restore_point.snapshot, restore_point.start.as_ref()) {
            let Some(entry) = difference.entry.filter(|entry| !entry.stamp.kind().is_dir()) else { continue };
            let is_in_memory = difference.path().starts_with(SHARED_MEMORY) || difference.path().starts_with("/tmp");
            let is_work = is_in_memory || restore_point.is_portable(&entry.path);
            if let Some(path) = difference.path().to_str()
                && is_work
                && !is_alias_of_codex(entry)
                && rewritten.get(&entry.path) != Some(&entry.stamp)
            {
                files.push(WorkFile { path: path.to_owned(), is_added: difference.verb == Verb::Added });
            }
        }
        files
    }

    /// `None` also for a file of the task's that has only got another mode or owner in the `agent_sec` that it had.
    pub fn written_file(&self, restore_point: &RestorePoint, file: &WorkFile, agent_sec: f64) -> Option<WrittenFile> {
        let Snapshot { manifest, store, .. } = &restore_point.snapshot;
        let entry = manifest.service(MAIN_SERVICE)?.entry(&Bytes::of(Path::new(&file.path)))?;
        let stamp = entry.stamp;
        let has_old_content = Duration::from_nanos(stamp.ctime.saturating_sub(stamp.mtime)).as_secs_f64() > agent_sec;
        if !stamp.kind().is_file() || stamp.size == 0 || (has_old_content && !file.is_added) {
            return None;
        }
        let small = entry.content.as_ref().filter(|content| content.size <= MAX_WRITTEN_BYTES);
        let content = small.and_then(|content| content.read(store, &self.policy.masks).ok());
        Some(WrittenFile { path: file.path.clone(), size: stamp.size, is_executable: stamp.mode & 0o111 != 0, content })
    }

    /// A checkpoint of the work, with those in `without` as the agent found them. Sidecars are taken as they are now.
    pub async fn copy(&self, restore_point: &RestorePoint, without: &[String]) -> Result<(Snapshot, CheckpointRecord)> {
        let previous = Snapshot::open(&self.dir, PORTABLE).ok();
        let store = open_store(&self.dir)?;
        let mut pack = NewPack::begin(&store, self.policy.min_free_disk_mb)?;
        let sidecars = self.capture(&mut pack, previous.as_ref(), Reach::Portable).await?;
        let mut main = restore_point.main_without(without);
        main.entries.retain(|entry| restore_point.is_portable(&entry.path));
        let manifest = Manifest { services: [vec![main], sidecars.manifest.services].concat() };

        let mut record = self.journal.masked_record()?;
        if let Some(step) = record.steps.last_mut() {
            step.artifacts_collected = false;
            step.verifier_runs = 0;
        }
        let draft = Draft { manifest: &manifest, masks: &self.policy.masks, record: &record, log_bytes: None };
        draft.write(&self.dir, PORTABLE, pack)?;
        let mut processes = [restore_point.notes.processes.clone(), sidecars.processes].concat();
        self.policy.leave_out_helpers(&mut processes);
        let checkpoint = CheckpointRecord {
            taken_at: chrono::Utc::now(),
            step: record.steps.len() - 1,
            agent_sec: record.agent_sec(),
            changed_bytes: restore_point.notes.changed_bytes + sidecars.changed_bytes,
            processes,
            left_out: sidecars.left_out,
            ..CheckpointRecord::default()
        };
        Ok((Snapshot::open(&self.dir, PORTABLE)?, checkpoint))
    }

    /// Makes it one of the trial's checkpoints, unless the trial has one of that name.
    pub async fn keep_as(&self, restore_point: &RestorePoint, name: &str) -> Result<()> {
        if self.journal.read(|record| record.checkpoint(name).is_some_and(CheckpointRecord::is_restorable)) {
            return Ok(());
        }
        let (_, checkpoint) = self.copy(restore_point, &[]).await?;
        share(&self.dir, &self.journal.dir, &[(PORTABLE, name)])?;
        self.journal.add_checkpoint(CheckpointRecord { name: name.to_owned(), ..checkpoint })
    }

    /// The main container whole, or the portable files of the sidecars.
    async fn capture(&self, pack: &mut NewPack<'_>, previous: Option<&Snapshot>, reach: Reach) -> Result<Captured> {
        let capture = Capture {
            sandbox: &*self.sandbox,
            pack,
            masker: &Masker::new(&self.policy.masks, None)?,
            previous: previous.map(|snapshot| &snapshot.manifest),
            max_mb: self.policy.max_mb,
            reach,
            captured: Captured::default(),
        };
        let is_wanted = |service: &str| (service == MAIN_SERVICE) == (reach == Reach::Whole);
        let captured = capture.run(&self.policy.images, is_wanted).await;
        self.sandbox.close_images().await?;
        captured
    }

    fn open(&self, notes: Notes) -> Result<RestorePoint> {
        let snapshot = Snapshot::open(&self.dir, BEFORE)?.unmasked(&self.policy.masks);
        let start = Snapshot::open_in(snapshot.store.clone(), &self.journal.dir, CheckpointRecord::START).ok();
        let start = start.map(|start| start.unmasked(&self.policy.masks));
        Ok(RestorePoint { snapshot, start, notes })
    }

    fn latest_checkpoint(&self) -> Option<Snapshot> {
        let name = self.journal.read(|record| Some(record.latest_checkpoint()?.name.clone()))?;
        Snapshot::open(&self.journal.dir, &name).ok()
    }

    /// Nothing leads to the chunks of earlier restore points, so now and then all are dropped.
    fn make_room(&self) -> Result<()> {
        let Ok(last) = Snapshot::open(&self.dir, BEFORE) else { return Ok(()) };
        let sizes = last.manifest.services.iter().flat_map(|files| &files.entries).map(|entry| entry.stamp.size);
        if remove_all(&self.dir.0, true)? > 2 * sizes.sum::<u64>() + SLACK_BYTES {
            fs_err::remove_dir_all(&self.dir.0)?;
        }
        Ok(())
    }

    fn main(&self) -> ServiceReadBack {
        self.sandbox.read_back().into_iter().find(|it| it.service == MAIN_SERVICE).unwrap_or_default()
    }

    fn notes_path(&self) -> PathBuf {
        self.dir.0.join("undo.json")
    }
}

impl RestorePoint {
    /// Whether anything but the tests may write while they run.
    pub fn has_processes(&self) -> bool {
        self.notes.shares_volumes || !self.notes.processes.is_empty()
    }

    /// Whether an undo gives the main container all that it had, also after a stop.
    pub fn outlasts_a_stop(&self) -> bool {
        let entries = self.snapshot.manifest.services.iter().flat_map(|files| &files.entries);
        let mut folders = entries.filter_map(|entry| entry.path.path().parent());
        let has_unsaved_files = self.notes.unsaved.iter().any(|(_, stamp)| stamp.kind().is_file());
        !self.has_processes() && !has_unsaved_files && !folders.any(|folder| folder == Path::new(SHARED_MEMORY))
    }

    fn main_without(&self, paths: &[String]) -> ServiceFiles {
        let mut files = self.snapshot.manifest.service(MAIN_SERVICE).cloned().unwrap_or_default();
        let at_start = self.start.as_ref().and_then(|start| start.manifest.service(MAIN_SERVICE));
        let paths = std::collections::HashSet::<_>::from_iter(paths.iter().map(|path| Bytes::of(Path::new(path))));
        files.entries.retain(|entry| !paths.contains(&entry.path));
        files.entries.extend(paths.iter().filter_map(|path| at_start?.entry(path)).cloned());
        files.entries.sort_by(|a, b| a.path.cmp(&b.path));
        for entry in files.entries.iter_mut().filter(|entry| entry.stamp.kind().is_file()) {
            // Each name of a file has its content too, so it can stand alone.
            entry.link.take_if(|first_name| paths.contains(first_name) || paths.contains(&entry.path));
        }
        files
    }

    fn is_portable(&self, path: &Bytes) -> bool {
        let is_below = |root: &Path| path.path().starts_with(root);
        !self.notes.mounts.iter().map(Bytes::path).chain(MADE_ANEW.map(Path::new)).any(is_below)
    }
}

/// Codex makes links to itself as it starts. All trials share its file, so a watch on them would hear any trial's Codex.
fn is_alias_of_codex(entry: &Entry) -> bool {
    let folder = entry.path.path().parent().and_then(Path::file_name).unwrap_or_default();
    let leads_to_codex = |target: &Bytes| target.path() == Path::new(MOUNT).join("codex/bin/codex");
    folder.as_encoded_bytes().starts_with(b"codex-arg0") && entry.link.as_ref().is_some_and(leads_to_codex)
}
