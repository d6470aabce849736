//! Undoes what an entrypoint does to restored files when its container starts for the second time.
//!
//! A daemon writes at its start too, and a database would not survive the loss of that. So a file is put back only if
//! it has become its **seed** again: what the first start left there, before any work was done.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::browser::{Browser, PATHS_IN_A_REQUEST, Piece};
use super::content::Part;
use super::manifest::{Bytes, Entry, ServiceFiles, Stamp};
use super::put_back::{Saved, node_of};
use super::scan::{Changes, Found};
use crate::error::Result;

/// What is at a path, apart from its owner, mode and time.
#[derive(Clone, Debug, PartialEq)]
enum Substance {
    Folder,
    File([u8; 32]),
    Link(Vec<u8>),
    Other,
}

#[derive(Default)]
pub struct Seeds(BTreeMap<Bytes, Substance>);

/// A path that the second start has touched. Each side is `None` if nothing is there.
struct Touched {
    seed: Option<Substance>,
    saved: Option<Substance>,
    now: Option<Substance>,
}

#[derive(Debug, Default, PartialEq)]
struct Plan<'a> {
    rewrite: Vec<&'a Bytes>,
    set_attributes: Vec<&'a Bytes>,
    delete: Vec<&'a Bytes>,
    /// Saved paths that stay as the second start has left them.
    left: Vec<&'a Bytes>,
}

impl Seeds {
    /// `found` is what differs from the image in a container that has started once.
    pub async fn read(container: &mut Browser, found: &BTreeMap<Bytes, Found>) -> Result<Self> {
        substances(container, &Vec::from_iter(found.keys())).await.map(Self)
    }

    /// `now` is what differs from the image after the second start. Returns the saved paths that are left changed.
    pub async fn put_back(
        &self,
        container: &mut Browser,
        files: &ServiceFiles,
        now: &Changes,
        saved: Saved<'_>,
    ) -> Result<Vec<Bytes>> {
        let is_as_saved = |entry: &Entry| now.found.get(&entry.path).is_some_and(|it| is_same(&it.stamp, &entry.stamp));
        let changed = files.entries.iter().filter(|entry| !is_as_saved(entry)).map(|entry| &entry.path);
        let added = now.found.keys().filter(|path| files.entry(path).is_none());
        let paths = Vec::from_iter(changed.chain(added));
        let mut present = substances(container, &paths).await?;
        let mut touched = BTreeMap::new();
        for path in paths {
            let of_entry = files.entry(path).map(|entry| saved_substance(entry, saved)).transpose()?;
            let sides = Touched { seed: self.0.get(path).cloned(), saved: of_entry, now: present.remove(path) };
            touched.insert(path.clone(), sides);
        }
        let plan = plan(&touched);

        let is_of_image = |path: &Bytes| now.found.get(path).is_some_and(|it| it.original.is_some());
        let deletions = plan.delete.into_iter().filter(|path| !is_of_image(path) || files.has_deleted(path));
        container.delete(&Vec::from_iter(deletions)).await?;
        let rewritten = Vec::from_iter(plan.rewrite.iter().filter_map(|path| files.entry(path)));
        let mut nodes = saved.write(container, files, &rewritten).await?;
        nodes.extend(plan.set_attributes.iter().filter_map(|path| files.entry(path)).map(node_of));
        container.set_attributes(&nodes).await?;
        Ok(plan.left.into_iter().cloned().collect())
    }
}

/// An upload sets all of a stamp but its `ctime` and the size of a folder.
fn is_same(now: &Stamp, saved: &Stamp) -> bool {
    now.has_type_owner_and_mode_of(saved) && now.mtime == saved.mtime && (now.kind().is_dir() || now.size == saved.size)
}

fn plan(touched: &BTreeMap<Bytes, Touched>) -> Plan<'_> {
    let is_new = |it: &Touched| it.now.is_some() && it.now != it.seed && it.now != it.saved;
    let new = Vec::from_iter(touched.iter().filter(|(_, it)| is_new(it)).map(|(path, _)| path.path()));
    // A daemon that has written in a folder may have deleted its journals and caches below it.
    let stores = BTreeSet::from_iter(new.iter().filter_map(|path| path.parent()).filter(|it| *it != Path::new("/")));
    let holds_new = BTreeSet::from_iter(new.iter().flat_map(|path| path.ancestors()));
    let mut plan = Plan::default();
    for (path, it) in touched {
        let list = match (&it.saved, &it.now) {
            (None, Some(Substance::Other) | None) => continue,
            (None, Some(_)) if holds_new.contains(path.path()) => continue,
            (None, Some(_)) => &mut plan.delete,
            (Some(_), _) if it.now == it.saved => &mut plan.set_attributes,
            (Some(_), None) if path.path().ancestors().any(|folder| stores.contains(folder)) => &mut plan.left,
            (Some(_), _) if is_new(it) => &mut plan.left,
            (Some(_), _) => &mut plan.rewrite,
        };
        list.push(path);
    }
    // The folder of a socket stays with it.
    let sockets = touched.iter().filter(|(_, it)| it.now == Some(Substance::Other));
    let holds_socket = BTreeSet::from_iter(sockets.flat_map(|(path, _)| path.path().ancestors()));
    plan.delete.retain(|path| !holds_socket.contains(path.path()));
    plan
}

