//! The list of what a checkpoint holds.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use rustix::fs::FileType;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::content::Content;
use crate::config::Redactor;
use crate::error::{Error, Result};
use crate::warden::{Blob, Node};

const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub services: Vec<ServiceFiles>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ServiceFiles {
    pub service: String,
    /// The `ctime` of an entry means something only in this container.
    pub container_id: String,
    pub image_id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_content: Option<String>,
    /// By path, so a folder comes before what is in it.
    pub entries: Vec<Entry>,
    /// The image's paths that are gone, without what was below them. By path.
    pub deleted: Vec<Bytes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hosts: Option<HostsFile>,
    /// What the image has of the small files that were changed or deleted, for patches. Only at a step's end.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub originals: BTreeMap<Bytes, Content>,
}

/// `/etc/hosts`, which the engine writes for each container and mounts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostsFile {
    pub content: Content,
    /// The container's own name in it.
    pub hostname: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub path: Bytes,
    pub change: Change,
    #[serde(flatten)]
    pub stamp: Stamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
    /// The target of a soft link, or the first name of a file that has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<Bytes>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub xattrs: Vec<(Bytes, Bytes)>,
}

/// Against the image. A volume starts from nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Added,
    Changed,
    /// A folder with the image's owner and mode.
    Touched,
}

/// No write leaves it as it was, because no call can set `ctime`. Times are nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// With the bits of the file's type.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub mtime: u64,
    pub ctime: u64,
}

/// A name or a value that need not be text. It is stored percent-encoded.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub Vec<u8>);

impl Entry {
    /// Whether it is the first name of a file with holes.
    pub fn is_sparse(&self) -> bool {
        self.link.is_none() && self.content.as_ref().is_some_and(|content| !content.holes.is_empty())
    }
}

impl Stamp {
    pub fn of(node: &Node) -> Self {
        let Node { mode, uid, gid, size, mtime, ctime, .. } = *node;
        Self { mode: mode as u32, uid: uid as u32, gid: gid as u32, size, mtime, ctime }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }

    /// Sockets and devices mean nothing in another container.
    pub fn can_be_held(&self) -> bool {
        matches!(self.kind(), FileType::RegularFile | FileType::Directory | FileType::Symlink | FileType::Fifo)
    }

    pub fn has_type_owner_and_mode_of(&self, other: &Self) -> bool {
        (self.mode, self.uid, self.gid) == (other.mode, other.uid, other.gid)
    }
}

impl Bytes {
    pub fn of(path: &Path) -> Self {
        Self(path.as_os_str().as_bytes().to_vec())
    }

    pub(super) fn path_of(node: &Node) -> Self {
        Self(node.path.0.clone())
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    /// Of a path that has passed `Manifest::check`.
    pub fn relative(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0[1..]))
    }

    pub fn blob(&self) -> Blob {
        Blob(self.0.clone())
    }

    fn is_plain_path(&self) -> bool {
        let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        let Some(names) = self.0.strip_prefix(b"/") else { return false };
        self.0.len() <= MAX_PATH_BYTES && names.split(|&byte| byte == b'/').all(is_name)
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const ENCODED: &AsciiSet = &CONTROLS.add(b'%');
        serializer.collect_str(&percent_encode(&self.0, ENCODED))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(percent_decode_str(&String::deserialize(deserializer)?).collect()))
    }
}

impl Manifest {
    pub fn service(&self, name: &str) -> Option<&ServiceFiles> {
        self.services.iter().find(|files| files.service == name)
    }

    /// Masks credentials in paths, links and attributes, or puts them back.
    pub fn replace_in_names(&mut self, redactor: &Redactor) {
        if !redactor.is_empty() {
            self.services.iter_mut().for_each(|files| files.replace_in_names(redactor));
        }
    }

