//! Finds the paths of a container that differ from its image, by walking both side by side.
//!
//! The engine's own `diff` is no help: some storage drivers miss an edit that keeps a file's size and time.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use super::browser::{Browser, MAX_PATHS, PATHS_IN_A_REQUEST, too_many_paths};
use super::listing::ImageListing;
use super::manifest::{Bytes, Change, Stamp};
use crate::error::Result;
use crate::sandbox::Sandbox;
use crate::sandbox::paths::{RECEIPTS, TESTS, VERIFIER_LOGS};
use crate::task::MAIN_SERVICE;
use crate::warden::{self, Node};

/// What the engine or the runner makes anew for each container.
pub const MADE_ANEW: [&str; 3] = ["/.dockerenv", "/etc/mtab", RECEIPTS];
/// In the main container, these are emptied around each grading.
const GRADERS_FOLDERS: [&str; 2] = [TESTS, VERIFIER_LOGS];

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// What can be given to another container.
    Portable,
    /// All that a process in the container can write to, but for the host's folders.
    Whole,
}

pub struct Found {
    pub change: Change,
    pub stamp: Stamp,
    pub shared_inode: Option<(u64, u64)>,
    /// What the image has there.
    pub original: Option<Stamp>,
}

#[derive(Default)]
pub struct Changes {
    pub found: BTreeMap<Bytes, Found>,
    pub deleted: Vec<Bytes>,
}

pub struct Scan<'a> {
    sandbox: &'a dyn Sandbox,
    service: &'a str,
    container: &'a mut Browser,
    image: &'a ImageListing,
    reach: Reach,
    /// Whether to list a folder that the image does not have.
    enters: &'a (dyn Fn(&Bytes) -> bool + Sync),
    /// Opened when a folder is not in the listing yet.
    image_browser: Option<Browser>,
    /// Each with whether the image has it too.
    unvisited: Vec<(Bytes, bool)>,
    changes: Changes,
}

impl<'a> Scan<'a> {
    pub fn new(
        sandbox: &'a dyn Sandbox,
        service: &'a str,
        container: &'a mut Browser,
        image: &'a ImageListing,
        reach: Reach,
    ) -> Self {
        let unvisited = vec![(Bytes(b"/".into()), true)];
        Self {
            sandbox,
            service,
            container,
            image,
            reach,
            enters: &|_| true,
            image_browser: None,
            unvisited,
            changes: Changes::default(),
        }
    }

    pub fn entering(self, enters: &'a (dyn Fn(&Bytes) -> bool + Sync)) -> Self {
        Self { enters, ..self }
    }

    /// All that is in `volumes` counts as added. The caller closes the sandbox's images afterwards.
    pub async fn run(mut self, volumes: &[PathBuf]) -> Result<Changes> {
        let mut volumes = Vec::from_iter(volumes.iter().map(|it| Bytes::of(&PathBuf::from_iter(it.components()))));
        if self.reach == Reach::Whole {
            volumes.extend(self.container.survey.private_mounts.iter().map(|place| Bytes(place.0.clone())));
        }
        let held = Vec::from_iter(volumes.iter().filter(|place| self.is_held(place)));
        for root in self.container.describe(&held).await? {
            self.compare(root, None);
        }
        while !self.unvisited.is_empty() {
            let folders = self.unvisited.split_off(self.unvisited.len().saturating_sub(PATHS_IN_A_REQUEST));
            let mut listed = self.list(&folders).await?;
            for (folder, is_in_image) in folders {
                self.visit(&folder, is_in_image, listed.remove(&folder).unwrap_or_default());
            }
            if self.changes.found.len() + self.changes.deleted.len() > MAX_PATHS {
                return Err(too_many_paths());
            }
        }
        self.changes.deleted.sort();
        Ok(self.changes)
    }

    /// Returns what the container has in each folder, and adds what the image has there to its listing.
    async fn list(&mut self, folders: &[(Bytes, bool)]) -> Result<HashMap<Bytes, Vec<Node>>> {
        let all = Vec::from_iter(folders.iter().map(|(folder, _)| folder));
        let of_image = folders.iter().filter(|(folder, is_in_image)| *is_in_image && !self.image.has(folder));
        let unlisted = Vec::from_iter(of_image.map(|(folder, _)| folder));
        if self.image_browser.is_none() && !unlisted.is_empty() {
            self.image_browser = Some(Browser::open(self.sandbox.browse_image(self.service).await?).await?);
        }
        let list_image = async {
            let Some(browser) = &mut self.image_browser else { return Ok(Vec::new()) };
            browser.list(&unlisted).await
        };
        let (present, original) = tokio::try_join!(self.container.list(&all), list_image)?;
        let mut original = by_folder(original);
        for folder in unlisted {
            let nodes = original.remove(folder).unwrap_or_default().into_iter().filter(|node| !node.is_mount);
            self.image.add(folder.clone(), nodes.map(|node| (name_of(&node).into(), Stamp::of(&node))).collect());
        }
        Ok(by_folder(present))
    }

    fn visit(&mut self, folder: &Bytes, is_in_image: bool, nodes: Vec<Node>) {
        let mut originals = if is_in_image { self.image.names_in(folder) } else { HashMap::new() };
        for node in nodes {
            let original = originals.remove(name_of(&node));
            if !node.is_mount && self.is_held(&Bytes::path_of(&node)) {
                self.compare(node, original);
            }
        }
        let gone = originals.into_keys().map(|name| Bytes::of(&folder.path().join(Bytes(name.into()).path())));
        let gone = Vec::from_iter(gone.filter(|path| self.is_held(path)));
        self.changes.deleted.extend(gone);
    }

    fn compare(&mut self, node: Node, original: Option<Stamp>) {
        let stamp = Stamp::of(&node);
        let path = Bytes(node.path.0);
        let is_same = original == Some(stamp);
        let is_in_image = original.is_some_and(|it| it.kind().is_dir());
        let may_differ = stamp.kind().is_dir() && !(is_same && self.container.survey.changes_reach_the_root);
        if may_differ && (is_in_image || (self.enters)(&path)) {
            self.unvisited.push((path.clone(), is_in_image));
        }
        let change = match original {
            _ if is_same => return,
            None => Change::Added,
            Some(original) if stamp.kind().is_dir() && stamp.has_type_owner_and_mode_of(&original) => Change::Touched,
            Some(_) => Change::Changed,
        };
        self.changes.found.insert(path, Found { change, stamp, shared_inode: node.shared_inode, original });
    }

    fn is_held(&self, path: &Bytes) -> bool {
        let is_among = |places: &[&str]| places.iter().any(|place| path.0 == place.as_bytes());
        let is_of_grader = self.service == MAIN_SERVICE && is_among(&GRADERS_FOLDERS);
        let is_made_anew = self.reach == Reach::Portable && is_among(&MADE_ANEW);
        !is_among(&[warden::FOLDER]) && !is_of_grader && !is_made_anew
    }
}

fn name_of(node: &Node) -> &[u8] {
    node.path.0.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

fn by_folder(nodes: Vec<Node>) -> HashMap<Bytes, Vec<Node>> {
    let mut folders = HashMap::<_, Vec<_>>::new();
    for node in nodes {
        let up_to_slash = node.path.0.len() - name_of(&node).len();
        let folder = node.path.0.get(..up_to_slash.saturating_sub(1).max(1)).unwrap_or_default();
        folders.entry(Bytes(folder.to_vec())).or_default().push(node);
    }
    folders
}