/// Of those of `paths` that exist.
async fn substances(container: &mut Browser, paths: &[&Bytes]) -> Result<BTreeMap<Bytes, Substance>> {
    let mut all = BTreeMap::new();
    let mut files = Vec::new();
    for node in container.describe(paths).await? {
        let kind = Stamp::of(&node).kind();
        if kind.is_file() {
            files.push(node.path);
        } else if kind.is_symlink() {
            all.insert(Bytes(node.path.0), Substance::Link(node.link_target.0));
        } else {
            all.insert(Bytes(node.path.0), if kind.is_dir() { Substance::Folder } else { Substance::Other });
        }
    }
    for some in files.chunks(PATHS_IN_A_REQUEST) {
        container.ask_to_read(some.to_vec()).await;
        for path in some {
            if let Some(file) = receive_file(container).await? {
                all.insert(Bytes(path.0.clone()), file);
            }
        }
    }
    Ok(all)
}

async fn receive_file(container: &mut Browser) -> Result<Option<Substance>> {
    let mut digest = FileDigest::default();
    loop {
        match container.next_piece().await? {
            Piece::Part(part) => digest.add(&part),
            Piece::EndOfFile => return Ok(Some(digest.finish())),
            Piece::FileIsGone => return Ok(None),
        }
    }
}

fn saved_substance(entry: &Entry, saved: Saved) -> Result<Substance> {
    Ok(match (&entry.content, &entry.link) {
        (Some(content), _) => {
            let mut digest = FileDigest::default();
            for part in content.parts(saved.store, saved.masks) {
                digest.add(&part?);
            }
            digest.finish()
        }
        (None, Some(target)) => Substance::Link(target.0.clone()),
        (None, None) if entry.stamp.kind().is_dir() => Substance::Folder,
        (None, None) => Substance::Other,
    })
}

/// The same however the file is cut into parts.
#[derive(Default)]
struct FileDigest {
    hasher: Sha256,
    open_hole: u64,
}

impl FileDigest {
    fn add(&mut self, part: &Part) {
        match part {
            Part::Hole(length) => self.open_hole += length,
            Part::Data(bytes) => {
                self.close_hole();
                self.hasher.update(bytes);
            }
        }
    }

    fn close_hole(&mut self) {
        if self.open_hole > 0 {
            self.hasher.update(std::mem::take(&mut self.open_hole).to_le_bytes());
        }
    }

    fn finish(mut self) -> Substance {
        self.close_hole();
        Substance::File(self.hasher.finalize().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each path has its seed, what was saved and what is there now: `-` for nothing, `/` for a folder, `=` for a
    /// socket, and a letter for a file's content. Returns the paths to rewrite, to delete, and that are left.
    fn planned(paths: &[(&str, &str)]) -> [String; 3] {
        let substance = |letter| match letter {
            b'-' => None,
            b'/' => Some(Substance::Folder),
            b'=' => Some(Substance::Other),
            letter => Some(Substance::File([letter; 32])),
        };
        let mut touched = BTreeMap::new();
        for (path, letters) in paths {
            let [seed, saved, now] = [0, 1, 2].map(|side| substance(letters.as_bytes()[side]));
            touched.insert(Bytes::of(Path::new(path)), Touched { seed, saved, now });
        }
        let plan = plan(&touched);
        let words = |paths: Vec<&Bytes>| Vec::from_iter(paths.iter().filter_map(|it| it.path().to_str())).join(" ");
        [plan.rewrite, plan.delete, plan.left].map(words)
    }

    #[test]
    fn a_workspace_that_is_seeded_again_is_put_back_whole() {
        let paths = [("/app", "///"), ("/app/edited", "sws"), ("/app/made", "-w-"), ("/app/old", "/-/")];
        let more = [("/app/old/file", "s-s"), ("/app/same", "sss"), ("/started", "abc")];
        let wanted = ["/app/edited /app/made", "/app/old /app/old/file", "/started"];
        assert_eq!(planned(&[&paths[..], &more].concat()), wanted);
    }

    #[test]
    fn what_a_database_does_to_recover_stays() {
        let paths = [("/db/base/cache", "-w-"), ("/db/data", "swr"), ("/db/journal", "-w-"), ("/db/new", "--r")];
        let more = [("/run/db", "/-/"), ("/run/db/socket", "=-="), ("/run/pid", "/-/"), ("/run/pid/file", "a-b")];
        assert_eq!(planned(&[&paths[..], &more].concat()), ["", "", "/db/base/cache /db/data /db/journal"]);
    }
}