    /// Refuses what no container could have held, such as a path that leads through `..` or through a link.
    pub fn check(&self) -> Result<()> {
        for files in &self.services {
            if !files.entries.is_sorted_by(|a, b| a.path < b.path) || !files.deleted.is_sorted() {
                return Err(Error::input("its paths are out of order, or one is there twice"));
            }
            let paths = files.entries.iter().map(|entry| &entry.path).chain(&files.deleted);
            let mut odd = paths.filter(|path| !path.is_plain_path() || files.has_no_folder_above(path));
            let mut impossible = files.entries.iter().filter(|entry| !files.is_possible(entry)).map(|it| &it.path);
            if let Some(path) = odd.next().or_else(|| impossible.next()) {
                let path = format!("{:?}", path.path());
                return Err(Error::input(format!("it lists {path:.300} in a way that no container could have held")));
            }
        }
        Ok(())
    }
}

impl ServiceFiles {
    /// Those of a container that is as its image has it.
    pub const NONE: Self = Self {
        service: String::new(),
        container_id: String::new(),
        image_id: String::new(),
        image_content: None,
        entries: Vec::new(),
        deleted: Vec::new(),
        hosts: None,
        originals: BTreeMap::new(),
    };

    pub fn contents(&self) -> impl Iterator<Item = &Content> {
        self.entries.iter().flat_map(|entry| &entry.content).chain(self.hosts.iter().map(|hosts| &hosts.content))
    }

    pub fn entry(&self, path: &Bytes) -> Option<&Entry> {
        self.entries.binary_search_by(|entry| entry.path.cmp(path)).ok().map(|index| &self.entries[index])
    }

    /// Whether the path, or a folder above it, is among the deleted.
    pub fn has_deleted(&self, path: &Bytes) -> bool {
        path.path().ancestors().any(|it| self.deleted.binary_search(&Bytes::of(it)).is_ok())
    }

    pub fn has_no_folder_above(&self, path: &Bytes) -> bool {
        let mut above = path.path().ancestors().skip(1).filter_map(|folder| self.entry(&Bytes::of(folder)));
        above.any(|entry| !entry.stamp.kind().is_dir())
    }

    fn replace_in_names(&mut self, redactor: &Redactor) {
        let replace = |name: &mut Bytes| name.0 = redactor.bytes(&name.0);
        for entry in &mut self.entries {
            let xattrs = entry.xattrs.iter_mut().flat_map(|(name, value)| [name, value]);
            xattrs.chain([&mut entry.path]).chain(&mut entry.link).for_each(replace);
        }
        self.deleted.iter_mut().for_each(replace);
        self.deleted.sort();
        let originals = std::mem::take(&mut self.originals).into_iter();
        self.originals = originals.map(|(path, content)| (Bytes(redactor.bytes(&path.0)), content)).collect();
        self.entries.sort_by(|a, b| a.path.cmp(&b.path));
        // In the new order, another of a file's names may be its first.
        let linked = self.entries.iter().filter(|entry| entry.stamp.kind().is_file()).filter_map(|it| it.link.clone());
        let mut first_names: HashMap<Bytes, Option<Bytes>> = linked.map(|name| (name, None)).collect();
        for entry in self.entries.iter_mut().filter(|entry| entry.stamp.kind().is_file()) {
            if let Some(first) = first_names.get_mut(entry.link.as_ref().unwrap_or(&entry.path)) {
                entry.link.clone_from(first);
                first.get_or_insert_with(|| entry.path.clone());
            }
        }
    }

    fn is_possible(&self, entry: &Entry) -> bool {
        let is_first_name = |path: &Bytes| self.entry(path).is_some_and(|it| it.content.is_some() && it.link.is_none());
        match (entry.stamp.kind(), &entry.content, &entry.link) {
            (FileType::RegularFile, Some(content), first_name) => {
                let is_linked_back = first_name.as_ref().is_none_or(|name| *name < entry.path && is_first_name(name));
                is_linked_back && content.is_possible()
            }
            (FileType::Symlink, None, Some(target)) => !target.0.is_empty() && !target.0.contains(&0),
            (FileType::Directory | FileType::Fifo, None, None) => true,
            _ => false,
        }
    }
}
