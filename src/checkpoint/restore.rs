//! Gives a new sandbox the files of a checkpoint.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::FileType;
use tar::EntryType;

use super::browser::Browser;
use super::hosts;
use super::listing::ImageListings;
use super::manifest::{Bytes, Change, Entry, ServiceFiles};
use super::masks::Masks;
use super::put_back::Saved;
use super::scan::{Changes, Reach, Scan};
use super::seeds::Seeds;
use super::settling::settled;
use super::snapshot::Snapshot;
use super::store::Store;
use crate::engine::{Archive, Attributes};
use crate::error::{Context, Error, Result};
use crate::record::{CheckpointRecord, ServiceReadBack, while_others_run};
use crate::sandbox::{Adoption, Halt, Sandbox, SandboxSpec, Sandboxes};
use crate::task::{Healthcheck, MAIN_SERVICE};

const MAX_NAMED_PATHS: usize = 3;

pub struct Restore<'a> {
    pub sandboxes: &'a dyn Sandboxes,
    pub spec: &'a SandboxSpec<'a>,
    pub checkpoint: &'a CheckpointRecord,
    pub masks: &'a Masks,
    pub images: &'a ImageListings,
    /// Those that had passed in the original. Some tasks start their daemon with one.
    pub healthchecks: Vec<&'a Healthcheck>,
}

pub struct Restored {
    /// It takes the place of the one that was given, and is fenced as the spec asks.
    pub sandbox: Arc<dyn Sandbox>,
    /// Where it may differ from the original, in words.
    pub notes: Vec<String>,
    /// Why a healthcheck no longer passes.
    pub unhealthy: Option<String>,
}

/// A service on its way back.
struct Service {
    files: Arc<ServiceFiles>,
    /// Empty unless it may be seeded again.
    seeds: Seeds,
}

