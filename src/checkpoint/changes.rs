//! What was added, changed and deleted between a checkpoint and an earlier one, or the image. Pure.

use std::path::Path;

use super::manifest::{Bytes, Change, Entry, ServiceFiles};
use super::snapshot::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Added,
    Changed,
    Deleted,
}

impl Verb {
    pub fn word(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Changed => "changed",
            Self::Deleted => "deleted",
        }
    }
}

pub struct Difference<'a> {
    pub service: &'a str,
    pub verb: Verb,
    pub(super) path: &'a Bytes,
    pub(super) entry: Option<&'a Entry>,
}

impl Difference<'_> {
    pub fn path(&self) -> &Path {
        self.path.path()
    }

    pub fn is_folder(&self) -> bool {
        self.entry.is_some_and(|entry| entry.stamp.kind().is_dir())
    }

    /// Of a file.
    pub fn size(&self) -> Option<u64> {
        Some(self.entry?.content.as_ref()?.size)
    }

    /// Of a soft link.
    pub fn target(&self) -> Option<&Path> {
        self.entry.filter(|entry| entry.stamp.kind().is_symlink())?.link.as_ref().map(Bytes::path)
    }
}

/// By service and path. Of a deleted folder, only the folder is listed.
pub fn differences<'a>(now: &'a Snapshot, before: Option<&'a Snapshot>) -> Vec<Difference<'a>> {
    static IMAGE: ServiceFiles = ServiceFiles::NONE;
    let earlier = |service: &str| before.and_then(|before| before.manifest.service(service)).unwrap_or(&IMAGE);
    now.manifest.services.iter().flat_map(|files| of_service(files, earlier(&files.service))).collect()
}

fn of_service<'a>(now: &'a ServiceFiles, before: &'a ServiceFiles) -> Vec<Difference<'a>> {
    let difference = |verb, path, entry| Difference { service: &now.service, verb, path, entry };
    let present = now.entries.iter().filter_map(|it| Some(difference(verb(it, before)?, &it.path, Some(it))));

    let was_added = |path: &Bytes| before.entry(path).is_some_and(|entry| entry.change == Change::Added);
    let is_gone = |path: &Bytes| was_added(path) && now.entry(path).is_none();
    let went_with_its_folder = |path: &Bytes| {
        let folder = Bytes::of(path.path().parent().unwrap_or(path.path()));
        is_gone(&folder) || now.has_deleted(&folder) || now.has_no_folder_above(path)
    };
    let of_task = before.entries.iter().map(|it| &it.path).filter(|path| is_gone(path) && !went_with_its_folder(path));
    let of_image = now.deleted.iter().filter(|path| !before.has_deleted(path));
    let deleted = of_task.chain(of_image).map(|path| difference(Verb::Deleted, path, None));
    let mut all = Vec::from_iter(present.chain(deleted));
    all.sort_by_key(|difference| difference.path);
    all
}

fn verb(entry: &Entry, before: &ServiceFiles) -> Option<Verb> {
    match (before.entry(&entry.path), entry.change) {
        (Some(earlier), _) => (!is_same(entry, earlier)).then_some(Verb::Changed),
        _ if before.has_deleted(&entry.path) => Some(Verb::Added),
        (None, Change::Added) => Some(Verb::Added),
        (None, Change::Changed) => Some(Verb::Changed),
        (None, Change::Touched) => None,
    }
}

/// Times do not count: a folder's change with what is in it.
fn is_same(entry: &Entry, other: &Entry) -> bool {
    let has_same_target = !entry.stamp.kind().is_symlink() || entry.link == other.link;
    let has_same_content = entry.content == other.content && entry.xattrs == other.xattrs;
    entry.stamp.has_type_owner_and_mode_of(&other.stamp) && has_same_target && has_same_content
}
