//! One checkpoint in a trial's `checkpoints` folder: `NAME.json`, and the chunks in `content` that it leads to.

use std::collections::HashSet;
use std::io::BufReader;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::content::{Content, ContentWriter};
use super::manifest::{Manifest, ServiceFiles};
use super::masks::{Mark, Masker, Masks};
use super::store::{NewPack, Store};
use crate::error::{Error, Kind, Result};
use crate::record::{TrialDir, TrialRecord, read_json, while_others_run, write_json};

const FORMAT: u32 = 1;
/// Of the manifest and of the record. The most paths that a checkpoint can hold take a third of it.
const MAX_JSON_BYTES: u64 = 512 << 20;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    manifest: Content,
    record: Content,
    log_bytes: Option<u64>,
}

pub struct Snapshot {
    pub(super) store: Arc<Store>,
    pub(super) manifest: Manifest,
    header: Header,
    path: PathBuf,
}

/// What is written once the files' chunks are in the pack.
pub(super) struct Draft<'a> {
    pub manifest: &'a Manifest,
    pub masks: &'a Masks,
    pub record: &'a TrialRecord,
    pub log_bytes: Option<u64>,
}

impl Draft<'_> {
    /// Returns how many bytes the checkpoint adds to the folder.
    pub fn write(&self, dir: &TrialDir, name: &str, mut pack: NewPack) -> Result<u64> {
        let mut manifest = self.manifest.clone();
        manifest.replace_in_names(&self.masks.secrets.names);
        let manifest = while_others_run(|| write_as_chunks(&manifest, &mut pack))?;
        let record = while_others_run(|| write_as_chunks(self.record, &mut pack))?;
        let of_pack = pack.finish()?;
        let path = header_path(dir, name)?;
        write_json(&path, &Header { format: FORMAT, manifest, record, log_bytes: self.log_bytes })?;
        Ok(of_pack + fs_err::metadata(path)?.len())
    }
}

impl Snapshot {
    pub fn open(dir: &TrialDir, name: &str) -> Result<Self> {
        Self::open_in(Arc::new(open_store(dir)?), dir, name)
    }

    pub(super) fn open_in(store: Arc<Store>, dir: &TrialDir, name: &str) -> Result<Self> {
        let path = header_path(dir, name)?;
        let open = || {
            let header: Header = read_json(&path)?.ok_or_else(|| Error::input("it has been removed"))?;
            if header.format > FORMAT {
                return Err(
                    Error::input(format!("it has format {}", header.format)).hint("install a newer lhtb-docker")
                );
            }
            let manifest: Manifest = read_from_chunks(&header.manifest, &store)?;
            manifest.check().map(|()| (header, manifest))
        };
        let (header, manifest) = open().map_err(|error| unreadable(&path, error))?;
        Ok(Self { store, manifest, header, path })
    }

    /// With its paths as the container had them.
    pub(super) fn unmasked(mut self, masks: &Masks) -> Self {
        self.manifest.replace_in_names(&masks.secrets.names.reversed());
        self
    }

    pub(super) fn marks(&self) -> impl Iterator<Item = &Mark> {
        self.manifest.services.iter().flat_map(ServiceFiles::contents).flat_map(|content| &content.secrets)
    }

    /// Fails if its files hold a credential whose variable is not set, so that they would be graded with stars.
    pub fn require_credentials(&self, masks: &Masks) -> Result<()> {
        let is_missing = |mark: &&Mark| {
            // A proxy belongs to the machine, and another machine may have none.
            let is_needed = mark.digest.is_some() && !mark.variable.to_uppercase().ends_with("_PROXY");
            is_needed && masks.original(mark).is_none() && !masks.has_variable(&mark.variable)
        };
        let Some(Mark { variable, .. }) = self.marks().find(is_missing) else { return Ok(()) };
        Err(Error::input(format!("the saved work holds the value of {variable}, which the job's folder does not keep"))
            .hint(format!("set {variable} in the environment or in .env, as when the job ran, and resume")))
    }

    /// The trial's record as it stood then.
    pub fn record(&self) -> Result<TrialRecord> {
        let record: TrialRecord =
            read_from_chunks(&self.header.record, &self.store).map_err(|it| self.unreadable(it))?;
        if record.has_work() { Ok(record) } else { Err(self.unreadable(Error::input("its record has no step"))) }
    }

    pub fn services(&self) -> Vec<&str> {
        self.manifest.services.iter().map(|files| files.service.as_str()).collect()
    }

