//! Reads what differs from the images out of a sandbox whose agent is still.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use super::browser::{Browser, PATHS_IN_A_REQUEST, Piece};
use super::content::{Content, ContentWriter, Part};
use super::hosts;
use super::listing::{ImageListing, ImageListings};
use super::manifest::{Bytes, Change, Entry, HostsFile, Manifest, ServiceFiles, Stamp};
use super::masks::Masker;
use super::scan::{Changes, Found, Reach, Scan};
use super::store::NewPack;
use crate::error::{Error, Result};
use crate::record::{LiveProcess, ServiceReadBack};
use crate::sandbox::Sandbox;
use crate::warden::{Node, Owner};

const MAX_LEFT_OUT: usize = 50;
/// The folder in memory that every container has.
pub const SHARED_MEMORY: &str = "/dev/shm";

pub struct Capture<'a, 'b> {
    pub sandbox: &'a dyn Sandbox,
    pub pack: &'a mut NewPack<'b>,
    pub masker: &'a Masker<'a>,
    /// The checkpoint before. A file whose stamp is the same there is not read again.
    pub previous: Option<&'a Manifest>,
    pub max_mb: u64,
    /// A whole capture leaves the largest files out if need be, where a portable one fails.
    pub reach: Reach,
    pub captured: Captured,
}

#[derive(Default)]
pub struct Captured {
    pub manifest: Manifest,
    pub changed_bytes: u64,
    pub processes: Vec<LiveProcess>,
    pub left_out: Vec<String>,
    /// What a whole capture has found and does not hold.
    pub unsaved: BTreeMap<Bytes, Stamp>,
    /// The private mounts that it holds.
    pub mounts: Vec<Bytes>,
}

/// An entry that may still lack its content.
struct Pending {
    entry: Entry,
    shared_inode: Option<(u64, u64)>,
}

impl Capture<'_, '_> {
    pub async fn run(mut self, images: &ImageListings, is_wanted: impl Fn(&str) -> bool) -> Result<Captured> {
        let areas = self.sandbox.areas();
        let containers = self.sandbox.read_back();
        self.captured.left_out = areas.left_out;
        for (service, volumes) in areas.services.iter().filter(|(service, _)| is_wanted(service)) {
            let container = containers.iter().find(|it| it.service == *service).expect("each service has a container");
            self.add_service(container, volumes, &images.of(&container.image_id)).await?;
        }
        self.captured.left_out.truncate(MAX_LEFT_OUT);
        self.captured.manifest.check().map_err(|error| Error::rejected(error.to_string()))?;
        Ok(self.captured)
    }

    async fn add_service(
        &mut self,
        container: &ServiceReadBack,
        volumes: &[PathBuf],
        image: &ImageListing,
    ) -> Result<()> {
        let ServiceReadBack { service, container_id, image_id, .. } = container;
        let Some(process) = self.sandbox.browse(service).await? else {
            self.captured.left_out.push(format!("the service {service}, which did not run"));
            return Ok(());
        };
        let mut browser = Browser::open(process).await?;
        for (owner, command) in &browser.survey.processes {
            let command = self.text(command.as_bytes());
            self.captured.processes.push(LiveProcess {
                service: service.clone(),
                of_agent: *owner != Owner::Task,
                command,
            });
        }
        let Changes { mut found, mut deleted } =
            Scan::new(self.sandbox, service, &mut browser, image, self.reach).run(volumes).await?;
        if self.reach == Reach::Whole {
            self.captured.mounts = browser.survey.private_mounts.iter().map(|it| Bytes(it.0.clone())).collect();
            self.set_aside_unsaved(&mut found);
        } else if browser.has_private_mount(SHARED_MEMORY)
            && !browser.list(&[&Bytes(SHARED_MEMORY.into())]).await?.is_empty()
        {
            self.captured.left_out.push(format!("the files in {SHARED_MEMORY} of {service}"));
        }
        for (path, special) in found.extract_if(.., |_, it| !it.stamp.can_be_held()) {
            // A socket goes with its process, which is listed.
            if !special.stamp.kind().is_socket() {
                self.captured.left_out.push(format!("the device {} of {service}", self.text(&path.0)));
            }
            if special.change == Change::Changed {
                deleted.push(path);
            }
        }
        deleted.sort();
        self.count_bytes(&found)?;

        let previous = self.previous.and_then(|it| it.service(service)).filter(|it| it.container_id == *container_id);
        let mut pending = self.describe(found, previous, &mut browser).await?;
        self.read_files(&mut pending, &mut browser).await?;
        let entries = self.finish(pending);
        let hosts = self.hosts_file(&mut browser).await?;
        let service = service.clone();
        let container_id = container_id.clone();
        let image_id = image_id.clone();
        let image_content = container.image_content.clone();
        self.captured.manifest.services.push(ServiceFiles {
            service,
            container_id,
            image_id,
            image_content,
            entries,
            deleted,
            hosts,
            originals: BTreeMap::new(),
        });
        Ok(())
    }

