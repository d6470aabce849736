//! Adds to a checkpoint what the images have of the files that were changed or deleted, so that a patch needs no engine.

use super::browser::{Browser, PATHS_IN_A_REQUEST};
use super::capture::receive_file;
use super::manifest::{Bytes, Change, ServiceFiles, Stamp};
use super::masks::Masker;
use super::store::NewPack;
use crate::error::Result;
use crate::sandbox::Sandbox;

/// Of a file that is shown as a patch.
pub const MAX_TEXT_BYTES: u64 = 1 << 20;
/// Of one service's originals. The smaller ones come first.
const MAX_TOTAL_BYTES: u64 = 32 << 20;

pub async fn add(
    files: &mut ServiceFiles,
    sandbox: &dyn Sandbox,
    pack: &mut NewPack<'_>,
    masker: &Masker<'_>,
) -> Result<()> {
    let changed = files.entries.iter().filter(|entry| entry.change == Change::Changed && entry.content.is_some());
    let paths = Vec::from_iter(changed.map(|entry| &entry.path).chain(&files.deleted));
    if paths.is_empty() {
        return Ok(());
    }
    let mut image = Browser::open(sandbox.browse_image(&files.service).await?).await?;
    let mut nodes = image.describe(&paths).await?;
    nodes.sort_by_key(|node| node.size);
    nodes.retain(|node| Stamp::of(node).kind().is_file() && node.size <= MAX_TEXT_BYTES);
    let mut total: u64 = nodes.iter().map(|node| node.size).sum();
    while total > MAX_TOTAL_BYTES
        && let Some(largest) = nodes.pop()
    {
        total -= largest.size;
    }
    for some in nodes.chunks(PATHS_IN_A_REQUEST) {
        image.ask_to_read(some.iter().map(|node| node.path.clone()).collect()).await;
        for node in some {
            if let Some(content) = receive_file(&mut image, pack, masker).await? {
                files.originals.insert(Bytes::path_of(node), content);
            }
        }
    }
    Ok(())
}
