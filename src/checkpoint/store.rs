//! A trial's chunks. Each is stored once, compressed, under the SHA-256 of its content.
//!
//! A capture adds one pack: a file in which each chunk follows its digest and its stored length.

use std::collections::{HashMap, HashSet};
use std::io::{BufWriter, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::error::{Error, Result};
use crate::record::{check_disk, sync};

pub const MAX_CHUNK_BYTES: usize = 256 << 10;
const HEAD_BYTES: u64 = 36;
/// The agent is frozen meanwhile, so speed counts for more than size.
const COMPRESSION_LEVEL: i32 = 1;
const BYTES_BETWEEN_LOOKS_AT_THE_DISK: u64 = 32 << 20;
const UNFINISHED: &str = ".unfinished-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ChunkId(#[serde(with = "hex")] [u8; 32]);

impl ChunkId {
    fn of(chunk: &[u8]) -> Self {
        Self(Sha256::digest(chunk).into())
    }
}

pub struct Store {
    folder: PathBuf,
    packs: Vec<PathBuf>,
    places: HashMap<ChunkId, Location>,
}

struct Location {
    pack: usize,
    offset: u64,
    length: usize,
}

impl Store {
    pub fn open(folder: PathBuf) -> Result<Self> {
        let packs = files_in(&folder)?.into_iter().filter(|path| path.extension() == Some("pack".as_ref())).collect();
        let mut store = Self { folder, packs, places: HashMap::new() };
        (0..store.packs.len()).try_for_each(|pack| store.index(pack))?;
        Ok(store)
    }

    /// What follows a damaged place in a pack is missing when it is asked for.
    fn index(&mut self, pack: usize) -> Result<()> {
        let file = fs_err::File::open(&self.packs[pack])?;
        let size = file.metadata()?.len();
        let mut offset = 0;
        let mut head = [0; HEAD_BYTES as usize];
        while offset + HEAD_BYTES <= size {
            file.file().read_exact_at(&mut head, offset)?;
            let [id @ .., a, b, c, d] = head;
            let length = u32::from_le_bytes([a, b, c, d]) as usize;
            offset += HEAD_BYTES;
            if length > 2 * MAX_CHUNK_BYTES || offset + length as u64 > size {
                break;
            }
            self.places.insert(ChunkId(id), Location { pack, offset, length });
            offset += length as u64;
        }
        Ok(())
    }

    pub fn packs(&self) -> &[PathBuf] {
        &self.packs
    }

    pub fn ids(&self) -> impl Iterator<Item = &ChunkId> {
        self.places.keys()
    }

    pub fn has(&self, id: &ChunkId) -> bool {
        self.places.contains_key(id)
    }

    pub fn read(&self, id: &ChunkId) -> Result<Vec<u8>> {
        let name = || hex::encode(&id.0[..6]);
        let missing = || Error::input(format!("the chunk {} is missing from {}", name(), self.folder.display()));
        let place = self.places.get(id).ok_or_else(missing)?;
        let pack = &self.packs[place.pack];
        let mut stored = vec![0; place.length];
        fs_err::File::open(pack)?.file().read_exact_at(&mut stored, place.offset)?;
        let chunk = zstd::bulk::decompress(&stored, MAX_CHUNK_BYTES).ok().filter(|chunk| ChunkId::of(chunk) == *id);
        chunk.ok_or_else(|| Error::input(format!("the chunk {} in {} is damaged", name(), pack.display())))
    }
}

/// Nothing of it is in the store until it is finished.
pub struct NewPack<'a> {
    pub store: &'a Store,
    file: BufWriter<NamedTempFile>,
    compressor: zstd::bulk::Compressor<'static>,
    added: HashSet<ChunkId>,
    bytes: u64,
    next_look_at_disk: u64,
    min_free_disk_mb: u64,
}

impl<'a> NewPack<'a> {
    pub fn begin(store: &'a Store, min_free_disk_mb: u64) -> Result<Self> {
        fs_err::create_dir_all(&store.folder)?;
        let is_of_killed_runner =
            |path: &&PathBuf| path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(UNFINISHED));
        files_in(&store.folder)?.iter().filter(is_of_killed_runner).try_for_each(fs_err::remove_file)?;
        let mut options = tempfile::Builder::new();
        let file =
            options.prefix(UNFINISHED).permissions(PermissionsExt::from_mode(0o666)).tempfile_in(&store.folder)?;
        Ok(Self {
            store,
            file: BufWriter::with_capacity(MAX_CHUNK_BYTES, file),
            compressor: zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?,
            added: HashSet::new(),
            bytes: 0,
            next_look_at_disk: 0,
            min_free_disk_mb,
        })
    }

    pub fn add(&mut self, chunk: &[u8]) -> Result<ChunkId> {
        let id = ChunkId::of(chunk);
        if self.store.has(&id) || !self.added.insert(id) {
            return Ok(id);
        }
        if self.bytes >= self.next_look_at_disk {
            check_disk(&[&self.store.folder], self.min_free_disk_mb)?;
            self.next_look_at_disk = self.bytes + BYTES_BETWEEN_LOOKS_AT_THE_DISK;
        }
        let stored = self.compressor.compress(chunk)?;
        for part in [&id.0[..], &(stored.len() as u32).to_le_bytes(), &stored] {
            self.file.write_all(part)?;
        }
        self.bytes += HEAD_BYTES + stored.len() as u64;
        Ok(id)
    }

    /// Returns its size.
    pub fn finish(self) -> Result<u64> {
        let file = self.file.into_inner().map_err(|failure| failure.into_error())?;
        sync(file.as_file())?;
        file.persist(self.store.folder.join(format!("{}.pack", uuid::Uuid::new_v4().simple())))?;
        Ok(self.bytes)
    }
}

/// The regular files of a folder that need not exist.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let mut files = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            files.push(entry.path());
        }
    }
    Ok(files)
}