    async fn hosts_file(&mut self, browser: &mut Browser) -> Result<Option<HostsFile>> {
        let Some(hosts) = hosts::read(browser).await? else { return Ok(None) };
        let mut writer = ContentWriter::new(self.pack, self.masker);
        writer.push(hosts.text.as_bytes())?;
        let content = writer.finish()?;
        Ok(Some(HostsFile { content, hostname: self.text(hosts.hostname.as_bytes()) }))
    }

    fn set_aside_unsaved(&mut self, found: &mut BTreeMap<Bytes, Found>) {
        let size_of = |it: &Found| if it.stamp.kind().is_file() { it.stamp.size } else { 0 };
        let mut sizes = Vec::from_iter(found.values().map(size_of));
        sizes.sort_unstable();
        let too_large = first_beyond(&sizes, self.max_mb << 20);
        let is_unsaved = |it: &Found| !it.stamp.can_be_held() || too_large.is_some_and(|size| size_of(it) >= size);
        self.captured.unsaved.extend(found.extract_if(.., |_, it| is_unsaved(it)).map(|(path, it)| (path, it.stamp)));
    }

    /// Before anything is read, so that a sparse file of a terabyte costs no time.
    fn count_bytes(&mut self, found: &BTreeMap<Bytes, Found>) -> Result<()> {
        let mut inodes = HashSet::new();
        let mut files = Vec::new();
        for (path, file) in found.iter().filter(|(_, it)| it.stamp.kind().is_file()) {
            let is_first_name = file.shared_inode.is_none_or(|inode| inodes.insert(inode));
            if is_first_name {
                files.push((path, file));
            }
        }
        let sizes = files.iter().map(|(_, file)| file.stamp.size);
        self.captured.changed_bytes = sizes.fold(self.captured.changed_bytes, u64::saturating_add);
        let mb = self.captured.changed_bytes.div_ceil(1 << 20);
        match files.iter().max_by_key(|(_, file)| file.stamp.size) {
            Some((largest, _)) if mb > self.max_mb => Err(Error::rejected(format!(
                "the changed files have {mb} MiB, and `lhtb_docker.max_checkpoint_mb` is {}; the largest is {}",
                self.max_mb,
                self.text(&largest.0)
            ))),
            _ => Ok(()),
        }
    }

    /// Returns the entries by path. Only those that `previous` has as they are now come with their content.
    async fn describe(
        &self,
        found: BTreeMap<Bytes, Found>,
        previous: Option<&ServiceFiles>,
        browser: &mut Browser,
    ) -> Result<Vec<Pending>> {
        let mapped = HashSet::<_>::from_iter(browser.survey.mapped_files.iter().map(|path| Bytes(path.0.clone())));
        let is_stored = |content: &Content| content.chunks.iter().all(|id| self.pack.store.has(id));
        let mut pending = Vec::new();
        let mut unknown = Vec::new();
        for (path, now) in &found {
            let known = if mapped.contains(path) { None } else { previous.and_then(|files| files.entry(path)) };
            match known.filter(|entry| entry.stamp == now.stamp && entry.content.iter().all(is_stored)) {
                Some(entry) => pending.push(Pending { entry: entry.clone(), shared_inode: now.shared_inode }),
                None => unknown.push(path),
            }
        }
        for node in browser.describe(&unknown).await? {
            // One of the task's processes may have put something else in its place.
            if let Some(before) = found.get(&Bytes::path_of(&node))
                && before.stamp.kind() == Stamp::of(&node).kind()
            {
                pending.push(Pending::of(node, before.change));
            }
        }
        pending.sort_by(|a, b| a.entry.path.cmp(&b.entry.path));
        Ok(pending)
    }

