//! What goes into each volume of the runtime.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::part::{OWN_FOLDERS, Part};
use super::source::PartSource;
use super::workbench::Workbench;
use super::{harbor, loopx};
use crate::config::OwnFiles;
use crate::engine::Tree;
use crate::error::{Error, Result};
use crate::fetch::blocking;

const LINUX_LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

/// By the part's name.
pub type Versions = BTreeMap<String, String>;

/// The content of the part's volume.
pub async fn assemble(bench: &Workbench<'_>, source: Arc<PartSource>) -> Result<(Tree, Versions)> {
    let (tree, version) = match source.part.clone() {
        Part::Files(files) => blocking(move || Ok((own_files(&files)?, files.digest))).await?,
        _ if !Path::new(LINUX_LOADER).exists() => {
            return Err(Error::failed(
                "it is assembled by programs that need x86-64 Linux with glibc, and this machine is not that",
            )
            .hint("run `lhtb-docker prepare` with the same job once on such a machine, against the same engine"));
        }
        part if Part::OF_LOOPX.contains(&part) => loopx::assemble(bench, source.clone()).await?,
        part => harbor::assemble(bench, &part).await?,
    };
    let name = source.part.name();
    let mut versions = Versions::new();
    if let Some(commit) = &source.commit {
        versions.insert(format!("{name}_commit"), commit.clone());
    }
    versions.insert(name, version);
    Ok((tree, versions))
}

/// The volume that is mounted at the top: a place for each part, and links to their programs.
pub fn frame() -> Tree {
    let mut tree = places();
    tree.link("bin/codex", "../codex/bin/codex");
    tree.link("bin/node", "../node/bin/node");
    tree.link("bin/loopx", "../loopx/tools/loopx");
    tree
}

pub fn places() -> Tree {
    let mut tree = Tree::default();
    Part::PROGRAMS.iter().map(Part::folder).chain(OWN_FOLDERS).for_each(|folder| tree.folder(folder, 0o755));
    tree
}

fn own_files(files: &OwnFiles) -> Result<Tree> {
    files.require_unchanged()?;
    let mut tree = Tree::default();
    for (place, source) in files.entries()? {
        tree.entry(place, &source)?;
    }
    tree.open_to_all();
    Ok(tree)
}
