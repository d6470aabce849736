//! Containers as plain data, and what a warden does to them.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::Instant;

use crate::error::{Error, Kind, Result};
use crate::sandbox::Role;
use crate::task::Network;
use crate::warden::{Census, Op, Owner, Reply};

/// It outlasts the runners, as an engine does.
#[derive(Default)]
pub struct World {
    pub containers: BTreeMap<String, Container>,
    /// Every command that has run, once it is over.
    pub runs: Vec<Run>,
    last_number: u64,
}

pub struct Container {
    pub trial: String,
    pub role: Role,
    pub service: String,
    pub is_running: bool,
    pub starts: u32,
    pub fence: Option<Network>,
    pub processes: Vec<RunningProcess>,
    frozen_at: Option<Instant>,
    /// From each freeze to its thaw.
    stood: Duration,
    /// `None` is a folder.
    pub(super) files: BTreeMap<PathBuf, Option<Vec<u8>>>,
}

pub struct RunningProcess {
    pub pid: u64,
    /// The process of the command that started it.
    pub leader: u64,
    pub owner: Owner,
    pub is_detached: bool,
    pub is_frozen: bool,
    pub thaws: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub trial: String,
    pub container: String,
    pub command: String,
    pub owner: Owner,
    pub has_receipt: bool,
    pub length: Duration,
    /// For how much of that the agent was frozen.
    pub frozen: Duration,
    /// Whether it ended by itself.
    pub has_exited: bool,
    /// The runs whose work its container held, also through a checkpoint, by their places in `World::runs`.
    pub earlier: Vec<usize>,
}

impl World {
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn create(&mut self, trial: &str, role: Role, service: &str) -> String {
        let id = format!("{service}-{}", self.next_number());
        let container = Container {
            trial: trial.to_owned(),
            role,
            service: service.to_owned(),
            is_running: true,
            starts: 1,
            fence: None,
            processes: Vec::new(),
            frozen_at: None,
            stood: Duration::ZERO,
            files: BTreeMap::new(),
        };
        self.containers.insert(id.clone(), container);
        id
    }

    /// Lists the next run in a file of its container, which checkpoints carry along. Returns those before it.
    pub(super) fn note_run(&mut self, id: &str) -> Vec<usize> {
        const FILE: &str = "/runs";
        let Some(container) = self.containers.get_mut(id) else { return Vec::new() };
        let earlier: Vec<usize> = serde_json::from_slice(container.read(FILE).unwrap_or(b"[]")).unwrap();
        container.write(FILE, serde_json::to_vec(&[&earlier[..], &[self.runs.len()]].concat()).ok());
        earlier
    }

    pub fn running(&mut self, id: &str) -> Result<&mut Container> {
        let container = self.containers.get_mut(id).filter(|container| container.is_running);
        container.ok_or_else(|| Error::failed(format!("the container {id} does not run")))
    }

    /// As `docker kill`: the files stay, and the processes and the fence go.
    pub fn stop(&mut self, id: &str) {
        if let Some(container) = self.containers.get_mut(id) {
            container.is_running = false;
            container.fence = None;
            container.processes.clear();
        }
    }
}

impl Container {
    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.files.contains_key(path.as_ref())
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Option<&[u8]> {
        self.files.get(path.as_ref())?.as_deref()
    }

    /// Makes the folders above it too. `None` makes a folder.
    pub fn write(&mut self, path: impl AsRef<Path>, content: Option<Vec<u8>>) {
        for folder in path.as_ref().ancestors().skip(1) {
            self.files.insert(folder.to_owned(), None);
        }
        self.files.insert(path.as_ref().to_owned(), content);
    }

    pub fn stood_by_now(&self) -> Duration {
        self.stood + self.frozen_at.map(|at| at.elapsed()).unwrap_or_default()
    }

    pub fn freeze_agent(&mut self) {
        self.frozen_at.get_or_insert_with(Instant::now);
        self.processes.iter_mut().filter(|it| it.owner == Owner::Agent).for_each(|it| it.is_frozen = true);
    }

    pub fn perform(&mut self, op: Op) -> Option<Reply> {
        match op {
            Op::Directory { path, .. } | Op::Workdir { path } | Op::OpenUp { path } => self.write(path, None),
            Op::Remove { path } => self.files.retain(|name, _| !name.starts_with(&path)),
            Op::Write { path, content } => self.write(path, Some(content.0)),
            Op::MakeExecutable { path } | Op::CheckExists { path } => {
                return (!self.exists(path)).then_some(Reply::Missing);
            }
            Op::CheckBare { path, except } => {
                let folder = Path::new(&path);
                let allowed = Path::new(&path).join(except);
                let has_more = self.files.keys().any(|name| name.parent() == Some(folder) && *name != allowed);
                return (self.exists(folder) && !has_more).then_some(Reply::Bare { path });
            }
            Op::Still { kill, .. } => return Some(Reply::Stilled { census: self.still(kill) }),
            Op::Thaw => {
                self.stood = self.stood_by_now();
                self.frozen_at = None;
                for process in self.processes.iter_mut().filter(|process| process.is_frozen) {
                    process.is_frozen = false;
                    process.thaws += 1;
                }
            }
            Op::Link { .. } | Op::Outlast | Op::Reach { .. } | Op::Measure { .. } | Op::WarmUp { .. } => {}
            _ => unreachable!("{op:?} has a method of its own"),
        }
        None
    }

    fn still(&mut self, kill: bool) -> Census {
        self.freeze_agent();
        let frozen = Vec::from_iter(self.processes.iter().filter(|it| it.is_frozen).map(|it| (it.pid, it.thaws)));
        if !kill {
            return Census { frozen, ..Census::default() };
        }
        self.processes.retain(|process| !process.is_frozen);
        self.perform(Op::Thaw);
        Census { killed: frozen.len() as u64, ..Census::default() }
    }

    pub fn unpack(&mut self, directory: &str, tar: &[u8]) -> Result<()> {
        for entry in tar::Archive::new(tar).entries()? {
            let mut entry = entry?;
            let mut content = Vec::new();
            entry.read_to_end(&mut content)?;
            let path: PathBuf = Path::new(directory).join(entry.path()?).components().collect();
            self.write(path, entry.header().entry_type().is_file().then_some(content));
        }
        Ok(())
    }

    /// A tar whose entries start with the last part of `source`, as the engine's do.
    pub fn pack(&self, source: &Path) -> Result<Vec<u8>> {
        if !self.exists(source) {
            return Err(Error::new(Kind::NotFound, format!("there is no {}", source.display())));
        }
        let mut tar = tar::Builder::new(Vec::new());
        for (path, content) in self.files.iter().filter(|(path, _)| path.starts_with(source)) {
            let mut header = tar::Header::new_gnu();
            let bytes = content.as_deref().unwrap_or_default();
            header.set_entry_type(if content.is_some() { tar::EntryType::Regular } else { tar::EntryType::Directory });
            header.set_mode(0o755);
            header.set_size(bytes.len() as u64);
            tar.append_data(&mut header, path.strip_prefix(source.parent().unwrap_or(source))?, bytes)?;
        }
        Ok(tar.into_inner()?)
    }
}
