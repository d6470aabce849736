//! Where things are in a job folder, and how they are read and replaced.

use std::io::{BufWriter, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{FORMAT, JobPlan, Live, TrialResult};
use crate::error::{Context, Error, Result};

#[derive(Clone, Debug)]
pub struct JobDir(pub PathBuf);

#[derive(Clone, Debug)]
pub struct TrialDir(pub PathBuf);

impl JobDir {
    pub fn plan_path(&self) -> PathBuf {
        self.0.join("plan.json")
    }

    pub fn events_path(&self) -> PathBuf {
        self.0.join("events.jsonl")
    }

    pub fn trial(&self, name: &str) -> TrialDir {
        TrialDir(self.0.join(name))
    }

    /// `None` in a folder that Harbor wrote.
    pub fn plan(&self) -> Result<Option<JobPlan>> {
        let Some(plan) = read_json::<serde_json::Value>(&self.plan_path())? else { return Ok(None) };
        if plan["format"].as_u64() > Some(FORMAT.into()) {
            let message =
                format!("{} has format {}, and this release reads {FORMAT}", self.0.display(), plan["format"]);
            return Err(Error::input(message).hint("install a newer lhtb-docker"));
        }
        serde_json::from_value(plan).context(|| format!("cannot read {}", self.plan_path().display()))
    }

    pub fn required_plan(&self) -> Result<JobPlan> {
        self.plan()?.ok_or_else(|| {
            Error::input(format!("{} is not a job of lhtb-docker: it has no plan.json", self.0.display()))
                .hint("name the job's own folder, such as jobs/NAME")
        })
    }
}

impl TrialDir {
    pub fn result_path(&self) -> PathBuf {
        self.0.join("result.json")
    }

    pub fn live_path(&self) -> PathBuf {
        self.0.join("live.json")
    }

    /// The folder that holds a step's `agent`, `verifier` and `artifacts`.
    pub fn step(&self, name: Option<&str>) -> PathBuf {
        name.map_or_else(|| self.0.clone(), |name| self.0.join("steps").join(name))
    }

    /// The folder with a wake's `prompt.txt`, `events.jsonl`, `stderr.txt` and `receipt.json`.
    pub fn wake(&self, step: Option<&str>, id: &str) -> PathBuf {
        self.step(step).join("agent/wakes").join(id)
    }

    pub fn result(&self) -> Result<Option<TrialResult>> {
        read_json(&self.result_path())
    }

    /// A file that a power cut left empty reads as none: it is not synced, and only ever a second ahead of the state.
    pub fn live(&self) -> Option<Live> {
        read_json(&self.live_path()).ok().flatten()
    }

    pub fn write_live(&self, live: &Live) -> Result<()> {
        replace(&self.live_path(), live, false)
    }
}

/// `None` when the file does not exist.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs_err::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => serde_json::from_slice(&bytes?).map(Some).context(|| format!("cannot read {}", path.display())),
    }
}

/// A reader sees the old content or the new, also after a power cut.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, value, true)
}

fn replace(path: &Path, value: &impl Serialize, durable: bool) -> Result<()> {
    let write = || -> Result<()> {
        let mut builder = tempfile::Builder::new();
        builder.permissions(PermissionsExt::from_mode(0o666));
        let file = builder.tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
        let mut writer = BufWriter::new(file.as_file());
        serde_json::to_writer_pretty(&mut writer, value).map_err(std::io::Error::from)?;
        writer.write_all(b"\n")?;
        writer.flush()?;
        drop(writer);
        if durable {
            file.as_file().sync_data()?;
        }
        file.persist(path).map_err(|failure| failure.error)?;
        Ok(())
    };
    write().context(|| format!("cannot write {}", path.display()))
}
