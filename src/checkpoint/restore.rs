//! Gives a new sandbox the files of a checkpoint.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::FileType;
use tar::EntryType;
use tokio::time::Instant;

use super::browser::Browser;
use super::listing::ImageListings;
use super::manifest::{Bytes, Change, Entry, ServiceFiles};
use super::masks::Masks;
use super::scan::{Reach, Scan};
use super::snapshot::Snapshot;
use super::store::Store;
use crate::engine::{Archive, Attributes};
use crate::error::{Context, Error, Result};
use crate::record::{CheckpointRecord, ServiceReadBack, while_others_run};
use crate::sandbox::{Adoption, Sandbox, SandboxSpec, Sandboxes};

/// How long an entrypoint gets to end the work that it had ended in the original.
const SETTLING: Duration = Duration::from_secs(30);
const SETTLING_PAUSE: Duration = Duration::from_millis(500);

pub struct Restored {
    /// It takes the place of the one that was given, and is fenced as the spec asks.
    pub sandbox: Arc<dyn Sandbox>,
    /// Where it may differ from the original, in words.
    pub notes: Vec<String>,
}

/// `sandbox` is new, and was started from `spec`.
pub async fn restore(
    sandboxes: &dyn Sandboxes,
    spec: &SandboxSpec<'_>,
    mut sandbox: Arc<dyn Sandbox>,
    snapshot: Snapshot,
    checkpoint: &CheckpointRecord,
    masks: &Masks,
    images: &ImageListings,
) -> Result<Restored> {
    while_others_run(|| snapshot.verify())?;
    let snapshot = snapshot.unmasked(masks);
    let notes = notes(&*sandbox, &snapshot, masks);
    let areas = sandbox.areas();
    let mut has_stopped_any = false;
    let mut uploads = Vec::new();
    for files in snapshot.manifest.services {
        let service = &files.service;
        let had_daemon = checkpoint.processes.iter().any(|it| !it.of_agent && it.service == *service);
        // A sidecar that had ended in the meantime, or that the task no longer has, needs none of its files.
        let Some((_, volumes)) = areas.services.iter().find(|(name, _)| name == service) else { continue };
        let cleared = clear(&*sandbox, images, &files, volumes, had_daemon).await;
        sandbox.close_images().await?;
        // A daemon such as a database reads its files when it starts.
        if cleared.context(|| format!("cannot make room in the service {service}"))? && had_daemon {
            sandbox.stop(service).await?;
            has_stopped_any = true;
        }
        uploads.push(files);
    }
    // A healthcheck, or a sidecar that restarts, may run the agent's files as soon as they are there.
    // A stopped container that is alone has no network to fence until it is adopted.
    if !has_stopped_any || sandbox.read_back().len() > 1 {
        sandbox.fence(&spec.network).await?;
    }
    for files in uploads {
        let service = files.service.clone();
        let store = snapshot.store.clone();
        let masks = masks.clone();
        let fill =
            move |archive: &mut Archive| files.entries.iter().try_for_each(|it| add(archive, it, &store, &masks));
        let upload = sandbox.upload_to_root(&service, Box::new(fill));
        upload.await.context(|| format!("cannot give the service {service} its files back"))?;
    }
    if has_stopped_any {
        sandbox = match sandboxes.adopt(spec, &sandbox.read_back()).await? {
            Adoption::Running { sandbox, .. } => sandbox,
            Adoption::Gone(loss) => return Err(loss.to_error()),
        };
        sandbox.fence(&spec.network).await?;
    }
    Ok(Restored { sandbox, notes })
}

/// Deletes what the original did not have. Returns whether processes of the task's run in the service.
async fn clear(
    sandbox: &dyn Sandbox,
    images: &ImageListings,
    files: &ServiceFiles,
    volumes: &[PathBuf],
    had_daemon: bool,
) -> Result<bool> {
    let give_up = Instant::now() + SETTLING;
    let mut browser = loop {
        let Some(process) = sandbox.browse(&files.service).await? else { return Ok(false) };
        let browser = Browser::open(process).await?;
        if had_daemon || !browser.sees_processes_of_task() || Instant::now() > give_up {
            break browser;
        }
        tokio::time::sleep(SETTLING_PAUSE).await;
    };
    let container = sandbox.read_back().into_iter().find(|it| it.service == files.service).unwrap_or_default();
    let image = images.of(&container.image_id);
    let own = Scan::new(sandbox, &files.service, &mut browser, &image, Reach::Portable).run(volumes).await?.found;
    let extra = own.iter().filter(|(path, it)| it.change == Change::Added && files.entry(path).is_none());
    browser.delete(&Vec::from_iter(extra.map(|(path, _)| path).chain(&files.deleted))).await?;
    Ok(browser.sees_processes_of_task())
}

fn add(archive: &mut Archive, entry: &Entry, store: &Store, masks: &Masks) -> Result<()> {
    let (kind, link) = match (entry.stamp.kind(), &entry.link) {
        (FileType::Directory, _) => (EntryType::Directory, None),
        (FileType::Fifo, _) => (EntryType::Fifo, None),
        (FileType::Symlink, target) => (EntryType::Symlink, target.as_ref().map(Bytes::path)),
        (_, Some(first_name)) => (EntryType::Link, Some(first_name.relative())),
        (_, None) => (EntryType::Regular, None),
    };
    let xattr = |(name, value): &(Bytes, Bytes)| Some((String::from_utf8(name.0.clone()).ok()?, value.0.clone()));
    let attributes = Attributes {
        kind,
        mode: entry.stamp.mode & 0o7777,
        uid: entry.stamp.uid.into(),
        gid: entry.stamp.gid.into(),
        mtime: Duration::from_nanos(entry.stamp.mtime),
        // A tar cannot name the others.
        xattrs: entry.xattrs.iter().filter_map(xattr).filter(|(name, _)| !name.contains('=')).collect(),
    };
    let (size, content): (u64, Box<dyn Read>) = match entry.content.as_ref().filter(|_| kind == EntryType::Regular) {
        Some(content) => (content.size, Box::new(content.reader(store, masks))),
        None => (0, Box::new(io::empty())),
    };
    archive
        .exact_entry(entry.path.relative(), &attributes, link, size, content)
        .map_err(|it| Error::failed(it.to_string()))
}

fn notes(sandbox: &dyn Sandbox, snapshot: &Snapshot, masks: &Masks) -> Vec<String> {
    let containers = sandbox.read_back();
    let mut notes = BTreeSet::new();
    for files in &snapshot.manifest.services {
        let service = &files.service;
        let has_its_image = |it: &ServiceReadBack| it.has_image(&files.image_id, files.image_content.as_ref());
        if containers.iter().any(|it| it.service == *service && !has_its_image(it)) {
            notes.insert(format!("its checkpoint was restored onto another build of the image of {service}"));
        }
    }
    for mark in snapshot.marks().filter(|mark| masks.original(mark).is_none()) {
        let stand_in = if masks.value(mark).is_some() { "another value" } else { "stars" };
        notes.insert(format!("its restored files have {stand_in} for the secret {}", mark.variable));
    }
    notes.into_iter().collect()
}
