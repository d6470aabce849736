//! A list of files that is hashed first and archived later, with exact modes and without being held in memory.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use sha2::{Digest, Sha256};
use tar::EntryType;

use super::archive::{Archive, CHUNK_BYTES};
use crate::error::Result;

/// Everything belongs to root unless `give` says otherwise, and links are never followed.
#[derive(Clone, Default)]
pub struct Tree {
    nodes: BTreeMap<PathBuf, Node>,
}

#[derive(Clone)]
struct Node {
    content: Content,
    mode: u32,
    owner: u64,
    modified: u64,
}

#[derive(Clone)]
enum Content {
    Folder,
    File { source: PathBuf, size: u64 },
    Bytes(Bytes),
    Link(PathBuf),
}

impl Tree {
    pub fn folder(&mut self, path: impl Into<PathBuf>, mode: u32) {
        self.insert(path.into(), Content::Folder, mode, 0);
    }

    pub fn bytes(&mut self, path: impl Into<PathBuf>, mode: u32, content: impl Into<Bytes>) {
        self.insert(path.into(), Content::Bytes(content.into()), mode, 0);
    }

    pub fn link(&mut self, path: impl Into<PathBuf>, target: impl Into<PathBuf>) {
        self.insert(path.into(), Content::Link(target.into()), 0o777, 0);
    }

    /// Adds one host file, link or empty folder. Sockets, pipes and devices are left out.
    pub fn entry(&mut self, path: impl Into<PathBuf>, source: &Path) -> io::Result<()> {
        let metadata = fs_err::symlink_metadata(source)?;
        let content = match metadata.file_type() {
            kind if kind.is_dir() => Content::Folder,
            kind if kind.is_file() => Content::File { source: source.to_owned(), size: metadata.len() },
            kind if kind.is_symlink() => Content::Link(fs_err::read_link(source)?),
            _ => return Ok(()),
        };
        self.insert(path.into(), content, metadata.mode() & 0o7777, metadata.mtime().try_into().unwrap_or(0));
        Ok(())
    }

    /// Adds everything inside a host folder under `path`.
    pub fn contents(&mut self, path: impl AsRef<Path>, source: &Path) -> Result<()> {
        for entry in walkdir::WalkDir::new(source).min_depth(1) {
            let entry = entry?;
            self.entry(path.as_ref().join(entry.path().strip_prefix(source)?), entry.path())?;
        }
        Ok(())
    }

    fn insert(&mut self, path: PathBuf, content: Content, mode: u32, modified: u64) {
        for parent in path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty()) {
            if !self.nodes.contains_key(parent) {
                self.nodes
                    .insert(parent.to_owned(), Node { content: Content::Folder, mode: 0o755, owner: 0, modified });
            }
        }
        self.nodes.insert(path, Node { content, mode, owner: 0, modified });
    }

    /// Whether a regular file of the host was added at `path`.
    pub fn has_file(&self, path: &str) -> bool {
        self.nodes.get(Path::new(path)).is_some_and(|node| matches!(node.content, Content::File { .. }))
    }

    /// Makes `owner` the user and group of a path that was added before.
    pub fn give(&mut self, path: &str, owner: u64) {
        self.nodes.get_mut(Path::new(path)).expect("the path was added").owner = owner;
    }

    /// Makes what has been added so far readable by any user, whatever umask it was written under.
    pub fn open_to_all(&mut self) {
        for node in self.nodes.values_mut() {
            let searchable = matches!(node.content, Content::Folder) || node.mode & 0o111 != 0;
            node.mode = if searchable { 0o755 } else { 0o644 };
        }
    }

    /// Covers names, modes, owners and content, but not times. Reads every file.
    pub fn hash(&self) -> io::Result<String> {
        let mut tar = tar::Builder::new(Hashing(Sha256::new()));
        self.nodes.iter().try_for_each(|(path, node)| node.append(&mut tar, path, 0))?;
        Ok(hex::encode(tar.into_inner()?.0.finalize()))
    }

    /// Copies the tree into a host folder.
    pub fn write_to(&self, folder: &Path) -> io::Result<()> {
        fs_err::create_dir_all(folder)?;
        for (path, node) in &self.nodes {
            let path = folder.join(path);
            match &node.content {
                Content::Folder => fs_err::create_dir_all(path)?,
                Content::File { source, .. } => drop(fs_err::copy(source, path)?),
                Content::Bytes(bytes) => fs_err::write(path, bytes)?,
                Content::Link(target) => fs_err::os::unix::fs::symlink(target, path)?,
            }
        }
        Ok(())
    }

    pub fn append_to(&self, archive: &mut Archive) -> Result<()> {
        Ok(self.nodes.iter().try_for_each(|(path, node)| node.append(&mut archive.0, path, node.modified))?)
    }
}

impl Node {
    fn append(&self, tar: &mut tar::Builder<impl Write>, path: &Path, modified: u64) -> io::Result<()> {
        let (kind, size) = match &self.content {
            Content::Folder => (EntryType::Directory, 0),
            Content::File { size, .. } => (EntryType::Regular, *size),
            Content::Bytes(bytes) => (EntryType::Regular, bytes.len() as u64),
            Content::Link(_) => (EntryType::Symlink, 0),
        };
        // Not the header of `Archive`: these bytes are hashed into the names of images and volumes.
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_mode(self.mode);
        header.set_uid(self.owner);
        header.set_gid(self.owner);
        header.set_mtime(modified);
        match &self.content {
            Content::Folder => tar.append_data(&mut header, path, io::empty()),
            Content::Bytes(bytes) => tar.append_data(&mut header, path, &bytes[..]),
            Content::Link(target) => tar.append_link(&mut header, path, target),
            Content::File { source, .. } => {
                let mut file = io::BufReader::with_capacity(CHUNK_BYTES, fs_err::File::open(source)?).take(size);
                tar.append_data(&mut header, path, &mut file)?;
                if file.limit() > 0 {
                    return Err(io::Error::other(format!("{} shrank while it was read", source.display())));
                }
                Ok(())
            }
        }
    }
}

struct Hashing(Sha256);

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
