//! One checkpoint in a trial's `checkpoints` folder: `NAME.json`, and the chunks in `content` that it leads to.

use std::collections::HashSet;
use std::io::BufReader;
use std::path::PathBuf;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::content::{Content, ContentWriter};
use super::folder::{header_path, open_store};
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
        for content in self.manifest.services.iter().flat_map(ServiceFiles::contents) {
            if !seen.insert((content.data_bytes(), &content.chunks)) {
                continue;
            }
            for piece in content.pieces(&self.store, &no_masks) {
                piece.map_err(|error| self.unreadable(error))?;
            }
        }
        Ok(())
    }

    pub(super) fn unreadable(&self, error: Error) -> Error {
        unreadable(&self.path, error)
    }
}

fn unreadable(header: &std::path::Path, error: Error) -> Error {
    let error = error.with_kind(Kind::Input).context(format!("cannot read the checkpoint {}", header.display()));
    error.hint("put the trial's `checkpoints` folder back from a copy, or use another checkpoint")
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