    /// Reads a file with several names once.
    async fn read_files(&mut self, pending: &mut [Pending], browser: &mut Browser) -> Result<()> {
        let mut inodes = HashSet::new();
        let mut unread = Vec::new();
        for file in pending.iter_mut().filter(|it| it.entry.stamp.kind().is_file()) {
            let is_first_name = file.shared_inode.is_none_or(|inode| inodes.insert(inode));
            if is_first_name && file.entry.content.is_none() {
                unread.push(&mut file.entry);
            }
        }
        for entries in unread.chunks_mut(PATHS_IN_A_REQUEST) {
            browser.ask_to_read(entries.iter().map(|entry| entry.path.blob()).collect()).await;
            for entry in entries {
                entry.content = receive_file(browser, self.pack, self.masker).await?;
            }
        }
        Ok(())
    }

    /// Links each further name of a file to its first, and drops the files that have gone.
    fn finish(&self, pending: Vec<Pending>) -> Vec<Entry> {
        let mut entries = Vec::<Entry>::new();
        let mut first_names = HashMap::<_, usize>::new();
        for Pending { mut entry, shared_inode } in pending {
            if entry.stamp.kind().is_file() {
                let first = shared_inode.and_then(|inode| first_names.get(&inode)).map(|&index| &entries[index]);
                entry.link = first.map(|first| first.path.clone());
                entry.content = first.map_or(entry.content, |first| first.content.clone());
                if entry.content.is_none() {
                    continue;
                }
                if let Some(inode) = shared_inode
                    && entry.link.is_none()
                {
                    first_names.insert(inode, entries.len());
                }
            }
            entries.push(entry);
        }
        entries
    }

    fn text(&self, bytes: &[u8]) -> String {
        let mut bytes = bytes.to_vec();
        self.masker.mask(&mut bytes, usize::MAX, 0);
        format!("{:.200}", String::from_utf8_lossy(&bytes))
    }
}

/// The size that takes their sum past `max_bytes`.
fn first_beyond(sizes: &[u64], max_bytes: u64) -> Option<u64> {
    let mut total = 0_u64;
    for &size in sizes {
        total = total.saturating_add(size);
        if total > max_bytes {
            return Some(size);
        }
    }
    None
}

pub(super) async fn receive_file(
    browser: &mut Browser,
    pack: &mut NewPack<'_>,
    masker: &Masker<'_>,
) -> Result<Option<Content>> {
    let mut writer = ContentWriter::new(pack, masker);
    loop {
        match browser.next_piece().await? {
            Piece::Part(Part::Data(bytes)) => writer.push(&bytes)?,
            Piece::Part(Part::Hole(length)) => writer.push_hole(length)?,
            Piece::EndOfFile => return writer.finish().map(Some),
            Piece::FileIsGone => return Ok(None),
        }
    }
}

impl Pending {
    fn of(node: Node, change: Change) -> Self {
        let stamp = Stamp::of(&node);
        let link = stamp.kind().is_symlink().then_some(Bytes(node.link_target.0));
        let xattrs = node.xattrs.into_iter().map(|(name, value)| (Bytes(name.0), Bytes(value.0))).collect();
        let entry = Entry { path: Bytes(node.path.0), change, stamp, content: None, link, xattrs };
        Self { entry, shared_inode: node.shared_inode }
    }
}
