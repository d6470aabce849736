//! What has to be deleted and put back, so that a container's files are those of a restore point again. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::manifest::{Bytes, Change, Entry, ServiceFiles, Stamp};
use super::scan::Changes;
use crate::warden::{Author, Seen};

/// The writes that outlast an undo.
#[derive(Clone, Default)]
pub struct KeptWrites(BTreeMap<Bytes, bool>);

impl KeptWrites {
    pub fn of(seen: &Seen) -> Self {
        let mut kept = Self::default();
        kept.add(seen);
        kept
    }

    pub(super) fn knows_of_any_in(&self, folder: &Bytes) -> bool {
        let prefix = Bytes([&folder.0[..], b"/"].concat());
        self.0.range(&prefix..).next().is_some_and(|(path, _)| path.0.starts_with(&prefix.0))
    }

    /// A task's daemons keep theirs. A service's are the tests' doing, but a database would not survive their loss.
    pub fn add(&mut self, seen: &Seen) {
        let keeps = |author| author == Author::Daemons || (author == Author::Services && seen.service_keeps_a_store);
        self.0.extend(seen.writes.iter().map(|(path, author)| (Bytes(path.0.clone()), keeps(*author))));
    }
}

#[derive(Default)]
pub struct Plan<'a> {
    /// Without what is below them.
    pub deletions: Vec<&'a Bytes>,
    pub from_store: Vec<&'a Entry>,
    /// Each with what the image has below it.
    pub from_image: Vec<&'a Bytes>,
    /// Folders that are to get the image's owner, mode and time.
    pub folders: Vec<(&'a Bytes, Stamp)>,
    /// Files that have changed, and were not saved.
    pub lost: Vec<&'a Bytes>,
}

pub struct Planner<'a> {
    pub before: &'a ServiceFiles,
    pub unsaved: &'a BTreeMap<Bytes, Stamp>,
    pub now: &'a Changes,
    pub kept: &'a KeptWrites,
}

impl<'a> Planner<'a> {
    pub fn plan(&self) -> Plan<'a> {
        let mut plan = Plan::default();
        let mut doomed = BTreeSet::new();
        let mut holds_kept = BTreeSet::new();
        for (path, found) in &self.now.found {
            let entry = self.before.entry(path);
            let is_folder = found.stamp.kind().is_dir();
            let original_folder = found.original.filter(|original| original.kind().is_dir());
            match (entry, self.unsaved.get(path)) {
                _ if self.is_kept(path) => holds_kept.extend(path.path().ancestors()),
                (Some(entry), _) if entry.stamp == found.stamp => {}
                (Some(entry), _) => {
                    plan.from_store.push(entry);
                    if entry.stamp.kind().is_dir() && original_folder.is_some() && !is_folder {
                        plan.from_image.push(path);
                    }
                }
                (None, Some(stamp)) => {
                    if stamp.kind().is_file() && *stamp != found.stamp {
                        plan.lost.push(path);
                    }
                }
                (None, None) if found.change == Change::Added || !self.had_original(path) => {
                    doomed.insert(path);
                }
                (None, None) => match original_folder {
                    Some(original) if is_folder => plan.folders.push((path, original)),
                    _ => plan.from_image.push(path),
                },
            }
        }
        doomed.retain(|path| !holds_kept.contains(path.path()));
        let goes_with_its_folder =
            |path: &Bytes| path.path().parent().is_some_and(|it| doomed.contains(&Bytes::of(it)));
        plan.deletions = doomed.iter().copied().filter(|path| !goes_with_its_folder(path)).collect();

        let is_gone = |path: &Bytes| !self.now.found.contains_key(path) && !self.is_kept(path);
        plan.from_store.extend(self.before.entries.iter().filter(|entry| is_gone(&entry.path)));
        plan.from_store.sort_by_key(|entry| &entry.path);
        plan.from_image.extend(self.now.deleted.iter().filter(|path| self.had_original(path) && !self.is_kept(path)));
        let unsaved_files = self.unsaved.iter().filter(|(_, stamp)| stamp.kind().is_file());
        plan.lost.extend(unsaved_files.map(|(path, _)| path).filter(|path| is_gone(path)));
        plan
    }

    /// Whether what the image has at this path was there before, if only as a folder that the agent has changed.
    pub fn had_original(&self, path: &Bytes) -> bool {
        let is_replaced = self.before.entry(path).is_some_and(|entry| !entry.stamp.kind().is_dir());
        let is_hidden = self.before.has_deleted(path) || self.before.has_no_folder_above(path);
        !is_replaced && !is_hidden && !self.unsaved.contains_key(path)
    }

    /// What is in a new folder counts as its maker's, since it may have come before the folder was watched.
    pub fn is_kept(&self, path: &Bytes) -> bool {
        if self.kept.0.is_empty() {
            return false;
        }
        let is_new = |folder: &Bytes| {
            self.before.entry(folder).is_none()
                && self.now.found.get(folder).is_some_and(|it| it.change == Change::Added)
        };
        let new_folders = path.path().ancestors().skip(1).map(Bytes::of).take_while(is_new);
        [path.clone()].into_iter().chain(new_folders).find_map(|it| self.kept.0.get(&it).copied()).unwrap_or(false)
    }
}
