//! A round's files among a trial's chunks. They are one tar, and the list of its chunks is stored in chunks too.

use std::io::{Read, Seek, Write};
use std::path::Path;

use fastcdc::v2020::StreamCDC;

use super::content::{MIN_CHUNK_BYTES, USUAL_CHUNK_BYTES};
use super::folder::open_store;
use super::store::{ChunkId, MAX_CHUNK_BYTES, NewPack, Store};
use crate::error::Result;
use crate::record::TrialDir;
use crate::sandbox::{Filter, unpack};

pub struct StoredSample {
    pub index: Vec<String>,
    pub stored_bytes: u64,
}

pub fn store_sample(dir: &TrialDir, folder: &Path, min_free_disk_mb: u64) -> Result<StoredSample> {
    let mut tar = tar::Builder::new(tempfile::tempfile_in(&dir.0)?);
    tar.follow_symlinks(false);
    tar.sparse(false);
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        tar.append_path_with_name(entry.path(), Path::new("sample").join(entry.path().strip_prefix(folder)?))?;
    }
    let mut tar = tar.into_inner()?;
    tar.rewind()?;
    let store = open_store(dir)?;
    let mut pack = NewPack::begin(&store, min_free_disk_mb)?;
    let list = serde_json::to_vec(&add(&mut pack, tar)?)?;
    let index = serde_json::from_value(serde_json::to_value(add(&mut pack, list.as_slice())?)?)?;
    Ok(StoredSample { index, stored_bytes: pack.finish()? })
}

/// Into `folder`, in place of what is there.
pub fn unpack_sample(dir: &TrialDir, index: &[String], folder: &Path) -> Result<()> {
    let store = open_store(dir)?;
    let mut list = Vec::new();
    copy(&store, &serde_json::from_value::<Vec<ChunkId>>(index.into())?, &mut list)?;
    let mut tar = tempfile::tempfile_in(&dir.0)?;
    copy(&store, &serde_json::from_slice::<Vec<ChunkId>>(&list)?, &mut tar)?;
    tar.rewind()?;
    if folder.exists() {
        fs_err::remove_dir_all(folder)?;
    }
    unpack(&mut std::io::BufReader::new(tar), folder, &Filter::default()).map(drop)
}

fn add(pack: &mut NewPack, source: impl Read) -> Result<Vec<ChunkId>> {
    let chunks = StreamCDC::new(source, MIN_CHUNK_BYTES, USUAL_CHUNK_BYTES, MAX_CHUNK_BYTES);
    chunks.map(|chunk| pack.add(&chunk.map_err(std::io::Error::from)?.data)).collect()
}

fn copy(store: &Store, chunks: &[ChunkId], sink: &mut impl Write) -> Result<()> {
    chunks.iter().try_for_each(|chunk| Ok(sink.write_all(&store.read(chunk)?)?))
}
