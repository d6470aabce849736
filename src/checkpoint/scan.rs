//! Finds the paths of a container that differ from its image, by walking both side by side.
//!
//! The engine's own `diff` is no help: some storage drivers miss an edit that keeps a file's size and time.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use super::browser::{Browser, MAX_PATHS, PATHS_IN_A_REQUEST, too_many_paths};
use super::manifest::{Bytes, Change, Stamp};
use crate::error::Result;
use crate::sandbox::Sandbox;
use crate::sandbox::paths::{RECEIPTS, TESTS, VERIFIER_LOGS};
use crate::task::MAIN_SERVICE;
use crate::warden::{self, Node};

/// What the engine or the runner makes anew for each container.
const NEVER_HELD: [&str; 3] = ["/.dockerenv", "/etc/mtab", warden::FOLDER];
const NEVER_HELD_OF_MAIN: [&str; 3] = [TESTS, VERIFIER_LOGS, RECEIPTS];

/// The folders of an image that have been listed so far, each with the names in it.
#[derive(Default)]
pub struct ImageListing(HashMap<Bytes, Vec<(Name, Stamp)>>);

type Name = Box<[u8]>;

pub struct Found {
    pub change: Change,
    pub stamp: Stamp,
    pub shared_inode: Option<(u64, u64)>,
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
    image: &'a mut ImageListing,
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
        image: &'a mut ImageListing,
    ) -> Self {
        let unvisited = vec![(Bytes(b"/".into()), true)];
        Self { sandbox, service, container, image, image_browser: None, unvisited, changes: Changes::default() }
    }

    /// All that is in `volumes` counts as added. The caller closes the sandbox's images afterwards.
    pub async fn run(mut self, volumes: &[PathBuf]) -> Result<Changes> {
        let volumes = Vec::from_iter(volumes.iter().map(|place| Bytes::of(&PathBuf::from_iter(place.components()))));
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
        let of_image =
            folders.iter().filter(|(folder, is_in_image)| *is_in_image && !self.image.0.contains_key(folder));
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
            self.image.0.insert(folder.clone(), nodes.map(|node| (name_of(&node).into(), Stamp::of(&node))).collect());
        }
        Ok(by_folder(present))
    }

    fn visit(&mut self, folder: &Bytes, is_in_image: bool, nodes: Vec<Node>) {
        let listed = self.image.0.get(folder).filter(|_| is_in_image);
        let mut originals: HashMap<_, _> = listed.into_iter().flatten().cloned().collect();
        for node in nodes {
            let original = originals.remove(name_of(&node));
            if !node.is_mount && self.is_held(&Bytes(node.path.0.clone())) {
                self.compare(node, original);
            }
        }
        let gone = originals.into_keys().map(|name| Bytes::of(&folder.path().join(Bytes(name.into()).path())));
        let gone = Vec::from_iter(gone.filter(|path| self.is_held(path)));
        self.changes.deleted.extend(gone);
    }

    fn compare(&mut self, node: Node, original: Option<Stamp>) {
        let (stamp, path) = (Stamp::of(&node), Bytes(node.path.0));
        let is_same = original == Some(stamp);
        if stamp.kind().is_dir() && !(is_same && self.container.survey.changes_reach_the_root) {
            self.unvisited.push((path.clone(), original.is_some_and(|it| it.kind().is_dir())));
        }
        let change = match original {
            _ if is_same => return,
            None => Change::Added,
            Some(original) if stamp.kind().is_dir() && stamp.has_type_owner_and_mode_of(&original) => Change::Touched,
            Some(_) => Change::Changed,
        };
        self.changes.found.insert(path, Found { change, stamp, shared_inode: node.shared_inode });
    }

    fn is_held(&self, path: &Bytes) -> bool {
        let of_main = NEVER_HELD_OF_MAIN.iter().filter(|_| self.service == MAIN_SERVICE);
        !NEVER_HELD.iter().chain(of_main).any(|never| path.0 == never.as_bytes())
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
