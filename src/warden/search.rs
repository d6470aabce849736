//! Looks for passages in a container's own files.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::files;
use crate::passages::{Passages, holds_git_objects, text_of_file};
use crate::protocol::Blob;
use crate::survey::Mounts;

const MAX_LOCATED: usize = 500;

/// It goes through `folders` in their order, and stops once it has found all.
pub fn find(wanted: Vec<Blob>, folders: &[Blob], mounts: &Mounts) -> Vec<Blob> {
    let passages = Passages::new(wanted.into_iter().map(|passage| passage.0).collect());
    let mut found = BTreeSet::new();
    for path in folders.iter().flat_map(|folder| files_below(files::path_of(folder), mounts)) {
        found.extend(passages.find_in(&text_of_file(&path).unwrap_or_default()));
        if found.len() == passages.all.len() {
            break;
        }
    }
    found.into_iter().map(|index| Blob(passages.all[index].clone())).collect()
}

pub fn locate(wanted: Vec<Blob>, copies: &[Blob], mounts: &Mounts) -> Vec<PathBuf> {
    let passages = Passages::new(wanted.into_iter().map(|passage| passage.0).collect());
    let mut of_git = Vec::new();
    let mut weighed = Vec::new();
    for path in files_below(Path::new("/"), mounts) {
        if holds_git_objects(&path) {
            of_git.push(path);
        } else if is_among(&path, copies) {
            weighed.push((usize::MAX, path));
        } else {
            let found = passages.find_in(&text_of_file(&path).unwrap_or_default());
            let letters: usize = found.into_iter().map(|index| passages.all[index].len()).sum();
            if letters > 0 {
                weighed.push((letters, path));
            }
        }
    }
    weighed.sort_by_key(|(letters, _)| Reverse(*letters));
    weighed.into_iter().take(MAX_LOCATED).map(|(_, path)| path).chain(of_git).collect()
}

fn is_among(path: &Path, copies: &[Blob]) -> bool {
    let size = path.metadata().map_or(0, |metadata| metadata.len());
    let mut of_that_size = copies.iter().filter(|copy| copy.0.len() as u64 == size).peekable();
    of_that_size.peek().is_some() && fs::read(path).is_ok_and(|content| of_that_size.any(|copy| copy.0 == content))
}

/// It enters no mount, and follows no link.
fn files_below<'a>(root: &Path, mounts: &'a Mounts) -> impl Iterator<Item = PathBuf> + use<'a> {
    let mut unvisited = vec![root.to_owned()];
    let files_of_next_folder = move || {
        let mut files = Vec::new();
        for entry in fs::read_dir(unvisited.pop()?).into_iter().flatten().flatten() {
            let path = entry.path();
            match entry.file_type() {
                _ if mounts.points.contains(&path) => {}
                Ok(kind) if kind.is_dir() => unvisited.push(path),
                Ok(kind) if kind.is_file() => files.push(path),
                _ => {}
            }
        }
        Some(files)
    };
    std::iter::from_fn(files_of_next_folder).flatten()
}
