//! Writes saved entries into a container that runs, through its warden.

use std::collections::BTreeSet;

use super::browser::Browser;
use super::manifest::{Bytes, Entry, ServiceFiles, Stamp};
use super::masks::Masks;
use super::store::Store;
use crate::error::Result;
use crate::warden::Node;

/// Where the entries' content comes from.
#[derive(Clone, Copy)]
pub struct Saved<'a> {
    pub store: &'a Store,
    pub masks: &'a Masks,
}

impl Saved<'_> {
    /// `entries` are among `files`, and in their order. Returns the attributes that the caller is to set.
    pub async fn write(self, container: &mut Browser, files: &ServiceFiles, entries: &[&Entry]) -> Result<Vec<Node>> {
        let first_names = BTreeSet::from_iter(files.entries.iter().filter_map(|entry| entry.link.as_ref()));
        let mut nodes = Vec::new();
        for entry in entries {
            let node = Node { shared_inode: first_names.contains(&entry.path).then_some((0, 0)), ..node_of(entry) };
            container.make(node.clone()).await;
            if let Some(content) = &entry.content
                && entry.link.is_none()
            {
                for part in content.parts(self.store, self.masks) {
                    container.append(part?).await;
                }
            }
            nodes.push(node);
        }
        Ok(nodes)
    }
}

pub fn node_of(entry: &Entry) -> Node {
    Node {
        link_target: entry.link.as_ref().map(Bytes::blob).unwrap_or_default(),
        xattrs: entry.xattrs.iter().map(|(name, value)| (name.blob(), value.blob())).collect(),
        ..node(&entry.path, &entry.stamp)
    }
}

pub fn node(path: &Bytes, stamp: &Stamp) -> Node {
    Node {
        path: path.blob(),
        mode: stamp.mode.into(),
        uid: stamp.uid.into(),
        gid: stamp.gid.into(),
        mtime: stamp.mtime,
        ..Node::default()
    }
}