impl Restore<'_> {
    /// `sandbox` is new, and was started from the spec.
    pub async fn run(&self, sandbox: Arc<dyn Sandbox>, snapshot: Snapshot) -> Result<Restored, Halt> {
        while_others_run(|| snapshot.verify())?;
        let snapshot = snapshot.unmasked(self.masks);
        let mut notes = notes(&*sandbox, &snapshot, self.masks);
        let saved = Saved { store: &snapshot.store, masks: self.masks };
        let areas = sandbox.areas();
        let mut services = Vec::new();
        let mut to_stop = Vec::new();
        // Sidecars come first, since they may still be writing to a volume that is read through the main container.
        for files in snapshot.manifest.services.into_iter().rev() {
            let name = files.service.clone();
            // A sidecar that had ended in the meantime, or that the task no longer has, needs none of its files.
            if !areas.services.iter().any(|(service, _)| *service == name) {
                continue;
            }
            let mut seeds = Seeds::default();
            if let Some(mut container) = settled(&*sandbox, &name, self.checkpoint).await? {
                let cleared = self.clear(&*sandbox, &mut container, &files, saved).await;
                seeds = cleared.context(|| format!("cannot make room in the service {name}"))?;
                // A daemon such as a database reads its files when it starts.
                if container.sees_processes_of_task() && self.had_daemon(&name) {
                    to_stop.push(name);
                }
            }
            services.insert(0, Service { files: Arc::new(files), seeds });
        }
        let sandbox = self.upload(sandbox, &services, &to_stop, &snapshot.store).await?;

        for Service { files, .. } in &services {
            if let Some(mut container) = self.open(&*sandbox, &files.service, &to_stop).await? {
                hosts::put_back(&mut container, files, saved).await?;
            }
        }
        let healthchecks = if self.had_daemon(MAIN_SERVICE) { &self.healthchecks[..] } else { &[] };
        let unhealthy = sandbox.first_unhealthy(healthchecks).await?;
        for service in services.iter().filter(|it| self.may_be_seeded(&*sandbox, &it.files.service)) {
            notes.extend(self.undo_second_start(&*sandbox, service, saved).await?);
        }
        Ok(Restored { sandbox, notes, unhealthy })
    }

    fn had_daemon(&self, service: &str) -> bool {
        self.checkpoint.daemons_of(service).next().is_some()
    }

    /// Whether a daemon's start can write to the service's files, or to the volumes that are read through it.
    fn may_be_seeded(&self, sandbox: &dyn Sandbox, service: &str) -> bool {
        let had_any_daemon = self.checkpoint.processes.iter().any(|process| !process.of_agent);
        self.had_daemon(service) || (had_any_daemon && !volumes_of(sandbox, service).is_empty())
    }

    /// Deletes what the original did not have, and writes what a tar cannot carry.
    async fn clear(
        &self,
        sandbox: &dyn Sandbox,
        container: &mut Browser,
        files: &ServiceFiles,
        saved: Saved<'_>,
    ) -> Result<Seeds> {
        let own = self.scan(sandbox, container, &files.service).await?.found;
        let mut seeds = Seeds::default();
        if self.may_be_seeded(sandbox, &files.service) {
            seeds = Seeds::read(container, &own).await?;
        }
        let extra = own.iter().filter(|(path, it)| it.change == Change::Added && files.entry(path).is_none());
        let sparse = Vec::from_iter(files.entries.iter().filter(|entry| entry.is_sparse()).map(|entry| &entry.path));
        // A sparse file gets a new inode, which the daemon that still runs does not have open.
        let doomed = extra.map(|(path, _)| path).chain(&files.deleted).chain(sparse.iter().copied());
        container.delete(&Vec::from_iter(doomed)).await?;
        if !sparse.is_empty() {
            // The engine would fill their holes, and a warden cannot run in a container that is stopped.
            sandbox.fence(&self.spec.network).await?;
            let places = BTreeSet::from_iter(sparse.iter().flat_map(|path| path.path().ancestors()).map(Bytes::of));
            let entries = Vec::from_iter(places.iter().filter_map(|place| files.entry(place)));
            let nodes = saved.write(container, files, &entries).await?;
            container.set_attributes(&nodes).await?;
        }
        Ok(seeds)
    }

    /// The services in `to_stop` are stopped meanwhile.
    async fn upload(
        &self,
        sandbox: Arc<dyn Sandbox>,
        services: &[Service],
        to_stop: &[String],
        store: &Arc<Store>,
    ) -> Result<Arc<dyn Sandbox>> {
        for service in to_stop.iter().rev() {
            sandbox.stop(service).await?;
        }
        // A healthcheck, or a sidecar that restarts, may run the agent's files as soon as they are there.
        // A stopped container that is alone has no network to fence until it is adopted.
        if to_stop.is_empty() || sandbox.read_back().len() > 1 {
            sandbox.fence(&self.spec.network).await?;
        }
        for service in services {
            let name = &service.files.service;
            let files = service.files.clone();
            let store = store.clone();
            let masks = self.masks.clone();
            let fill = move |archive: &mut Archive| {
                let mut entries = files.entries.iter().filter(|entry| !entry.is_sparse());
                entries.try_for_each(|entry| add(archive, entry, &store, &masks))
            };
            let upload = sandbox.upload_to_root(name, Box::new(fill));
            upload.await.context(|| format!("cannot give the service {name} its files back"))?;
        }
        if to_stop.is_empty() {
            return Ok(sandbox);
        }
        match self.sandboxes.adopt(self.spec, &sandbox.read_back()).await? {
            Adoption::Running { sandbox, .. } => sandbox.fence(&self.spec.network).await.map(|_| sandbox),
            Adoption::Gone(loss) => Err(loss.to_error()),
        }
    }

    /// Waits for the entrypoint of a service that is among the `restarted`.
    async fn open(&self, sandbox: &dyn Sandbox, service: &str, restarted: &[String]) -> Result<Option<Browser>> {
        if restarted.iter().any(|name| name == service) {
            return settled(sandbox, service, self.checkpoint).await;
        }
        let Some(process) = sandbox.browse(service).await? else { return Ok(None) };
        Browser::open(process).await.map(Some)
    }

    /// Returns a note on what stays changed.
    async fn undo_second_start(
        &self,
        sandbox: &dyn Sandbox,
        service: &Service,
        saved: Saved<'_>,
    ) -> Result<Option<String>> {
        let name = &service.files.service;
        let Some(mut container) = self.open(sandbox, name, &[]).await? else { return Ok(None) };
        let now = self.scan(sandbox, &mut container, name).await?;
        let left = service.seeds.put_back(&mut container, &service.files, &now, saved).await;
        let left = left.context(|| format!("cannot undo what the start of the service {name} wrote over"))?;
        if left.is_empty() {
            return Ok(None);
        }
        let named = Vec::from_iter(left.iter().take(MAX_NAMED_PATHS).map(|it| format!("{:.200}", it.path().display())));
        let more = if left.len() > named.len() { " and more" } else { "" };
        Ok(Some(format!("the new start of {name} changed the restored {}{more}", named.join(", "))))
    }

    async fn scan(&self, sandbox: &dyn Sandbox, container: &mut Browser, service: &str) -> Result<Changes> {
        let read_back = sandbox.read_back().into_iter().find(|it| it.service == service).unwrap_or_default();
        let image = self.images.of(&read_back.image_id);
        let volumes = volumes_of(sandbox, service);
        let changes = Scan::new(sandbox, service, container, &image, Reach::Portable).run(&volumes).await;
        sandbox.close_images().await?;
        changes
    }
}

fn volumes_of(sandbox: &dyn Sandbox, service: &str) -> Vec<PathBuf> {
    sandbox.areas().services.into_iter().find(|(name, _)| name == service).unwrap_or_default().1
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
    let (size, content): (u64, Box<dyn Read>) = match &entry.content {
        Some(content) if kind == EntryType::Regular => (content.size, Box::new(content.reader(store, masks))),
        _ => (0, Box::new(io::empty())),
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
