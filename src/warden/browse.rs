//! Lists, reads, deletes and puts back files for a checkpoint. The task's own processes may change them meanwhile.

use std::ffi::CString;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::slice::from_ref;

use crate::link::{self, Event, Link};
use crate::protocol::{Blob, Control, Node, Reply};
use crate::survey::{self, Mounts};
use crate::{files, holes, put_back, search, sys};

const REPLY_BYTES: usize = 256 << 10;

pub fn serve(link: &Link) -> io::Result<()> {
    let mounts = Mounts::read()?;
    link::send(&Reply::Surveyed { survey: survey::survey(&mounts)? });
    let mut being_written = None;
    while let Ok(Event::Control(control)) = link.events.recv() {
        let mut batch = Batch::default();
        match control {
            Control::List { folders } => for_each(&folders, |folder| list(folder, &mounts, &mut batch))?,
            Control::Describe { paths } => for_each(&paths, |path| describe(path, &mounts).map(|it| batch.add(it)))?,
            Control::Delete { paths } => for_each(&paths, |path| delete(path, &mounts))?,
            Control::Read { paths } => {
                for_each(&paths, |path| send_content(path, link))?;
                continue;
            }
            Control::Find { passages, folders } => {
                link::send(&Reply::Found { passages: search::find(passages, &folders, &mounts) });
                continue;
            }
            Control::Locate { passages, copies } => {
                let paths = search::locate(passages, &copies, &mounts);
                paths.iter().flat_map(|path| describe(path, &mounts)).for_each(|node| batch.add(node));
            }
            Control::Make { node } => {
                being_written = None;
                for_each(from_ref(&node.path), |_| put_back::make(&node).map(|file| being_written = file))?;
                continue;
            }
            Control::Stdin { bytes } => {
                if let Some(file) = &mut being_written {
                    file.write_all(&bytes.0)?;
                }
                continue;
            }
            Control::Hole { bytes } => {
                if let Some(file) = &mut being_written {
                    holes::append(file, bytes)?;
                }
                continue;
            }
            Control::SetAttributes { nodes } => {
                being_written = None;
                for node in &nodes {
                    for_each(from_ref(&node.path), |_| put_back::set_attributes(node))?;
                }
            }
            _ => continue,
        }
        batch.send();
        link::send(&Reply::Finished);
    }
    Ok(())
}

/// Passes over the paths that are gone.
fn for_each(paths: &[Blob], mut work: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
    for path in paths.iter().map(files::path_of) {
        match work(path) {
            Err(error) if !is_gone(&error) => {
                return Err(io::Error::other(format!("{:.300}: {error}", path.to_string_lossy())));
            }
            _ => {}
        }
    }
    Ok(())
}

fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

#[derive(Default)]
struct Batch {
    nodes: Vec<Node>,
    bytes: usize,
}

impl Batch {
    fn add(&mut self, node: Node) {
        const OF_NUMBERS: usize = 100;
        let of_xattrs: usize = node.xattrs.iter().map(|(name, value)| name.0.len() + value.0.len()).sum();
        self.bytes += OF_NUMBERS + node.path.0.len() + node.link_target.0.len() + of_xattrs;
        self.nodes.push(node);
        if self.bytes > REPLY_BYTES {
            self.send();
        }
    }

    fn send(&mut self) {
        link::send(&Reply::Nodes { nodes: std::mem::take(self).nodes });
    }
}

fn list(folder: &Path, mounts: &Mounts, batch: &mut Batch) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.metadata() {
            Err(error) if is_gone(&error) => {}
            metadata => batch.add(node(entry.path(), &metadata?, mounts)),
        }
    }
    Ok(())
}

fn describe(path: &Path, mounts: &Mounts) -> io::Result<Node> {
    let metadata = fs::symlink_metadata(path)?;
    let target = if metadata.is_symlink() { fs::read_link(path)? } else { PathBuf::new() };
    let mut xattrs = sys::xattrs(&CString::new(path.as_os_str().as_bytes())?);
    // It is the engine's label for this one container.
    xattrs.retain(|(name, _)| name != b"security.selinux");
    Ok(Node {
        link_target: Blob(target.into_os_string().into_vec()),
        xattrs: xattrs.into_iter().map(|(name, value)| (Blob(name), Blob(value))).collect(),
        ..node(path.to_owned(), &metadata, mounts)
    })
}

fn node(path: PathBuf, metadata: &Metadata, mounts: &Mounts) -> Node {
    let time =
        |seconds: i64, nanos: i64| (seconds.max(0) as u64).saturating_mul(1_000_000_000).saturating_add(nanos as u64);
    Node {
        is_mount: mounts.points.contains(&path),
        path: Blob(path.into_os_string().into_vec()),
        mode: metadata.mode().into(),
        uid: metadata.uid().into(),
        gid: metadata.gid().into(),
        size: metadata.len(),
        mtime: time(metadata.mtime(), metadata.mtime_nsec()),
        ctime: time(metadata.ctime(), metadata.ctime_nsec()),
        shared_inode: (metadata.is_file() && metadata.nlink() > 1).then(|| (metadata.dev(), metadata.ino())),
        ..Node::default()
    }
}

fn send_content(path: &Path, link: &Link) -> io::Result<()> {
    let file = match files::open_without_following(path) {
        Err(error) if is_gone(&error) => {
            link::send(&Reply::Missing);
            return Ok(());
        }
        file => file?,
    };
    let metadata = file.metadata()?;
    let is_sparse = holes::is_sparse(&metadata);
    // A log that grows is read as far as it had come.
    let mut content = (&file).take(metadata.len());
    while content.limit() > 0 && !link.is_closed() {
        let mut bytes = Vec::with_capacity(REPLY_BYTES.min(content.limit() as usize));
        if (&mut content).take(REPLY_BYTES as u64).read_to_end(&mut bytes)? == 0 {
            break;
        }
        if is_sparse {
            holes::split(&bytes).iter().for_each(link::send);
        } else {
            link::send(&Reply::Stdout { bytes: Blob(bytes) });
        }
    }
    link::send(&Reply::Finished);
    Ok(())
}

fn delete(path: &Path, mounts: &Mounts) -> io::Result<()> {
    if files::leads_elsewhere(path)? || mounts.points.iter().any(|point| point.starts_with(path)) {
        return Ok(());
    }
    files::remove(path)
}