    /// How long the log of the wake was that it was taken in.
    pub fn log_bytes(&self) -> Option<u64> {
        self.header.log_bytes
    }

    /// Reads every file, so that damage shows before anything is built on it.
    pub fn verify(&self) -> Result<()> {
        let no_masks = Masks::default();
        let mut seen = HashSet::new();
        let contents = self.manifest.services.iter().flat_map(ServiceFiles::contents);
        let distinct = contents.filter(|content| seen.insert((content.data_bytes(), &content.chunks)));
        let mut pieces = distinct.flat_map(|content| content.pieces(&self.store, &no_masks));
        pieces.try_for_each(|piece| piece.map(drop)).map_err(|error| self.unreadable(error))
    }

    pub(super) fn unreadable(&self, error: Error) -> Error {
        unreadable(&self.path, error)
    }
}

fn unreadable(header: &std::path::Path, error: Error) -> Error {
    let error = error.with_kind(Kind::Input).context(format!("cannot read the checkpoint {}", header.display()));
    error.hint("put the trial's `checkpoints` folder back from a copy, or use another checkpoint")
}

/// False for one that the record lists and `clean` has removed.
pub fn is_stored(dir: &TrialDir, name: &str) -> bool {
    header_path(dir, name).is_ok_and(|path| path.is_file())
}

/// Whether `test` holds for any chunk of the trial's checkpoints and rounds.
pub fn any_chunk(dir: &TrialDir, test: impl Fn(&[u8]) -> bool) -> Result<bool> {
    let store = open_store(dir)?;
    for id in store.ids() {
        if test(&store.read(id)?) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Gives another trial these checkpoints, each under the second name. Hard links keep that from taking space.
pub fn share(from: &TrialDir, to: &TrialDir, names: &[(&str, &str)]) -> Result<()> {
    fs_err::create_dir_all(content_folder(to))?;
    for pack in open_store(from)?.packs() {
        let target = content_folder(to).join(pack.file_name().unwrap_or_default());
        if !target.exists() {
            fs_err::hard_link(pack, &target).or_else(|_| copy_whole(pack, &target))?;
        }
    }
    for (name, new_name) in names {
        // One that is gone is reported by whatever needs it.
        if is_stored(from, name) {
            fs_err::copy(header_path(from, name)?, header_path(to, new_name)?)?;
        }
    }
    Ok(())
}

/// A copy that was cut short must not pass for the pack.
fn copy_whole(pack: &std::path::Path, target: &std::path::Path) -> std::io::Result<()> {
    let unfinished = target.with_extension("copy");
    fs_err::copy(pack, &unfinished)?;
    fs_err::rename(unfinished, target)
}

/// Removes a `checkpoints` folder, unless `is_dry_run`. Returns the bytes that no other job shares.
pub fn remove_all(folder: &std::path::Path, is_dry_run: bool) -> Result<u64> {
    let mut freed = 0;
    for entry in walkdir::WalkDir::new(folder).follow_root_links(false) {
        let metadata = entry?.metadata()?;
        freed += if metadata.is_file() && metadata.nlink() == 1 { metadata.len() } else { 0 };
    }
    if !is_dry_run {
        fs_err::remove_dir_all(folder)?;
    }
    Ok(freed)
}

pub(super) fn open_store(dir: &TrialDir) -> Result<Store> {
    Store::open(content_folder(dir))
}

fn content_folder(dir: &TrialDir) -> PathBuf {
    dir.checkpoints().join("content")
}

fn header_path(dir: &TrialDir, name: &str) -> Result<PathBuf> {
    if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(Error::input(format!("{} lists a checkpoint named {name:?}", dir.0.display())));
    }
    Ok(dir.checkpoints().join(format!("{name}.json")))
}

fn write_as_chunks(value: &impl Serialize, pack: &mut NewPack) -> Result<Content> {
    let no_masks = Masks::default();
    let masker = Masker::new(&no_masks, None)?;
    let mut writer = std::io::BufWriter::new(ContentWriter::new(pack, &masker));
    serde_json::to_writer(&mut writer, value)?;
    writer.into_inner().map_err(|failure| failure.into_error())?.finish()
}

fn read_from_chunks<T: DeserializeOwned>(content: &Content, store: &Store) -> Result<T> {
    if content.size > MAX_JSON_BYTES {
        return Err(Error::input(format!("it claims a list of more than {} MiB", MAX_JSON_BYTES >> 20)));
    }
    Ok(serde_json::from_reader(BufReader::new(content.reader(store, &Masks::default())))?)
}
